//! The hardware check: fans, power and temperatures, the host's memory, drives and file systems.

pub mod arrays;
pub mod dimms;
pub mod drives;
pub mod file_systems;
pub mod probe;
pub mod sensors;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use gpuwarden_policy::config::{Section, Selector};
use gpuwarden_policy::finding::{Check, Finding, Verdict};
use gpuwarden_policy::record::Record;
use gpuwarden_policy::units::Span;
use gpuwarden_policy::values::deadline;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub bmc: bool,
    pub hwmon: bool,
    /// Sensors and other parts, by the names that findings give them.
    pub ignore: Vec<String>,
    /// The health check has the sensors read again once their reading is this old.
    pub interval: Span,
    /// Sensors that do not answer are reported once their last reading is this old.
    pub max_age: Span,
    /// How long one reading of the sensors may take. No health check waits for it.
    #[serde(deserialize_with = "deadline")]
    pub timeout: Span,
    /// A DIMM with more corrected errors gets a warning.
    pub max_corrected_per_hour: u64,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            bmc: true,
            hwmon: true,
            ignore: Vec::new(),
            interval: Span::secs(60),
            max_age: Span::secs(15 * 60),
            timeout: Span::secs(120),
            max_corrected_per_hour: 100,
        }
    }
}

impl Settings {
    pub fn ignores(&self, finding: &Finding) -> bool {
        self.ignore.iter().any(|name| {
            let (check, word) = (Check::Hardware, Some(name.trim().to_owned()));
            Selector { check, word }.matches(finding)
        })
    }
}

impl Section for Settings {
    const KEY: &str = "hardware";

    fn validate(&self) -> Result<()> {
        ensure!(
            self.ignore.iter().all(|name| !name.trim().is_empty()),
            "hardware.ignore has an empty name"
        );
        ensure!(
            self.interval <= self.max_age,
            "hardware.interval must not be longer than hardware.max_age, which is {}",
            self.max_age
        );
        Ok(())
    }
}

/// What one run of the check leaves for the next, within one boot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    dimms: dimms::Memory,
    /// The NVMe drives that have been seen.
    drives: BTreeSet<String>,
    /// Since when a reading has been asked for that has not come.
    asked_at: BTreeMap<sensors::Source, u64>,
}

impl Memory {
    pub fn restart_counts(&mut self) {
        self.dimms.restart_counts();
    }
}

/// What was found in one kind of part.
#[derive(Debug, Default)]
pub struct Examined {
    /// The subject of each part that was looked at.
    pub parts: Vec<String>,
    pub troubles: Vec<Finding>,
}

/// This check's faults that are open, or that the node is drained for. Each needs an answer of its
/// own in every run, as a part that has vanished has not recovered.
pub fn known_faults(record: &Record) -> Vec<Finding> {
    let all = record.faults.iter().map(|fault| &fault.finding);
    let own = all.filter(|finding| finding.check == Check::Hardware.name());
    own.cloned().collect()
}

pub fn finding(verdict: Verdict, code: &str, message: impl AsRef<str>) -> Finding {
    Finding::new(Check::Hardware.name(), verdict, code, message)
}
