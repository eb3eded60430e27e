//! `gpuwarden init`.

use anyhow::{Context, Result, ensure};
use gpuwarden_checks::checker::Checker;
use gpuwarden_fleet::SECTIONS;
use gpuwarden_host::trust;
use gpuwarden_policy::config::{Config, Source};
use gpuwarden_policy::finding::Verdict;
use gpuwarden_setup::examine::{Host, model};
use gpuwarden_setup::init::draft;

use super::{Format, Global, Report};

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
    let config = Config::resolve(&[source], &facts.host, &SECTIONS)
        .context("this node cannot be described")?;
    let mut doubts = draft.doubts;
    doubts.extend(model::doubts_about_node(
        &facts,
        &Checker::new(&config, &facts.host),
    ));

    // The warnings are comments in the config. They also go to standard error, in case the config
    // is redirected to a file.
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
