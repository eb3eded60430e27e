//! Every parser on damaged samples. None may panic, and each must keep its promises.
//!
//! As a test, each gets a fixed series of inputs. `FUZZ_SECONDS` and `FUZZ_SEED` give it others,
//! for that long.

mod finds;
mod mutate;
mod promises;
#[path = "../support/mod.rs"]
mod support;

use std::cell::Cell;
use std::panic::catch_unwind;
use std::sync::Once;
use std::time::{Duration, Instant};

use support::{Launch, Layout, prefixed, sample};

fn setting(name: &str) -> Option<u64> {
    let text = std::env::var(name).ok()?;
    Some(
        text.parse()
            .unwrap_or_else(|_| panic!("{name} takes a whole number")),
    )
}

/// Shrinking panics hundreds of times. Other tests' threads must still report theirs.
fn quietly<T>(work: impl FnOnce() -> T) -> T {
    thread_local!(static IS_QUIET: Cell<bool> = const { Cell::new(false) });
    static HOOK: Once = Once::new();
    HOOK.call_once(|| {
        let usual = std::panic::take_hook();
        std::panic::set_hook(Box::new(move |panic| {
            if !IS_QUIET.get() {
                usual(panic);
            }
        }));
    });
    IS_QUIET.set(true);
    let outcome = work();
    IS_QUIET.set(false);
    outcome
}

/// `promise` says whether the parser took the input.
fn fuzz(cases: usize, samples: &[impl ToString], promise: fn(&[u8]) -> bool) {
    let samples: Vec<String> = samples.iter().map(ToString::to_string).collect();
    for sample in &samples {
        assert!(promise(sample.as_bytes()), "a sample is refused: {sample}");
    }
    let seed = setting("FUZZ_SEED").unwrap_or(0);
    let end = setting("FUZZ_SECONDS").map(|seconds| Instant::now() + Duration::from_secs(seconds));
    let mut rng = fastrand::Rng::with_seed(seed);
    let (mut tried, mut taken, mut slowest) = (0, 0, Duration::ZERO);
    while end.map_or(tried < cases, |end| Instant::now() < end) {
        let (input, start) = (mutate::mutant(&samples, &mut rng), Instant::now());
        let Ok(is_taken) = catch_unwind(|| promise(&input)) else {
            let fails = |input: &[u8]| catch_unwind(|| promise(input)).is_err();
            let small = quietly(|| mutate::shrunk(input, fails));
            panic!("FUZZ_SEED={seed} finds b\"{}\"", small.escape_ascii());
        };
        (tried, taken) = (tried + 1, taken + usize::from(is_taken));
        slowest = slowest.max(start.elapsed());
    }
    let thread = std::thread::current();
    let name = thread.name().unwrap_or_default();
    println!("{name}: {tried} inputs, {taken} taken, the slowest in {slowest:.1?}");
    assert!(taken > 0, "every input was refused, so little was tried");
}

#[test]
fn configs() {
    let profile = include_str!("../../../policy/machines/azure-nd-a100-v4.toml");
    let profile = profile
        .replace("[env]", "[machines.x.env]")
        .replace("[[limits]]", "[[machines.x.limits]]");
    let profile = format!(
        "machine = 'x'\n[machines.x]\n{}",
        profile.replace("aliases", "# aliases")
    );
    fuzz(100, &[sample("site.toml"), profile], promises::config);
}

#[test]
fn chs_imports() {
    let names = ["chs-tinymax.yaml", "chs-straggler.yaml", "chs-runner.yaml"];
    fuzz(100, &names.map(sample), promises::chs);
}

#[test]
fn cloudai_imports() {
    let scenario = "name = 'all'\n[[Tests]]\nid = 'a'\nnum_nodes = 2\ntest_template_name = 'NcclTest'\n\
        extra_cmd_args = '-b 8 -e 1G -f 2 -R 1'\n[[Tests]]\nid = 'b'\ntest_name = 'other'\n";
    fuzz(
        100,
        &[&*sample("cloudai.toml"), scenario],
        promises::cloudai,
    );
}

