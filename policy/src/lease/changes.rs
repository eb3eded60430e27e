//! The reversible steps that constraints are made of.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};

use super::Lease;
use crate::module::Options;
use crate::values::{Argv, UnitName};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Changes {
    /// Files of /proc/sys and /sys, and their values.
    pub files: BTreeMap<PathBuf, String>,
    pub stop_units: Vec<UnitName>,
    pub module_options: BTreeMap<String, Options>,
    pub power_limit_watts: Option<u32>,
    pub lock_clocks_mhz: Option<u32>,
    pub commands: Vec<CommandPair>,
    /// The users who get the driver's profiling capability.
    pub profilers: BTreeSet<u32>,
    pub pause_dcgm: bool,
    pub puppet_marker: bool,
    pub sidecars: Vec<Sidecar>,
    /// The holder resets GPUs, which lose their settings.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub resets_gpus: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct CommandPair {
    pub apply: Argv,
    pub undo: Argv,
}

/// A service that a machine needs for the life of a job on several nodes.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Sidecar {
    pub unit: UnitName,
    /// The service is ready once this command succeeds.
    pub ready_command: Option<Argv>,
    /// The service is ready once it has logged this text.
    pub ready_log: Option<String>,
    /// Jobs run without it where the unit is not installed.
    #[serde(default)]
    pub optional: bool,
}

impl Changes {
    /// What all these leases ask for together.
    pub fn of<'a>(leases: impl IntoIterator<Item = &'a Lease>) -> Changes {
        let mut all = Changes::default();
        leases
            .into_iter()
            .for_each(|lease| all.absorb(&lease.changes));
        all
    }

    pub fn absorb(&mut self, other: &Changes) {
        fn add_new<T: Clone + PartialEq>(list: &mut Vec<T>, more: &[T]) {
            for item in more {
                if !list.contains(item) {
                    list.push(item.clone());
                }
            }
        }
        self.files.extend(other.files.clone());
        add_new(&mut self.stop_units, &other.stop_units);
        for (module, options) in other.module_options.clone() {
            self.module_options
                .entry(module)
                .or_default()
                .extend(options);
        }
        self.power_limit_watts = other.power_limit_watts.or(self.power_limit_watts);
        self.lock_clocks_mhz = other.lock_clocks_mhz.or(self.lock_clocks_mhz);
        add_new(&mut self.commands, &other.commands);
        self.profilers.extend(&other.profilers);
        self.resets_gpus |= other.resets_gpus;
        self.pause_dcgm |= other.pause_dcgm;
        self.puppet_marker |= other.puppet_marker;
        add_new(&mut self.sidecars, &other.sidecars);
    }

    /// Fails if the two sets of changes give the same setting different values.
    pub fn require_agreement(&self, other: &Changes) -> Result<()> {
        let others: BTreeMap<String, String> = other.assignments().collect();
        for (subject, value) in self.assignments() {
            if let Some(rival) = others.get(&subject).filter(|rival| **rival != value) {
                bail!("{subject} cannot be both {value} and {rival}");
            }
        }
        Ok(())
    }

    fn assignments(&self) -> impl Iterator<Item = (String, String)> {
        let files = self
            .files
            .iter()
            .map(|(path, value)| (path.display().to_string(), value.clone()));
        let options = self.module_options.iter().flat_map(|(module, options)| {
            options
                .iter()
                .map(move |(name, value)| (format!("{module}'s {name}"), value.clone()))
        });
        let stopped = self
            .stop_units
            .iter()
            .map(|unit| (unit.to_string(), "stopped".into()));
        let running = self
            .sidecars
            .iter()
            .map(|sidecar| (sidecar.unit.to_string(), "running".into()));
        let power = self
            .power_limit_watts
            .map(|watts| ("the power limit".into(), format!("{watts} W")));
        let clocks = self
            .lock_clocks_mhz
            .map(|mhz| ("the GPU clock".into(), format!("{mhz} MHz")));
        files
            .chain(options)
            .chain(stopped)
            .chain(running)
            .chain(power)
            .chain(clocks)
    }

    pub fn has_sidecar(&self, unit: &UnitName) -> bool {
        self.sidecars.iter().any(|sidecar| sidecar.unit == *unit)
    }
}
