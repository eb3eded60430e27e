//! `gpuwarden judge`.

use std::io::{self, IsTerminal};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gpuwarden_bench::judge::{Against, Standard, judge};
use gpuwarden_bench::nccl_tests::{Outcome, reader};
use gpuwarden_checks::bandwidth;
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::nccl::{Collective, env};
use gpuwarden_policy::units::Rate;
use serde::Serialize;

use super::{Global, Report};

#[derive(clap::Args)]
pub struct Args {
    /// Logs of nccl-tests, or its -J files; none or - reads standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    #[command(flatten)]
    criteria: Criteria,
}

// What a log is judged by.
#[derive(clap::Args)]
pub struct Criteria {
    /// The profile whose limits apply [default: the config's machine]
    #[arg(long, value_name = "NAME")]
    machine: Option<String>,
    /// The collective, such as all_reduce, where the log does not name it
    #[arg(long, value_name = "NAME")]
    collective: Option<Collective>,
    /// The number of nodes, where the log does not list its ranks
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u32).range(1..))]
    nodes: Option<u32>,
    /// A variable that the run had, where the log does not show it (repeatable)
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    env: Vec<(String, String)>,
    /// A limit of your own, such as 150GB/s, held against each table's largest size
    #[arg(long, value_name = "RATE")]
    min_busbw: Option<Rate>,
}

impl Criteria {
    pub fn standard<'a>(&self, config: &'a Config) -> Result<Standard<'a>> {
        let named = self.machine.as_ref().map(|name| config.machines.find(name));
        let (against, mut env) = match (self.min_busbw, named.transpose()?, config.machine()) {
            (Some(limit), _, _) => (Against::Busbw(limit), Default::default()),
            (_, Some(machine), _) => (Against::Machine(machine), Default::default()),
            (_, _, Some(machine)) => (
                Against::Machine(machine),
                config.get::<bandwidth::Settings>().env.clone(),
            ),
            _ => (Against::Nothing, Default::default()),
        };
        env.extend(self.env.iter().cloned());
        Ok(Standard {
            against,
            collective: self.collective,
            nodes: self.nodes,
            env,
        })
    }
}

pub fn assignment(text: &str) -> Result<(String, String)> {
    let (name, value) = text
        .split_once('=')
        .filter(|(name, _)| env::is_name(name))
        .context("write it like NCCL_NVLS_ENABLE=0")?;
    Ok((name.to_owned(), value.to_owned()))
}

/// One input as a whole.
#[derive(Default, Serialize)]
struct Log {
    file: String,
    /// The outcome of the first run that did not end well.
    outcome: Option<Outcome>,
    tables: usize,
    rank_lines: usize,
}

pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    ensure!(
        !args.files.is_empty() || !io::stdin().is_terminal(),
        "name a log of nccl-tests, or pipe one in"
    );
    let config = global.config()?;
    let standard = args.criteria.standard(&config)?;
    let mut report = Report::new(global.format);
    let stdin = [PathBuf::from("-")];
    for path in if args.files.is_empty() {
        &stdin
    } else {
        &args.files[..]
    } {
        judge_log(path, &standard, &mut report)?;
    }
    report.finish()
}

/// A log that cannot be read is a finding, and the others are still judged.
fn judge_log(path: &Path, standard: &Standard, report: &mut Report) -> Result<()> {
    let mut log = Log {
        file: path.display().to_string(),
        ..Log::default()
    };
    let file = Some(log.file.clone()).filter(|name| name != "-");
    let from_file = |finding| Finding {
        file: file.clone(),
        ..finding
    };
    let read = reader::open(path).map_err(Into::into).and_then(|input| {
        reader::read(input, |run| {
            log.tables += usize::from(run.has_table);
            log.rank_lines += run.ranks.rank_lines;
            log.outcome = match (log.outcome, run.outcome) {
                (Some(Outcome::Fragment), Outcome::Complete) => log.outcome,
                (None | Some(Outcome::Complete | Outcome::Fragment), next) => Some(next),
                (first_fault, _) => first_fault,
            };
            report.add_run(&run, file.as_deref())?;
            report.add(from_file(judge(&run, standard)))
        })
    });
    let trouble = reader::trouble(read, log.outcome.is_some());
    trouble.map_or(Ok(()), |finding| report.add(from_file(finding)))?;
    report.append("logs", &log)
}