#[test]
fn nhc_imports() {
    let samples = ["nhc.conf", "nhc-every-kind.conf"].map(sample);
    fuzz(150, &samples, promises::nhc);
}

#[test]
fn nccl_tests_text() {
    let mut logs = Vec::from(Layout::ALL.map(|layout| Launch::default().layout(layout).text()));
    let pair = Launch::default().of("all_gather").on(2, 2).text();
    logs.push(prefixed(&pair, "0: "));
    logs.push(
        Launch::default()
            .with(|launch| launch.wrong_at = Some(1024))
            .without_devices(),
    );
    logs.push(
        Launch::default()
            .interrupted("gpu1:7:7 [0] NCCL INFO NCCL_ALGO set by environment to Ring\n"),
    );
    fuzz(500, &logs, promises::nccl_log);
}

#[test]
fn nccl_tests_json() {
    let logs = [1, 2, 4].map(|version| Launch::default().on(1, 2).json(version));
    fuzz(500, &logs, promises::nccl_log);
}

#[test]
fn saved_kernel_logs() {
    fuzz(1000, &[sample("kernel.log")], promises::saved_kernel_log);
}

#[test]
fn kernel_records() {
    let record = |(index, line): (usize, &str)| {
        let message = line
            .split_once("kernel: ")
            .or(line.split_once("] "))
            .or(line.split_once(';'));
        format!("3,{index},{index}000000,-;{}\n", message.unwrap().1)
    };
    let records: String = sample("kernel.log")
        .lines()
        .enumerate()
        .map(record)
        .collect();
    fuzz(1000, &[records], promises::kernel_records);
}

#[test]
fn hostlists() {
    let lists = [
        "gpu[001-012],login1",
        "r[1-2]n[08-11,15].ib big9 big10",
        "n[9-10],n09,7",
    ];
    fuzz(1000, &lists, promises::hostlist);
}

#[test]
fn constraints() {
    let expressions = ["a100&nvperf", "[(nvperf|x)*2&h100*1]", "nvperf,(a|b)&c"];
    fuzz(5000, &expressions, promises::constraint);
}

#[test]
fn node_states() {
    let sinfo =
        "gpu1|idle+drain|gpuwarden: slow\ngpu2|mixed*+reboot_requested|none\ngpu3|down|by\nhand\n";
    fuzz(5000, &[sinfo], promises::node_states);
}

#[test]
fn what_slurm_tells_a_sweep_and_a_prolog() {
    let samples = [
        "PartitionName=gpu AllowAccounts=ops DenyQos=low QoS=cap MaxTime=2-00:00:00 MinNodes=0 Nodes=n[1-4] PriorityTier=2 PreemptMode=OFF State=UP\n\
         PartitionName=low MaxTime=00:30:00 MaxNodes=4 Nodes=n[1-2] PriorityTier=1 PreemptMode=REQUEUE State=UP\n\
         root|ops||||normal|01:00:00\n|ops|root||||\nnormal|00:20:00|low|cluster|OverPartQOS\n",
        "SwitchName=leaf Level=0 Nodes=n[1-2]\nSwitchName=top Level=1 Nodes=n[1-4]\nBlockName=b Nodes=n5\n\
         NodeName=n1 CPUEfctv=220 CPUTot=224 ThreadsPerCore=2\n1|1|3|NO|N/A|gres/shard:2|N/A|N/A\n",
    ];
    fuzz(2000, &samples, promises::scheduling);
}

#[test]
fn units() {
    let values = [
        "8GiB",
        "1.5 GB",
        "430GB/s",
        "400Gb/s",
        "24h",
        "1h 30m 0.5s",
        "5%",
        "20",
    ];
    fuzz(5000, &values, promises::units);
}
