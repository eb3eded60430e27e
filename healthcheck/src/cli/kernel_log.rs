//! `gpuwarden kernel-log`.

use std::fs::File;
use std::io::{self, BufRead, BufReader, IsTerminal, Read};
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use encoding_rs_io::DecodeReaderBytesBuilder;
use gpuwarden_checks::kernel_log::{self, Occurrence, SavedLog, Settings, finding};
use gpuwarden_policy::finding::{Finding, Verdict};
use serde::Serialize;

use super::{Global, Report};

/// The rest of a longer line is passed over. No kernel message comes near it.
const LONGEST_LINE: u64 = 64 << 10;

#[derive(clap::Args)]
pub struct Args {
    /// Saved output of dmesg or journalctl, or syslog files; none or - reads standard input
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
}

/// The evidence for a finding, with the fields that identify the finding.
#[derive(Serialize)]
struct Evidence<'a> {
    #[serde(skip_serializing_if = "Option::is_none")]
    file: Option<&'a str>,
    node: Option<&'a str>,
    code: &'a str,
    subject: &'a str,
    #[serde(flatten)]
    first: &'a Occurrence,
}

pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    ensure!(
        !args.files.is_empty() || !io::stdin().is_terminal(),
        "name a saved kernel log, or pipe one in: dmesg | gpuwarden kernel-log"
    );
    let config = global.config()?;
    let mut report = Report::new(global.format);
    report.declare("events");
    let stdin = args.files.is_empty().then(|| PathBuf::from("-"));
    for path in args.files.iter().chain(&stdin) {
        judge_log(path, config.get::<kernel_log::Settings>(), &mut report)?;
    }
    report.finish()
}

/// A log that cannot be read is a finding, and the others are still judged.
fn judge_log(path: &Path, settings: &Settings, report: &mut Report) -> Result<()> {
    let file = Some(path.display().to_string()).filter(|name| name != "-");
    let mut log = SavedLog::new(settings);
    let outcome = match file {
        Some(_) => File::open(path).and_then(|input| read(input, &mut log)),
        None => read(io::stdin(), &mut log),
    };
    let trouble = outcome.err().map(|error| {
        finding(
            Verdict::Error,
            "unreadable",
            format!("cannot read the log: {error}"),
        )
        .advise("Name a text file that you may read.")
    });
    // If the log was read only in part, report its events but no summary, which would mislead.
    let is_whole = trouble.is_none();
    let found = log
        .findings()
        .filter(|(_, first)| is_whole || first.is_some());
    for (finding, first) in found.chain(trouble.map(|finding| (finding, None))) {
        if let Some(first) = first {
            let evidence = Evidence {
                file: file.as_deref(),
                node: finding.node.as_deref(),
                code: &finding.code,
                subject: &finding.subject,
                first,
            };
            report.append("events", &evidence)?;
        }
        let file = file.clone();
        report.add(Finding { file, ..finding })?;
    }
    Ok(())
}

fn read(input: impl Read, log: &mut SavedLog) -> io::Result<()> {
    let input = DecodeReaderBytesBuilder::new().build(input);
    let mut input = BufReader::with_capacity(64 << 10, input);
    let mut line = Vec::new();
    while input
        .by_ref()
        .take(LONGEST_LINE)
        .read_until(b'\n', &mut line)?
        > 0
    {
        if !line.ends_with(b"\n") {
            input.skip_until(b'\n')?;
        }
        // A carriage return ends a line too, as on the console that a log was captured from.
        let text = String::from_utf8_lossy(&line);
        text.trim_matches(['\r', '\n'])
            .split('\r')
            .for_each(|line| log.push(line));
        line.clear();
    }
    Ok(())
}
