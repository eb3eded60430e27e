//! `make hardware-test`: the built-in benchmarks on real GPUs, through the `gpuwarden` beside this
//! program. It needs no Slurm, network or root, and changes no setting.

mod compare;
mod kill;
mod subject;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::Parser;
use subject::Subject;

const COLLECTIVES: &str =
    "all_reduce all_gather reduce_scatter broadcast reduce alltoall sendrecv gather scatter";

/// Tests gpuwarden's use of NVML, CUDA, NCCL and cuBLAS on this machine's idle GPUs.
#[derive(Parser)]
struct Args {
    /// Compare the timing with this build of all_reduce_perf
    #[arg(long, value_name = "PROGRAM")]
    nccl_tests: Option<PathBuf>,
    /// Look here first for libnccl and libcublas (repeatable)
    #[arg(long, value_name = "DIR")]
    library_dir: Vec<String>,
    /// The smallest size to compare, in bytes. The other tests use up to a quarter of it
    #[arg(long, value_name = "N", default_value_t = 1 << 30, value_parser = 4096..=1 << 33)]
    bytes: i64,
}

fn collective(subject: &Subject, name: &str, flags: &str) -> Result<String> {
    let report = subject.bench(&format!("{name} {flags} {}", subject.ranks()))?;
    let run = &report["runs"][0];
    ensure!(run["outcome"] == "complete", "{}", report["findings"]);
    let rows = subject::list(&run["rows"]);
    ensure!(!rows.is_empty(), "the table is empty");
    for row in rows {
        ensure!(row["out_of_place"]["wrong"] == 0.0, "not checked: {row}");
    }
    let last = &rows[rows.len() - 1];
    Ok(format!(
        "{} rows right, {:.2} GB/s at {} bytes; {}",
        rows.len(),
        last["out_of_place"]["busbw"].as_f64().unwrap_or(f64::NAN),
        last["size_bytes"],
        report["findings"][0]["conditions"]
    ))
}

fn passes(subject: &Subject, args: &str) -> Result<String> {
    let report = subject.bench(args)?;
    ensure!(report["verdict"] == "pass", "{}", report["findings"]);
    Ok(report["findings"][0]["message"].to_string())
}

fn main() -> ExitCode {
    let args = Args::parse();
    let mut failures = 0;
    let mut note = |name: &str, outcome: Result<String>| match outcome {
        Ok(text) => println!("ok      {name}: {text}"),
        Err(error) => {
            println!("FAILED  {name}: {error:#}");
            failures += 1;
        }
    };
    let subject = match Subject::find(&args.library_dir) {
        Ok(subject) => subject,
        Err(error) => {
            note("NVML", Err(error));
            return ExitCode::FAILURE;
        }
    };
    note("NVML", subject.describe());
    let largest = args.bytes / 4;
    for name in COLLECTIVES.split(' ') {
        let flags = format!("-b {} -e {largest} -f 8 -n 5 -w 1", largest / 8);
        note(name, collective(&subject, name, &flags));
    }
    let flags = format!(
        "-b {0} -e {0} -d all -o all -n 1 -w 0",
        largest.min(1 << 20)
    );
    note(
        "every type and reduction",
        collective(&subject, "all_reduce", &flags),
    );
    note(
        "each GPU alone",
        passes(&subject, &format!("gpus -e {largest}")),
    );
    note(
        "training",
        passes(&subject, &format!("training {}", subject.ranks())),
    );
    note("a rank is killed", kill::a_rank(&subject, largest));
    note(
        "the command is killed",
        kill::the_command(&subject, largest),
    );
    match &args.nccl_tests {
        Some(program) => note("timing", compare::timing(&subject, program, args.bytes)),
        None => println!("not run timing: give --nccl-tests to compare with all_reduce_perf"),
    }
    println!("{failures} failed");
    ExitCode::from(u8::from(failures > 0))
}
