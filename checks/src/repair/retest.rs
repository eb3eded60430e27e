//! The tests that a repaired node must pass.

use anyhow::{Context, Result};
use gpuwarden_host::command::Process;
use gpuwarden_host::record::Locked;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::record::{Origin, Outcome};
use serde::Deserialize;

use crate::active::Mode;
use crate::checker::Checker;
use crate::schedule;

/// The passive checks come first, to spare a benchmark, and last, to see what the load stirred up.
pub fn alone(checker: &Checker) -> Result<Outcome> {
    let mut round = checker.round(Locked::take()?);
    let mut active = None;
    if round
        .record
        .faults_to_disprove()
        .all(|fault| fault.origin == Origin::Active)
    {
        let checks = schedule::all(checker);
        let findings = checks.iter().map(|check| check.run(Mode::Apply).finding);
        active = Some(
            findings
                .filter(|it| !schedule::is_only_reported(checker.config, it))
                .collect(),
        );
        round = checker.round(Locked::take()?);
    }
    Ok(Outcome::Retested {
        passive: checker.confirm(|_| {})?.unwrap_or(round).findings,
        active,
    })
}

#[derive(Deserialize)]
struct SweepReport {
    findings: Vec<Finding>,
}

/// Runs `gpuwarden sweep --retest` for this node, which returns the node if it passes.
pub fn with_partner(checker: &Checker) -> Outcome {
    let node = &checker.slurm.node;
    let run = || {
        let program = std::env::current_exe()?.with_file_name("gpuwarden");
        let mut sweep = checker.slurm.programs.command(&program.to_string_lossy())?;
        sweep.args([
            "--format=json",
            "sweep",
            "--retest",
            "--fresh",
            "--nodes",
            node,
        ]);
        sweep.env("SLURMD_NODENAME", node);
        let output =
            Process::start(sweep)?.finish(checker.config.settings.repair.patience, || false)?;
        serde_json::from_str::<SweepReport>(&output.stdout)
            .with_context(|| format!("the sweep {}", output.complaint()))
    };
    let (has_failed, why) = match run() {
        Err(error) => (false, format!("{error:#}")),
        Ok(SweepReport { findings }) => {
            let is_own = |it: &Finding| it.node.as_ref() == Some(node);
            let relevant = findings.iter().filter(|it| is_own(it) || it.node.is_none());
            match relevant.max_by_key(|it| (is_own(it), it.verdict)) {
                Some(it) => (is_own(it) && it.verdict == Verdict::Fail, it.fact()),
                None => (false, "`gpuwarden sweep --retest` says why".to_owned()),
            }
        }
    };
    Outcome::PairTested { has_failed, why }
}
