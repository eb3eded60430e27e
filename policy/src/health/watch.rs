//! What the health check remembers until the node reboots.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::{Hold, Stall, same_trouble};
use crate::config::Drain;
use crate::drain::Decision;
use crate::finding::{Finding, Verdict};
use crate::{gpu, kernel_log, network};

/// An event that could not drain the node for this long says little about it any more.
const EVENT_LIFETIME: u64 = 24 * 3600;

/// The cursor and the events that it has passed are stored together, so neither outruns the other.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Watch {
    pub boot_id: String,
    /// The passive checks' last results, by [`source`](super::source).
    pub latest: BTreeMap<String, Latest>,
    pub failures: Vec<Failure>,
    pub memory: Memory,
    /// The drains that were called for and not made: under an active check's source, or under
    /// no name for the passive checks.
    pub pending: BTreeMap<String, Decision>,
    /// See [`Outcome::in_doubt`](crate::drain::Outcome::in_doubt).
    pub in_doubt: Option<String>,
    /// The names of the constraints and sidecars of each lease, for readers who are not root.
    pub leases: Option<Vec<Vec<String>>>,
}

/// What each check leaves for its next run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub gpu: gpu::Memory,
    pub kernel_log: kernel_log::Cursor,
    pub network: network::Memory,
}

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

/// A failure that every run has seen since its first, or an event that is yet to be acted on.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub finding: Finding,
    pub since: u64,
    pub confirmed: bool,
}

impl Memory {
    /// What grew before a repair is not held against the node after it.
    pub fn forgive(&mut self) {
        self.gpu.forgive();
        self.network.forgive();
    }
}

impl Latest {
    /// A node without GPUs is not one whose GPUs go unmeasured.
    pub fn applies(&self) -> bool {
        !self.findings.iter().all(super::stall::is_moot)
    }
}

impl Watch {
    pub const FORMAT: u32 = 1;

    pub(super) fn track(&mut self, findings: &[Finding], policy: &Drain, now: u64) {
        let mut earlier = std::mem::take(&mut self.failures);
        earlier.retain(|failure| failure.since <= now || failure.finding.event);
        for finding in findings.iter().filter(|f| f.verdict == Verdict::Fail) {
            let at = earlier
                .iter()
                .position(|e| same_trouble(&e.finding, finding));
            let since = at.map(|at| earlier.remove(at).since);
            let lasted = since.is_some_and(|since| now.abs_diff(since) >= confirm_after(policy));
            self.failures.push(Failure {
                finding: finding.clone(),
                since: since.filter(|_| !finding.event).unwrap_or(now),
                confirmed: finding.hard || finding.event || lasted,
            });
        }
        let is_owed = |failure: &Failure| {
            failure.finding.event
                && now.abs_diff(failure.since) < EVENT_LIFETIME
                && self.latest.contains_key(&super::source(&failure.finding))
        };
        earlier.retain(is_owed);
        self.failures.splice(0..0, earlier);
    }

    /// In how many seconds a run could confirm every failure that is still only suspected.
    pub fn confirmation_in(&self, policy: &Drain, now: u64) -> Option<u64> {
        let suspected = self.failures.iter().filter(|failure| !failure.confirmed);
        let due = suspected.map(|failure| failure.since + confirm_after(policy));
        Some(due.max()?.saturating_sub(now))
    }

    pub(super) fn start_afresh(&mut self, hold: Option<&Hold>, now: u64) {
        // Slurm does not say when a node was resumed. More of the same that is read only now may
        // well have happened before the repair.
        let is_tail = |finding: &Finding| hold.is_some_and(|hold| hold.is_about(finding));
        self.failures
            .retain(|failure| !(failure.finding.event && is_tail(&failure.finding)));
        for failure in &mut self.failures {
            failure.since = now;
            failure.confirmed = failure.finding.hard || failure.finding.event;
        }
        self.memory.forgive();
        self.pending.clear();
    }
}

fn confirm_after(policy: &Drain) -> u64 {
    policy.confirm_after.0.as_secs()
}
