//! The network check: which ports a node must have, and how each is doing.

mod expected;
mod port;
pub mod probe;

use std::collections::BTreeMap;

pub use expected::{Expected, ExpectedPorts};
use gpuwarden_policy::config::Section;
use gpuwarden_policy::finding::{Check, Finding, Verdict};
use gpuwarden_policy::units::Span;
use gpuwarden_policy::values::short_deadline;
pub use port::{Port, Reading, judge};
use serde::{Deserialize, Serialize};

use crate::counters::Counters;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "short_deadline")]
    pub timeout: Span,
    /// A port with more link flaps fails. Reseating a cable or restarting a switch causes one or two.
    pub max_flaps_per_hour: u64,
    /// A port with more errors gets a warning.
    pub max_errors_per_hour: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            timeout: Span::secs(10),
            max_flaps_per_hour: 2,
            max_errors_per_hour: 120,
        }
    }
}

/// What one run of the check leaves for the next, within one boot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    counters: Counters,
    /// The ports that have been up, each with its highest rate in Gb/s.
    best: BTreeMap<String, f64>,
}

impl Memory {
    pub fn restart_counts(&mut self) {
        self.counters.restart_counts();
    }
}

pub fn finding(verdict: Verdict, code: &str, message: impl AsRef<str>) -> Finding {
    Finding::new(Check::Network.name(), verdict, code, message)
}

impl Section for Settings {
    const KEY: &str = "network";
}
