//! The config: its keys and defaults here, the merging of files in [`layers`].

mod audit;
mod constraints;
mod diagnosis;
mod drain;
mod glance;
pub mod hostlist;
mod layers;
mod line_rate;
mod listing;
mod origins;
mod selector;
mod words;

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, de};

pub use crate::finding::Check;
pub use audit::audit;
pub use constraints::Constraint;
pub use drain::{Budget, DrainSettings};
pub use layers::Source;
pub use listing::{Entry, Listing};
pub use origins::{Origin, Place};
pub use selector::Selector;
pub use words::{AbsolutePath, Argv, UnitName};

use crate::lease::Role;
use crate::machine::{Catalog, Hardware, Machine, Profile};
use crate::nccl::env::{self, Env};
use crate::units::{Size, Span};
use crate::{
    bench, command_check, fleet, gpu, host_check, kernel_log, network, stragglers, training,
};

/// The longest that a passive check may take.
pub const LONGEST_PASSIVE: Span = Span::secs(30);

/// What applies to one node.
#[derive(Clone, Debug)]
pub struct Config {
    pub settings: Settings,
    pub machines: Catalog,
}

impl Config {
    /// The profile that the `machine` key names.
    pub fn machine(&self) -> Option<&Machine> {
        self.machines.find(self.settings.machine.as_ref()?).ok()
    }

    /// The profile whose environment, limits and sidecars a node with this hardware gets.
    pub fn machine_for(&self, hardware: &Hardware) -> Option<&Machine> {
        self.machine().or_else(|| self.machines.detect(hardware))
    }

    /// The environment of every benchmark on such a machine.
    pub fn bench_env(&self, machine: Option<&Machine>) -> Env {
        let own = machine.map(|machine| machine.env.clone());
        env::overlaid(&own.unwrap_or_default(), &self.settings.bandwidth.env)
    }

    /// The site's programs that this node runs.
    pub fn commands(
        &self,
    ) -> impl Iterator<Item = (&command_check::Name, &command_check::Command)> {
        self.settings
            .commands
            .iter()
            .filter(|(_, command)| !command.skip)
    }

    pub fn runs(&self, check: Check) -> bool {
        match (&self.settings.checks, check) {
            (Some(checks), _) => checks.contains(&check),
            (None, Check::Loopback) => self.settings.bandwidth.loopback,
            (None, Check::Training) => self.settings.training.is_some(),
            (None, _) => true,
        }
    }
}

/// It is serialized only to list its defaults, so keys that have none are passed over.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub machine: Option<String>,
    #[serde(skip_serializing)]
    pub checks: Option<Vec<Check>>,
    pub drain: DrainSettings,
    pub bandwidth: Bandwidth,
    pub bench: bench::Settings,
    pub training: Option<training::Settings>,
    pub sweep: fleet::Settings,
    pub stragglers: stragglers::Settings,
    pub gpu: gpu::Settings,
    pub kernel_log: kernel_log::Settings,
    pub network: network::Settings,
    pub host: host_check::Settings,
    #[serde(skip_serializing)]
    pub commands: BTreeMap<command_check::Name, command_check::Command>,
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

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Metrics {
    /// Where each health check leaves its metrics, for node_exporter's textfile collector.
    pub textfile: Option<AbsolutePath>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Bandwidth {
    pub nccl_tests_dir: Option<AbsolutePath>,
    /// What to measure on a node that no limit gives a size for.
    pub size: Size,
    /// Also measure through the NICs.
    pub loopback: bool,
    /// How long a good result stands.
    pub validity: Span,
    /// How long a failure or an error stands.
    pub retry: Span,
    /// The deadline of one measurement.
    #[serde(deserialize_with = "deadline")]
    pub timeout: Span,
    #[serde(deserialize_with = "env::deserialize")]
    pub env: Env,
}

impl Default for Bandwidth {
    fn default() -> Self {
        Bandwidth {
            nccl_tests_dir: None,
            size: Size::GIB,
            loopback: false,
            validity: Span::secs(24 * 3600),
            retry: Span::secs(3600),
            timeout: Span::secs(300),
            env: Env::new(),
        }
    }
}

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
    /// The lock that the site keeps on the GPU clocks, in MHz.
    #[serde(deserialize_with = "constraints::megahertz")]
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

/// How counters that are closed get opened.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Method {
    /// By the capability where the driver has it.
    Auto,
    Capability,
    Reload,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Paths {
    /// Folders to search for programs before the standard ones.
    pub programs: Vec<AbsolutePath>,
    /// slurmd gives the health check no `SLURM_CONF`.
    pub slurm_conf: Option<AbsolutePath>,
}

/// For what runs inside slurmd's hook, which is killed after 60 s.
pub(crate) fn short_deadline<'de, D: Deserializer<'de>>(input: D) -> Result<Span, D::Error> {
    match deadline(input)? {
        span if span > LONGEST_PASSIVE => Err(de::Error::custom(format!(
            "this timeout can be \"{LONGEST_PASSIVE}\" at most, as slurmd kills the health check after 60 s"
        ))),
        span => Ok(span),
    }
}

pub(crate) fn deadline<'de, D: Deserializer<'de>>(input: D) -> Result<Span, D::Error> {
    match Span::deserialize(input)? {
        span if span < Span::secs(1) => Err(de::Error::custom("a timeout must be at least \"1s\"")),
        span => Ok(span),
    }
}
