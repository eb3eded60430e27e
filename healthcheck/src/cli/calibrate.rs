//! `gpuwarden calibrate`.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, anyhow, ensure};
use gpuwarden_fleet::archive::{self, Archive};
use gpuwarden_fleet::calibrate::Samples;
use gpuwarden_fleet::sweep::Sweep;
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::machine::Catalog;

use super::{Global, Report};

const WHERE_IT_GOES: &str = "\
# Put this in /etc/gpuwarden/conf.d/limits.toml on every node, then run `gpuwarden config check`.
# It replaces the limits that your earlier files give these profiles, so copy in any that should stay.
#";

#[derive(clap::Args)]
pub struct Args {
    /// Saved sweeps [default: the latest in the folder of results]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// How many of the latest sweeps to read; a node's newest result counts
    #[arg(long, value_name = "N", default_value = "7", conflicts_with = "files")]
    #[arg(value_parser = super::from_one::<NonZeroUsize>)]
    last: NonZeroUsize,
    #[command(flatten)]
    archive: Archive,
}

/// The text output is a valid config file: everything but the limits is printed as comments.
pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    let folder = args.archive.folder.display();
    let mut files = args.files.clone();
    if files.is_empty() {
        files.extend(
            args.archive
                .files::<Sweep>()
                .into_iter()
                .take(args.last.get()),
        );
    }
    let mut sweeps = files
        .iter()
        .map(|path| archive::read(path))
        .collect::<Result<Vec<Sweep>>>()
        .map_err(|error| {
            anyhow!("{error:#}; give files that a sweep saved, such as {folder}/sweep-*.json")
        })?;
    sweeps.sort_by_key(|sweep| std::cmp::Reverse(sweep.started_at));
    let mut samples = Samples::default();
    sweeps.iter().for_each(|sweep| samples.add(sweep));
    let lessons = samples.learn(&Catalog::built_in());
    ensure!(
        !lessons.is_empty(),
        "there is no measurement to learn from in {}; run `gpuwarden sweep` first",
        if args.files.is_empty() {
            folder.to_string()
        } else {
            "those files".into()
        }
    );
    let has_limit = lessons.iter().any(|(_, limit)| limit.is_some());
    let mut report = Report::new(global.format).commented();
    report.declare("limits");
    if has_limit {
        report.line(WHERE_IT_GOES)?;
    }
    for (mut finding, limit) in lessons {
        if has_limit {
            finding.verdict = finding.verdict.min(Verdict::Warn);
        }
        if finding.verdict > Verdict::Pass && !std::io::IsTerminal::is_terminal(&std::io::stdout())
        {
            eprintln!("gpuwarden: {}", finding.fact());
        }
        report.add(finding)?;
        if let Some(limit) = limit {
            report.line(limit.to_toml())?;
            report.append("limits", &limit)?;
        }
        report.line("")?;
    }
    report.finish()
}
