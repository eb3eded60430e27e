//! The config: its files and layers, and the sections that every program needs.
//!
//! Each check defines its own section in its own crate, as a [`Section`].

mod diagnosis;
mod drain;
mod glance;
mod jobs;
pub mod layers;
mod repair;
mod section;
mod selector;
mod source;
mod status;

use std::collections::BTreeMap;

use anyhow::Result;
pub use drain::{Budget, DrainSettings};
pub use jobs::{JobSettings, PreflightSettings};
pub use repair::{BundleSettings, NotifySettings, RepairSettings, RepairStep};
pub use section::{Section, SectionKind};
pub use selector::Selector;
use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};
pub use source::Source;
pub use status::{NodeField, StatusSettings};

use crate::constraint::PREFLIGHT;
use crate::finding::Check;
use crate::job::Job;
use crate::lease::constraints::Constraint;
use crate::lease::nvperf::Nvperf;
use crate::machine::{Catalog, Hardware, Machine, Profile};
use crate::values::{AbsolutePath, Paths};

/// What applies to one node.
#[derive(Clone, Debug)]
pub struct Config {
    pub settings: Settings,
    pub machines: Catalog,
    sections: section::Sections,
    /// The checks that run without being named in `checks`, since their sections turn them on.
    opted_in: Vec<Check>,
}

impl Config {
    /// Panics if the section was not passed to [`Config::resolve`], which is a bug in the program.
    pub fn get<T: Section>(&self) -> &T {
        self.sections.get()
    }

    /// The profile that the `machine` key names.
    pub fn machine(&self) -> Option<&Machine> {
        self.machines.find(self.settings.machine.as_ref()?).ok()
    }

    /// The profile whose environment, limits and sidecars a node with this hardware gets.
    pub fn machine_for(&self, hardware: &Hardware) -> Option<&Machine> {
        self.machine().or_else(|| self.machines.detect(hardware))
    }

    pub fn runs(&self, check: Check) -> bool {
        match (&self.settings.checks, check) {
            (Some(checks), _) => checks.contains(&check),
            (None, Check::Loopback | Check::Training) => self.opted_in.contains(&check),
            (None, _) => true,
        }
    }
}

/// The top-level keys. They are serialized only to list the defaults, so keys without one are skipped.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[allow(
    dead_code,
    reason = "the sections are named here so that any program notices a misspelt one"
)]
pub struct Settings {
    pub machine: Option<String>,
    #[serde(skip_serializing)]
    pub checks: Option<Vec<Check>>,
    pub drain: DrainSettings,
    pub jobs: JobSettings,
    pub preflight: PreflightSettings,
    pub repair: RepairSettings,
    pub notify: NotifySettings,
    pub bundle: BundleSettings,
    pub status: StatusSettings,
    #[serde(skip_serializing)]
    bandwidth: IgnoredAny,
    #[serde(skip_serializing)]
    bench: IgnoredAny,
    #[serde(skip_serializing)]
    training: IgnoredAny,
    #[serde(skip_serializing)]
    sweep: IgnoredAny,
    #[serde(skip_serializing)]
    stragglers: IgnoredAny,
    #[serde(skip_serializing)]
    accept: IgnoredAny,
    #[serde(skip_serializing)]
    gpu: IgnoredAny,
    #[serde(skip_serializing)]
    kernel_log: IgnoredAny,
    #[serde(skip_serializing)]
    network: IgnoredAny,
    #[serde(skip_serializing)]
    hardware: IgnoredAny,
    #[serde(skip_serializing)]
    host: IgnoredAny,
    #[serde(skip_serializing)]
    commands: IgnoredAny,
    pub metrics: Metrics,
    pub nvperf: Nvperf,
    pub paths: Paths,
    #[serde(skip_serializing)]
    constraints: BTreeMap<String, Constraint>,
    #[serde(skip_serializing)]
    nodes: BTreeMap<String, Settings>,
    #[serde(skip_serializing)]
    machines: BTreeMap<String, Profile>,
}

impl Settings {
    /// The constraints, built in or the site's, that are enabled.
    pub fn offered_constraints(&self) -> BTreeMap<String, Constraint> {
        Constraint::offered(self.constraints.clone())
    }

    /// A site may have a constraint of its own with that name.
    pub fn offers_preflight(&self) -> bool {
        self.preflight.enabled && !self.constraints.contains_key(PREFLIGHT)
    }

    /// The enabled constraints that `job` asks for.
    pub fn constraints_of(&self, job: &Job) -> Result<BTreeMap<String, Constraint>> {
        let mut asked = BTreeMap::new();
        for (name, constraint) in self.offered_constraints() {
            if job.requests(&name)? {
                asked.insert(name, constraint);
            }
        }
        Ok(asked)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Metrics {
    /// Where each health check leaves its metrics, for node_exporter's textfile collector.
    pub textfile: Option<AbsolutePath>,
}
