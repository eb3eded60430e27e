//! `gpuwarden check`.

use anyhow::{Result, ensure};
use gpuwarden_checks::active::Mode;
use gpuwarden_checks::checker::{Checker, Round};
use gpuwarden_checks::schedule;
use gpuwarden_host::record::Locked;
use gpuwarden_host::{record, trust};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::{Check, Finding, Verdict};
use gpuwarden_policy::record::{Decision, Input, Origin};
use gpuwarden_policy::summary::Action;
use gpuwarden_policy::units::Span;

use super::on_nodes::OnNodes;
use super::{Global, Report};

#[derive(clap::Args)]
pub struct Args {
    /// Run only these: bandwidth, loopback, training, gpu, kernel-log, network, hardware, host, command
    #[arg(value_name = "CHECK", conflicts_with = "apply")]
    checks: Vec<Check>,
    /// Leave out the checks that load the GPUs
    #[arg(long)]
    passive: bool,
    /// Run all the checks, and drain the node if it fails, as the health check would (drain.dry_run still holds)
    #[arg(long)]
    apply: bool,
    #[command(flatten)]
    on_nodes: OnNodes,
}

pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    let (checks, passive, apply) = (args.checks.clone(), args.passive, args.apply);
    let elsewhere = args.on_nodes.run(
        Action::Check {
            checks,
            passive,
            apply,
        },
        global,
    );
    elsewhere.unwrap_or_else(|| here(&args.checks, passive, apply, global))
}

/// With no `checks`, it runs those of the config.
pub(super) fn here(
    checks: &[Check],
    is_passive: bool,
    apply: bool,
    global: &Global,
) -> Result<Verdict> {
    let node = global.own_name()?;
    let mut config = global.config_for(&node)?;
    ensure!(
        trust::is_root(),
        "check needs root, to read the kernel log and to keep jobs off the GPUs while it measures"
    );
    if !checks.is_empty() {
        config.settings.checks = Some(checks.to_vec());
    }
    let checker = global.checker(&config, &node);
    let mode = match (apply, &global.config) {
        (true, _) => Mode::Apply,
        (false, None) => Mode::Look,
        (false, Some(_)) => Mode::TryConfig,
    };
    if checks.contains(&Check::Hardware) {
        checker.read_sensors(|_| true);
    }
    let Round {
        mut findings,
        mut decision,
        record,
    } = passive(&checker, apply)?;
    let mut report = Report::new(global.format);
    for check in schedule::all(&checker).iter().filter(|_| !is_passive) {
        let checked = check.run(mode);
        findings.push(checked.finding);
        checked
            .runs
            .iter()
            .try_for_each(|run| report.add_run(run, None))?;
        decision = weightier(decision, checked.decision);
    }
    if !apply {
        let mut counted = findings.clone();
        counted.retain(|finding| !schedule::is_only_reported(&config, finding));
        // The active checks have just been measured again, so only the record's other faults count.
        let mut record = record;
        record
            .faults
            .retain(|fault| fault.origin != Origin::Active || is_passive);
        decision = checker
            .target(true)
            .preview(record, Input::Confirmed(Origin::Passive, counted));
    }
    findings.extend(unused(checks, &config, &findings));
    let has_failed = Verdict::of(&findings) == Verdict::Fail;
    findings.sort_by_key(|f| Check::ALL.iter().position(|check| check.name() == f.check));
    findings
        .into_iter()
        .try_for_each(|finding| report.add(finding))?;
    let line = match &decision {
        Decision::None if apply && has_failed => Some(
            "not drained yet: the failure must last longer, and the health check looks again"
                .to_owned(),
        ),
        Decision::None => None,
        Decision::Drain { reason, .. } if !apply => Some(format!("--apply would drain: {reason}")),
        decision => Some(decision.to_string()),
    };
    report.remark("applied", &apply, None)?;
    report.remark("decision", &decision, None)?;
    line.map(|line| report.conclude(line)).transpose()?;
    global.publish();
    report.finish()
}

/// Runs the passive checks. Without `apply` nothing is saved, so the health check still sees the
/// new kernel log records and counter increases.
fn passive(checker: &Checker, apply: bool) -> Result<Round> {
    if !apply {
        let mut state = record::read();
        let findings = checker.look(&mut state);
        return Ok(Round {
            findings,
            record: state.record,
            ..Round::default()
        });
    }
    checker.read_sensors_if_needed(&record::read().record);
    let mut round = checker.round(Locked::take()?);
    let explain = |seconds| {
        if seconds > 0 {
            let wait = Span::secs(seconds);
            eprintln!(
                "gpuwarden: a failure must be seen twice; looking again in {wait} (drain.confirm_after)"
            );
        }
    };
    if let Some(second) = checker.confirm(explain)? {
        round.findings.retain(|finding| finding.event);
        round.findings.extend(second.findings);
        round.decision = weightier(round.decision, second.decision);
    }
    Ok(round)
}

/// A later "already drained" must not hide that it was this command that drained the node.
fn weightier(earlier: Decision, later: Decision) -> Decision {
    match later {
        Decision::None => earlier,
        Decision::AlreadyDrained { .. } if earlier != Decision::None => earlier,
        later => later,
    }
}

/// Skips for the checks that had nothing to look at. They appear only for a check that was named,
/// or if there is no other finding.
fn unused(checks: &[Check], config: &Config, findings: &[Finding]) -> Vec<Finding> {
    let skip =
        |check: &Check, code, message| Finding::new(check.name(), Verdict::Skip, code, message);
    let is_silent = |check: &&Check| !findings.iter().any(|f| f.check == check.name());
    let silent = checks.iter().filter(is_silent);
    let silent = silent.map(|c| {
        skip(
            c,
            "nothing-to-check",
            format!("the {} check has nothing to look at", c.name()),
        )
    });
    let mut unused: Vec<Finding> = silent.collect();
    if findings.is_empty() && unused.is_empty() {
        let message = match config.runs(Check::Bandwidth) {
            true => "no passive check has anything to look at",
            false => {
                "bandwidth is not among the config's `checks`, and no other has anything to look at"
            }
        };
        unused.push(skip(&Check::Bandwidth, "disabled", message.to_owned()));
    }
    unused
}
