//! A node's last measurement, and when the next is due.

use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::config::Config;
use crate::drain::Decision;
use crate::finding::{Finding, Verdict};
use crate::units::Span;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Record {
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
    /// Nothing. A failure that has been acted on never counts again.
    Nothing,
    /// A drain that has not happened yet.
    Drain,
    /// A measurement of its own: this one was made by hand, only to look.
    Measurement,
}

impl Next {
    pub fn after(decision: &Decision) -> Next {
        match decision {
            Decision::Withheld { .. } => Next::Drain,
            _ => Next::Nothing,
        }
    }
}

impl Record {
    pub const FORMAT: u32 = 1;

    /// A reboot is part of it because it is how most repairs end.
    pub fn basis(config: &Config, boot_id: &str) -> serde_json::Value {
        let settings = &config.settings;
        let candidates = config
            .machines
            .all()
            .iter()
            .filter(|machine| match config.machine() {
                Some(named) => named.name == machine.name,
                None => !machine.built_in,
            });
        json!({
            "boot_id": boot_id,
            "machines": candidates.map(|m| json!([m.name, m.gpus, m.gpu_models, m.env, m.limits, m.per_gpu])).collect::<Vec<_>>(),
            "nccl_tests_dir": settings.bandwidth.nccl_tests_dir,
            "library_dirs": settings.bench.library_dirs,
            "size": settings.bandwidth.size,
            "env": settings.bandwidth.env,
            "dry_run": settings.drain.dry_run,
        })
    }

    /// False also if it is from other circumstances, or the clock has gone back.
    fn is_younger(&self, lifetime: Span, basis: &serde_json::Value, now: u64) -> bool {
        let age = now.checked_sub(self.measured_at);
        self.basis == *basis && age.is_some_and(|age| age < lifetime.0.as_secs())
    }

    pub fn is_current(&self, config: &Config, basis: &serde_json::Value, now: u64) -> bool {
        let settings = &config.settings.bandwidth;
        self.stands(settings.validity, settings.retry, basis, now)
    }

    /// A good result stands for `validity`, and a bad one for `retry` if that is shorter. So does
    /// a skip for MIG, which can be turned off at any time.
    pub fn lifetime(&self, validity: Span, retry: Span) -> Span {
        match self.finding.verdict {
            Verdict::Fail | Verdict::Error => retry.min(validity),
            Verdict::Skip if self.finding.code == super::MIG => retry.min(validity),
            _ => validity,
        }
    }

    pub fn stands(&self, validity: Span, retry: Span, basis: &serde_json::Value, now: u64) -> bool {
        self.next != Next::Measurement
            && self.is_younger(self.lifetime(validity, retry), basis, now)
    }

    pub fn owes_drain(&self, config: &Config, basis: &serde_json::Value, now: u64) -> bool {
        self.owes_within(config.settings.bandwidth.validity, basis, now)
    }

    pub fn owes_within(&self, validity: Span, basis: &serde_json::Value, now: u64) -> bool {
        self.next == Next::Drain && self.is_younger(validity, basis, now)
    }
}
