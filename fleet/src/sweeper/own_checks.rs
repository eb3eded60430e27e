//! A node's single-node checks, inside a job of a sweep. A node that is never idle gets them no
//! other way.

use gpuwarden_checks::active::Mode;
use gpuwarden_checks::checker::Checker;
use gpuwarden_checks::{schedule, undrain};
use gpuwarden_host::{lease, record, trust};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::record::Objection;
use gpuwarden_policy::record::reason::Proof;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Checks {
    /// The checks that are due. With `apply`, the node drains itself as its health check would.
    Due { apply: bool },
    /// All of them, to decide whether a drained node may return.
    ForReturn,
    /// The same in an acceptance test, which has a burn-in.
    ForAcceptance,
}

/// Runs the checks. Returns the results that are now valid, and when the first of them expires.
pub fn run(config: &Config, node: &str, checks: Option<Checks>) -> (Vec<Finding>, Option<u64>) {
    let checker = Checker::new(config, node).in_own_job();
    let scheduled = schedule::all(&checker);
    let mut findings = Vec::new();
    for check in &scheduled {
        let record = record::read().record;
        let mode = match checks.filter(|_| trust::is_root()) {
            Some(Checks::ForReturn | Checks::ForAcceptance) => Some(Mode::Look),
            Some(Checks::Due { apply }) if check.is_due(&record).unwrap_or(true) => {
                Some(if apply { Mode::Apply } else { Mode::Look })
            }
            _ => None,
        };
        findings.extend(
            mode.map(|mode| check.run(mode).finding)
                .or_else(|| check.valid_result(&record)),
        );
    }
    if let Some(purpose @ (Checks::ForReturn | Checks::ForAcceptance)) = checks {
        findings = for_return(&checker, findings, purpose);
    }
    findings
        .iter_mut()
        .for_each(|finding| finding.node = Some(node.to_owned()));
    (
        findings,
        scheduled
            .iter()
            .filter_map(|check| check.expires_at(&record::read().record))
            .min(),
    )
}

/// Whatever would make `gpuwarden undrain` refuse is a failure here.
fn for_return(checker: &Checker, active: Vec<Finding>, purpose: Checks) -> Vec<Finding> {
    let mut state = record::read();
    let findings = undrain::look(checker, &mut state, active);
    // Unlike `gpuwarden undrain`, a retest of a fleet does not imply that this node was repaired.
    let has_event = state.record.open_faults().any(|fault| fault.finding.event);
    let objection = match state
        .record
        .objection(&findings, true, lease::is_restored())
    {
        _ if purpose == Checks::ForReturn && state.record.proof() == Proof::BurnIn => {
            Some("it failed a burn-in, which only `gpuwarden accept --apply` repeats")
        }
        Some(Objection::CheckFails) => None,
        Some(Objection::NotRestored) => Some("a job's settings have not been restored"),
        Some(Objection::CannotTell) => {
            Some("the check that drained it cannot tell whether the fault is gone")
        }
        _ if purpose == Checks::ForAcceptance => None,
        _ => has_event.then_some(
            "it was drained for an event, and no reboot or GPU reset has been seen since",
        ),
    };
    let mut findings = undrain::with_open_events(&state.record, findings, Verdict::Warn);
    // The vendor's report should name the event itself.
    if purpose == Checks::ForAcceptance {
        let events = state
            .record
            .open_faults()
            .filter(|fault| fault.finding.event);
        findings.retain(|found| found.code != undrain::UNPROVEN);
        findings.extend(events.map(|fault| fault.finding.clone()));
    }
    let refuse = |why| {
        Finding::new("drain", Verdict::Fail, "not-cleared", why)
            .advise("See `gpuwarden status` and `gpuwarden undrain` on the node.")
    };
    findings.extend(objection.map(refuse));
    findings
}
