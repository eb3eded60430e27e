//! Checking a node again, to return it to service.

use anyhow::{Context, Result, anyhow, bail, ensure};
use gpuwarden_host::record::{Locked, State};
use gpuwarden_host::{lease, log, record};
use gpuwarden_policy::finding::{Finding, Remedy, Verdict};
use gpuwarden_policy::record::{Decision, Fault, Input, Objection, Record};

use crate::active::Mode;
use crate::checker::Checker;
use crate::{repair, schedule};

/// The code of an open event that is only shown.
pub const UNPROVEN: &str = "unproven";

pub enum Outcome {
    /// It is in service, and has no open fault.
    NothingToDo,
    Refused(Objection, Vec<Finding>),
    /// With [`Decision::None`], it was in service and only its faults were closed.
    Done(Decision, Vec<Finding>),
}

pub fn run(checker: &Checker, force: bool) -> Result<Outcome> {
    let _no_repair =
        repair::lock()?.context("a repair is at work on the node; see `gpuwarden status`")?;
    let reason = own_reason(checker)?;
    // The record learns of a sweep's drain, or of a return by scontrol, only from Slurm.
    let mut before = record::read();
    before.record = checker.target(true).refreshed(before.record).0;
    if reason.is_none() && before.record.evidence().next().is_none() {
        return Ok(Outcome::NothingToDo);
    } else if before.record.has_failed_sweep() {
        return Ok(Outcome::Refused(Objection::FailedSweep, Vec::new()));
    } else if !lease::is_restored() {
        return Ok(Outcome::Refused(Objection::NotRestored, Vec::new()));
    }
    // The passive checks come first, to spare a benchmark, and last, to see what that stirred up.
    let findings = look(checker, &mut before, Vec::new());
    if let Some(objection @ (Objection::CheckFails | Objection::RemedyMissing)) =
        before.record.objection(&findings, force, true)
    {
        return Ok(Outcome::Refused(
            objection,
            with_open_events(&before.record, findings, Verdict::Fail),
        ));
    }
    let mut checks = schedule::all(checker);
    checks.retain(|check| before.record.must_retest(&check.source()));
    let active = checks
        .iter()
        .map(|check| check.run(Mode::Look).finding)
        .collect();

    let mut locked = Locked::take()?;
    locked.state.record = checker.target(true).refreshed(locked.state.record).0;
    let findings = look(checker, &mut locked.state, active);
    let record = &locked.state.record;
    if let Some(objection) = record.objection(&findings, force, lease::is_restored()) {
        return Ok(Outcome::Refused(
            objection,
            with_open_events(record, findings, Verdict::Fail),
        ));
    }
    ensure!(
        own_reason(checker)? == reason,
        "the node's state changed during the checks; see `gpuwarden status`"
    );
    for fault in record.faults_without_remedy() {
        log::warning(format!(
            "undrain --force, with no remedy seen: {}",
            fault.finding.fact()
        ));
    }
    let shown = with_open_events(record, findings.clone(), Verdict::Warn);
    let outcome = locked.apply(Input::Undrain { findings, force }, checker.target(true));
    checker.close(locked);
    if reason.is_some() && !matches!(outcome.decision, Decision::Undrain { .. }) {
        let why = outcome
            .error
            .unwrap_or("its state changed during the checks".into());
        return Err(anyhow!("the node is still drained: {why}"));
    }
    Ok(Outcome::Done(outcome.decision, shown))
}

/// Runs the passive checks as if the node had just returned, and adds their findings to `active`.
pub fn look(checker: &Checker, state: &mut State, active: Vec<Finding>) -> Vec<Finding> {
    state.record.has_returned = true;
    [active, checker.look(state)].concat()
}

/// `None` if the node is in service.
fn own_reason(checker: &Checker) -> Result<Option<String>> {
    let state = checker.slurm.state().context("nothing was changed")?;
    if let Some(because) = record::read().record.hands_off(&state) {
        bail!("the node is left alone because {because}; use scontrol to change its state");
    }
    Ok(state.own_drain().map(str::to_owned))
}

/// No check finds an event a second time, so the open ones are added from the record. Those that
/// lack their remedy get `verdict`.
pub fn with_open_events(
    record: &Record,
    mut findings: Vec<Finding>,
    verdict: Verdict,
) -> Vec<Finding> {
    let describe = |fault: &Fault| {
        let old = fault.finding.clone();
        let lacks_remedy = record.faults_without_remedy().any(|other| other == fault);
        let (code, doubt) = match old.remedy {
            _ if !lacks_remedy || verdict != Verdict::Fail => {
                (UNPROVEN, "no check can show that this was repaired")
            }
            Remedy::ResetGpu => (
                "remedy-missing",
                "no reset of the GPU and no reboot has been seen since",
            ),
            Remedy::Reboot => ("remedy-missing", "the node has not rebooted since"),
            Remedy::Replace => ("remedy-missing", "the part has not been replaced"),
            Remedy::None => (
                "remedy-missing",
                "it was not in the drain reason, so nobody may have seen it",
            ),
        };
        Finding {
            verdict: if lacks_remedy { verdict } else { Verdict::Warn },
            code: code.to_owned(),
            message: format!("{}: {doubt}", old.message),
            hard: false,
            event: false,
            ..old
        }
    };
    findings.retain(|finding| !(finding.event && finding.verdict == Verdict::Fail));
    findings.extend(
        record
            .open_faults()
            .filter(|fault| fault.finding.event)
            .map(describe),
    );
    findings
}
