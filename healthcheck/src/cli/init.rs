//! `gpuwarden init`.

use anyhow::{Context, Result, ensure};
use gpuwarden_host::{lease, trust};
use gpuwarden_policy::config::{Config, Source};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::init::{Facts, doubt, draft};

use super::{Format, Global, Report};
use crate::checker::Checker;
use crate::setup::{Host, model};

const ELSEWHERE: &str = "Run init on a healthy, idle GPU node.";

pub fn run(global: &Global) -> Result<Verdict> {
    ensure!(
        trust::is_root(),
        "init needs root, to see whether this node is healthy; run it with sudo"
    );
    let facts = model::examine(&Host::new(global.config.as_deref()))?;
    let draft = draft(&facts);
    let source = Source {
        name: "the draft".to_owned(),
        text: draft.text.clone(),
    };
    let config =
        Config::resolve(&[source], &facts.host).context("this node cannot be described")?;
    let mut doubts = draft.doubts;
    doubts.extend(unfit(&facts, &Checker::new(&config, &facts.host)));

    // They are comments in the config, and are repeated for whoever sends that to a file.
    let mut report = Report::new(global.format).commented();
    doubts
        .iter()
        .try_for_each(|doubt| report.add(doubt.clone()))?;
    report.remark("slurm", &draft.slurm, None)?;
    report.remark(
        "config",
        &draft.text,
        Some(draft.text.trim_end().to_owned()),
    )?;
    for doubt in doubts.iter().filter(|_| global.format == Format::Text) {
        eprintln!("gpuwarden: warning: {}. {}", doubt.fact(), doubt.advice);
    }
    report.finish_as(Verdict::of(&doubts).max(Verdict::Pass))
}

/// Why this node is a poor model. The passive checks run with the new config, and store nothing.
fn unfit(facts: &Facts, checker: &Checker) -> Vec<Finding> {
    let mut doubts = checker.look(&mut gpuwarden_host::record::read());
    doubts.retain(|finding| finding.verdict > Verdict::Pass);
    for finding in &mut doubts {
        finding.verdict = Verdict::Warn;
        finding.message += ", so this node does not seem healthy";
    }
    if facts.gpus.is_none() {
        doubts.push(doubt("no-gpu", "this host has no NVIDIA GPU", ELSEWHERE));
    }
    if lease::has_ledger() {
        doubts.push(doubt(
            "leased",
            "a job has changed this node's settings",
            ELSEWHERE,
        ));
    }
    if facts
        .slurm
        .as_ref()
        .is_none_or(|slurm| slurm.nodes.is_err())
    {
        let message = "Slurm did not answer, so the config covers this node alone";
        doubts.push(doubt("no-slurm", message, "`gpuwarden doctor` says why."));
    } else if let Ok(Some(state)) = checker.slurm.state_if_listed()
        && let Some(reason) = state.reason()
    {
        doubts.push(doubt(
            "out-of-service",
            format!("this node is {}: {reason}", state.state),
            ELSEWHERE,
        ));
    }
    doubts
}
