//! The bandwidth and loopback checks, and their `[bandwidth]` section.

pub mod nccl_tests;
pub mod plan;
pub mod probe;

use anyhow::Result;
use gpuwarden_bench::benchmark::Benchmark;
use gpuwarden_policy::config::{Config, Section};
use gpuwarden_policy::machine::Machine;
use gpuwarden_policy::nccl::env::{self, Env};
use gpuwarden_policy::units::{Size, Span};
use gpuwarden_policy::values::{AbsolutePath, deadline};
pub use plan::Plan;
use serde::{Deserialize, Serialize};
use serde_json::json;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub nccl_tests_dir: Option<AbsolutePath>,
    /// The message size to use if no limit for the node names one.
    pub size: Size,
    /// Also measure through the NICs.
    pub loopback: bool,
    /// How long a good result stays valid.
    pub validity: Span,
    /// How long after a failure or an error the node is measured again.
    pub retry: Span,
    /// The deadline of one measurement.
    #[serde(deserialize_with = "deadline")]
    pub timeout: Span,
    #[serde(deserialize_with = "env::deserialize")]
    pub env: Env,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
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

impl Section for Settings {
    const KEY: &str = "bandwidth";
}

/// The environment of every benchmark: the profile's, overridden by `bandwidth.env`.
pub fn bench_env(config: &Config, machine: Option<&Machine>) -> Env {
    let own = machine.map(|machine| machine.env.clone());
    env::overlaid(&own.unwrap_or_default(), &config.get::<Settings>().env)
}

/// Sets up a benchmark that is started by hand or as a job, not by the health check.
pub fn benchmark(config: &Config) -> Result<Benchmark<'_>> {
    let settings = config.get::<Settings>();
    Benchmark::new(
        config,
        &settings.env,
        settings.nccl_tests_dir.clone().map(|folder| folder.0),
    )
}

/// The settings that a benchmark's result depends on.
pub fn relevant_settings(config: &Config) -> serde_json::Value {
    let settings = config.get::<Settings>();
    let candidates = config
        .machines
        .all()
        .iter()
        .filter(|machine| match config.machine() {
            Some(named) => named.name == machine.name,
            None => !machine.built_in,
        });
    json!({
        "machines": candidates.map(|m| json!([m.name, m.gpus, m.gpu_models, m.env, m.limits, m.per_gpu])).collect::<Vec<_>>(),
        "nccl_tests_dir": settings.nccl_tests_dir,
        "library_dirs": gpuwarden_bench::library_dirs(config),
        "size": settings.size,
        "env": settings.env,
    })
}
