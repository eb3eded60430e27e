//! The names of the checks.

use std::str::FromStr;

use anyhow::{Error, Result, bail};
use serde::{Deserialize, Serialize};

use crate::text::{nearest, one_line};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Check {
    Bandwidth,
    Gpu,
    KernelLog,
    Network,
    Host,
    Command,
    Loopback,
    Training,
    Hardware,
}

impl Check {
    /// In the order of reports.
    pub const ALL: [Check; 9] = [
        Check::Bandwidth,
        Check::Loopback,
        Check::Training,
        Check::Gpu,
        Check::KernelLog,
        Check::Network,
        Check::Hardware,
        Check::Host,
        Check::Command,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Check::Bandwidth => "bandwidth",
            Check::Gpu => "gpu",
            Check::KernelLog => "kernel-log",
            Check::Network => "network",
            Check::Hardware => "hardware",
            Check::Host => "host",
            Check::Command => "command",
            Check::Loopback => "loopback",
            Check::Training => "training",
        }
    }
}

impl FromStr for Check {
    type Err = Error;

    fn from_str(text: &str) -> Result<Check> {
        let name = text.trim().to_lowercase().replace('_', "-");
        if let Some(check) = Check::ALL.into_iter().find(|check| check.name() == name) {
            return Ok(check);
        }
        let names = Check::ALL.map(Check::name);
        let closest = match name.contains("xid") {
            true => format!("kernel-log:{name}"),
            false => nearest(&name, names).unwrap_or_default().to_owned(),
        };
        bail!(
            "unknown check {:?}; did you mean {:?}? (the checks: {})",
            one_line(text, 60),
            one_line(&closest, 60),
            names.join(", ")
        )
    }
}
