//! Each check's last result, and the checks that keep skipping or erring. Such a check protects
//! nothing, and drains nothing to show it.

use serde::{Deserialize, Serialize};

use crate::finding::{Check, Finding, Verdict};
use crate::text::ago;
use crate::units::Span;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Latest {
    pub ran_at: u64,
    /// The last run that did more than skip or err.
    pub measured_at: Option<u64>,
    pub findings: Vec<Finding>,
    /// Set while the check only skips or errs.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stall: Option<Stall>,
}

/// An unbroken series of runs that measured nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stall {
    pub since: u64,
    /// Why. It is replaced only by one of another code, so that most runs write nothing.
    pub finding: Finding,
}

impl Latest {
    /// The times after one more run. The caller adds the findings, once it has classed them.
    pub(super) fn after(earlier: Option<Latest>, findings: &[Finding], now: u64) -> Latest {
        let (measured_at, stall) = earlier
            .map(|it| (it.measured_at, it.stall))
            .unwrap_or_default();
        let is_measurement = |f: &Finding| !matches!(f.verdict, Verdict::Skip | Verdict::Error);
        Latest {
            ran_at: now,
            measured_at: findings
                .iter()
                .any(is_measurement)
                .then_some(now)
                .or(measured_at),
            findings: Vec::new(),
            stall: Stall::after(stall, findings, now),
        }
    }

    pub(super) fn note_skip(&mut self, finding: Finding, now: u64) {
        self.stall = Stall::after(self.stall.take(), &[finding], now);
    }

    /// A node without GPUs is not one whose GPUs go unmeasured.
    pub fn applies(&self) -> bool {
        !self.findings.iter().all(Finding::does_not_apply)
    }
}

impl Stall {
    /// The series after one more run.
    fn after(earlier: Option<Stall>, findings: &[Finding], now: u64) -> Option<Stall> {
        if findings.iter().any(Finding::is_result) {
            return None;
        }
        let finding = findings.iter().max_by_key(|finding| finding.verdict)?;
        let since = earlier.as_ref().map_or(now, |stall| stall.since.min(now));
        let same = earlier.filter(|stall| stall.finding.code == finding.code);
        let finding = same.map_or_else(|| finding.clone(), |stall| stall.finding);
        Some(Stall { since, finding })
    }

    /// `None` until the series has lasted for longer than the check's results stand.
    pub fn warning(&self, validity: Span, now: u64) -> Option<Finding> {
        if now.saturating_sub(self.since) <= validity.0.as_secs() {
            return None;
        }
        let last = &self.finding;
        let (check, since) = (&last.check, ago(self.since, now));
        let message = format!(
            "has had no result for over {validity}; its runs stopped giving one {since} ({}: {})",
            last.code, last.message
        );
        let advice = match &*last.advice {
            "" => {
                "A fault that it would find goes unnoticed. On a node that is never idle, `gpuwarden sweep --due` runs the active checks as a job."
            }
            advice => advice,
        };
        let subject = match *check == Check::Command.name() {
            true => last.subject.clone(),
            false => format!("the {check} check"),
        };
        let warning = Finding::new(check, Verdict::Warn, "stalled", message);
        Some(warning.about(subject).advise(advice))
    }
}
