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

/// What the health check still has to do after a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Next {
    Nothing,
    /// The health check must measure again: this result came from a manual run that could not
    /// drain, or from an earlier release that had to withhold its drain.
    #[serde(alias = "drain")]
    Measurement,
}

impl LastResult {
    pub const FORMAT: u32 = 1;

    /// Also false if the result's basis has changed, or the clock has gone back.
    fn is_younger(&self, lifetime: Span, basis: &serde_json::Value, now: u64) -> bool {
        let age = now.checked_sub(self.measured_at);
        self.basis == *basis && age.is_some_and(|age| age < lifetime.0.as_secs())
    }

    /// A good result is valid for `validity`, and a bad one for `retry` if that is shorter. A skip
    /// for MIG counts as bad here, because MIG can be turned off at any time.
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

/// Whether an active check should measure again, given the `earlier` failures in a row. A soft
/// failure must be measured twice. Crashes and hangs happen by chance more often, so if one is
/// among the failures it takes three.
pub fn is_measured_again(finding: &Finding, earlier: &[Finding]) -> bool {
    let has_not_run = finding.stops_jobs || earlier.iter().any(|finding| finding.stops_jobs);
    finding.verdict == Verdict::Fail
        && !finding.hard
        && earlier.len() < 1 + usize::from(has_not_run)
}
