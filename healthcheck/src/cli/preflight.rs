//! `gpuwarden preflight`.

use std::num::NonZeroUsize;

use anyhow::Result;
use gpuwarden_fleet::jobs::programs;
use gpuwarden_fleet::preflight::in_job;
use gpuwarden_fleet::preflight::test::Setup;
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::hostlist;
use gpuwarden_policy::text::counted;

use super::{Format, Global, Report, from_one};

#[derive(clap::Args)]
pub struct Args {
    /// Print only the nodes that did not fail, as a hostlist; with COUNT that many of them, or none
    #[arg(long, value_name = "COUNT", value_parser = from_one::<NonZeroUsize>)]
    good_nodes: Option<Option<NonZeroUsize>>,
    /// Measure each node alone even if it has a recent result
    #[arg(long)]
    fresh: bool,
}

pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    let setup = Setup {
        is_in_prolog: false,
        config: global
            .config
            .as_ref()
            .map(std::path::absolute)
            .transpose()?,
        is_fresh: args.fresh,
    };
    let outcome = in_job::run(&setup, &programs(&global.config()?))?;
    let (mut good, mut verdict) = (outcome.good_nodes(), outcome.verdict());
    let mut lines = outcome.figures();
    lines.push(format!(
        "{verdict}, after {} s; {} of {} can be used",
        outcome.seconds,
        good.len(),
        counted(outcome.nodes.len(), "node")
    ));
    if let Some(Some(count)) = args.good_nodes {
        if good.len() < count.get() {
            lines.push(format!(
                "that is fewer than the {count} that were asked for"
            ));
            verdict = verdict.max(Verdict::Error);
            good.clear();
        }
        good.truncate(count.get());
    }
    let (good, mut report) = (hostlist::fold(good), Report::new(global.format));
    if args.good_nodes.is_some() && global.format == Format::Text {
        for line in outcome.troubles(Verdict::Pass).iter().chain(&lines) {
            eprintln!("gpuwarden: pre-flight: {line}");
        }
        report.line(good)?;
        return report.finish_as(verdict);
    }
    let is_shown = |verdict| global.format == Format::Json || verdict != Verdict::Pass;
    for finding in outcome
        .findings()
        .into_iter()
        .filter(|it| is_shown(it.verdict))
    {
        report.add(finding.clone())?;
    }
    lines
        .iter()
        .try_for_each(|line| report.line(format!("pre-flight: {line}")))?;
    report.remark("nodes", &hostlist::fold(&outcome.nodes), None)?;
    report.remark("good_nodes", &good, None)?;
    report.declare("trials");
    (outcome.trials.iter()).try_for_each(|trial| report.append("trials", trial))?;
    report.finish_as(verdict)
}
