//! What a node was like before its leases. A value is recorded once, before its first change.

use std::collections::BTreeMap;
use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::Changes;
use crate::acl::Acl;
use crate::gpu_settings::GpuSettings;
use crate::module::{DRIVER, Module};
use crate::values::UnitName;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Original {
    pub files: BTreeMap<PathBuf, String>,
    /// In starting order.
    pub units: Vec<Unit>,
    /// For each module's name: that module and all that depend on it, in loading order.
    pub modules: BTreeMap<String, Vec<Module>>,
    pub driver: Option<Driver>,
    pub gpus: Option<Vec<GpuSettings>>,
    /// The site's usual clock lock. It comes from the config, because the driver does not report it.
    pub locked_clocks_mhz: Option<u32>,
    /// The original state of the driver's `profiler-device` capability.
    pub capability: Option<Capability>,
    /// The same for `trace-device`, where the driver has it.
    pub trace_capability: Option<Capability>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Unit {
    pub name: UnitName,
    pub role: Role,
    pub was: UnitState,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Role {
    /// The unit keeps the driver open, and the GPUs may not work without it.
    Service,
    /// A monitoring unit that keeps the driver open. It is started once the GPUs work.
    Collector,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum UnitState {
    Active,
    /// Also the state of a unit that crashes in a loop, which no restore can make active.
    Starting,
    Inactive,
}

/// The state, other than GPU settings, that is lost when the NVIDIA driver is reloaded or its
/// services are stopped.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Driver {
    /// The GPUs had joined an NVLink fabric.
    pub fabric: bool,
    pub device_files: Vec<DeviceFile>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceFile {
    pub path: PathBuf,
    /// Its major number's name in /proc/devices. The number can change with each load.
    pub driver: String,
    pub minor: u32,
    pub mode: u32,
    pub uid: u32,
    pub gid: u32,
}

/// One of the driver's capabilities.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Capability {
    pub device: PathBuf,
    /// The value of `DeviceFileModify` in the capability's file under /proc.
    pub modify: String,
    /// `None` if the device file did not exist.
    pub acl: Option<Acl>,
}

impl Original {
    pub(super) fn keep_for(&mut self, changes: &Changes) {
        self.files
            .retain(|path, _| changes.files.contains_key(path));
        let is_changed = |module: &Module| changes.module_options.contains_key(&module.name);
        self.modules
            .retain(|_, family| family.iter().any(is_changed));
        let reloads = self.modules.contains_key(DRIVER);
        self.units.retain(|unit| {
            let named = changes.stop_units.contains(&unit.name) || changes.has_sidecar(&unit.name);
            named || (reloads && unit.role != Role::Other)
        });
        let (driver, gpus) = (self.disturbs_driver(changes), self.disturbs_gpus(changes));
        self.driver.take_if(|_| !driver);
        self.gpus.take_if(|_| !gpus);
        self.locked_clocks_mhz.take_if(|_| !gpus);
        self.capability.take_if(|_| changes.profilers.is_empty());
        self.trace_capability
            .take_if(|_| changes.profilers.is_empty());
    }

    pub fn stops_a_service(&self, changes: &Changes) -> bool {
        self.units
            .iter()
            .any(|unit| unit.role == Role::Service && changes.stop_units.contains(&unit.name))
    }

    pub fn disturbs_driver(&self, changes: &Changes) -> bool {
        self.modules.contains_key(DRIVER) || self.stops_a_service(changes) || changes.resets_gpus
    }

    pub fn disturbs_gpus(&self, changes: &Changes) -> bool {
        self.disturbs_driver(changes)
            || changes
                .power_limit_watts
                .or(changes.lock_clocks_mhz)
                .is_some()
    }

    /// The module `root` and its dependants, with the options from `changes` applied.
    pub fn modules_with(&self, root: &str, changes: &Changes) -> Vec<Module> {
        let mut family = self.modules.get(root).cloned().unwrap_or_default();
        for module in &mut family {
            module.options.extend(
                changes
                    .module_options
                    .get(&module.name)
                    .cloned()
                    .unwrap_or_default(),
            );
        }
        family
    }

    pub fn gpus_with(&self, changes: &Changes) -> Vec<GpuSettings> {
        let mut gpus = self.gpus.clone().unwrap_or_default();
        if let Some(watts) = changes.power_limit_watts {
            gpus.iter_mut()
                .for_each(|gpu| gpu.power_limit_watts = Some(format!("{watts}.00")));
        }
        gpus
    }
}
