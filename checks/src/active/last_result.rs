//! A node's last measurement, and when the next is due.

use gpuwarden_policy::finding::{Finding, MIG, Verdict};
use gpuwarden_policy::units::Span;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct LastResult {
    /// Seconds since 1970.
    pub measured_at: u64,
    /// What the result depended on. It expires as soon as any of that changes.
    pub basis: serde_json::Value,
    pub finding: Finding,
    pub next: Next,
}

/// What the health check owes for a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Next {
    Nothing,
    /// A measurement of its own. This one was made by hand, only to look, or an earlier release
    /// had to withhold its drain.
    #[serde(alias = "drain")]
    Measurement,
}

impl LastResult {
    pub const FORMAT: u32 = 1;

    /// False also if it is from other circumstances, or the clock has gone back.
    fn is_younger(&self, lifetime: Span, basis: &serde_json::Value, now: u64) -> bool {
        let age = now.checked_sub(self.measured_at);
        self.basis == *basis && age.is_some_and(|age| age < lifetime.0.as_secs())
    }

    /// A good result stands for `validity`, and a bad one for `retry` if that is shorter. So does
    /// a skip for MIG, which can be turned off at any time.
    pub fn lifetime(&self, validity: Span, retry: Span) -> Span {
        match self.finding.verdict {
            Verdict::Fail | Verdict::Error => retry.min(validity),
            Verdict::Skip if self.finding.code == MIG => retry.min(validity),
            _ => validity,
        }
    }

    pub fn stands(&self, validity: Span, retry: Span, basis: &serde_json::Value, now: u64) -> bool {
        self.next != Next::Measurement
            && self.is_younger(self.lifetime(validity, retry), basis, now)
    }
}

/// Whether an active check tries once more, after `earlier` failures in a row. A soft failure
/// counts when it is measured twice. Crashes and hangs are commoner, so with one it takes three tries.
pub fn is_measured_again(finding: &Finding, earlier: &[Finding]) -> bool {
    let has_not_run = finding.stops_jobs || earlier.iter().any(|finding| finding.stops_jobs);
    finding.verdict == Verdict::Fail
        && !finding.hard
        && earlier.len() < 1 + usize::from(has_not_run)
}
