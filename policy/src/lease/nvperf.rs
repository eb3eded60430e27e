//! The config's `[nvperf]` section.

use serde::{Deserialize, Serialize};

use super::Role;
use super::constraints::megahertz;
use crate::units::Span;
use crate::values::{UnitName, deadline};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Nvperf {
    pub method: Method,
    /// Units that hold the driver and come back after a reload, in starting order.
    pub units: Vec<UnitName>,
    /// Units that compete for the counters and stay stopped until the job ends.
    pub collectors: Vec<UnitName>,
    /// The deadline of each step of any constraint or sidecar.
    #[serde(deserialize_with = "deadline")]
    pub timeout: Span,
    /// How long to wait for other processes to let go of the driver.
    pub busy_timeout: Span,
    /// The frequency at which the site normally locks the GPU clocks, in MHz.
    #[serde(deserialize_with = "megahertz")]
    pub locked_clocks: Option<u32>,
}

impl Default for Nvperf {
    fn default() -> Self {
        let names = |list: &str| {
            list.split(' ')
                .flat_map(|name| name.to_owned().try_into())
                .collect()
        };
        Nvperf {
            method: Method::Auto,
            units: names("nvidia-persistenced nvidia-fabricmanager nvidia-imex nvidia-mps"),
            collectors: names("nvidia-dcgm dcgm dcgm-exporter nvidia-dcgm-exporter nvsm telegraf"),
            timeout: Span::secs(180),
            busy_timeout: Span::secs(15),
            locked_clocks: None,
        }
    }
}

impl Nvperf {
    /// Every unit that holds the driver, in starting order.
    pub fn holders(&self) -> impl Iterator<Item = (&UnitName, Role)> {
        let services = self
            .units
            .iter()
            .filter(|unit| !self.collectors.contains(unit));
        let collectors = self.collectors.iter().map(|unit| (unit, Role::Collector));
        services.map(|unit| (unit, Role::Service)).chain(collectors)
    }
}

/// How to give a job the GPU profiling counters where the driver restricts them to root.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    /// Use the driver's `profiler-device` capability if it has one, and otherwise reload the driver.
    Auto,
    Capability,
    Reload,
}
