//! How a host is set up, for `doctor` and `init`.

mod files;
pub mod gpus;
pub mod model;
mod plugstack;
mod scripts;
pub mod slurm;
pub mod stalled;

use std::path::{Path, PathBuf};

use gpuwarden_checks::{bandwidth, command, host, training};
use gpuwarden_fleet::SECTIONS;
use gpuwarden_host::command::Programs;
use gpuwarden_host::steps::units::Units;
use gpuwarden_host::{config, node, record, trust};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::constraint::NVPERF;
use gpuwarden_policy::finding::Check;
use gpuwarden_policy::lease::nvperf::Method;
use gpuwarden_policy::paths::{HISTORY_DIR, PUBLIC_DIR, RUN_DIR};
use gpuwarden_policy::units::Span;

use crate::doctor::{ConfigState, Facts, File, Gpus, Unseen};

/// The host's name in Slurm, if it has one, and its config or the defaults.
pub struct Host {
    pub name: String,
    pub is_node: bool,
    pub config: Config,
    state: ConfigState,
}

impl Host {
    pub fn new(config_file: Option<&Path>) -> Host {
        let name = node::name();
        let (config, _) = load(config_file, &name);
        let alias = slurm::alias(&name, &config.settings.paths);
        let is_node = alias.is_some();
        let name = alias.unwrap_or(name);
        let (config, state) = load(config_file, &name);
        Host {
            name,
            is_node,
            config,
            state,
        }
    }
}

fn load(file: Option<&Path>, node: &str) -> (Config, ConfigState) {
    let error = match config::load(file, node, &SECTIONS) {
        Ok(config) => return (config, ConfigState::Loaded),
        Err(error) => error,
    };
    let is_open = |path: &PathBuf| matches!(trust::opening(path), Ok(Some(_)));
    let state = match error
        .downcast_ref()
        .map(|cause| files::unseen(&error.to_string(), cause))
    {
        Some(denied @ Unseen::Denied(_)) => ConfigState::Unseen(denied),
        _ if trust::is_root() && config::files(file).is_ok_and(|all| all.iter().any(is_open)) => {
            ConfigState::Untrusted
        }
        _ => ConfigState::Invalid(format!("{error:#}")),
    };
    (defaults(), state)
}

pub fn defaults() -> Config {
    Config::resolve(&[], "", &SECTIONS).expect("the defaults are valid")
}

pub fn examine(host: &Host, config_file: Option<&Path>) -> Facts {
    let config = &host.config;
    let slurm = slurm::examine(&host.name, host.is_node, &config.settings.paths);
    let gpus = gpus::examine(&host.name, config);
    let is_node = slurm.as_ref().map_or(host.is_node, |slurm| slurm.is_node);
    let programs = Programs::new(&config.settings.paths, Span::secs(10));
    let own_gpus = gpus.as_ref().and_then(|gpus| gpus.as_ref().ok());
    let (mut paths, mut lacking) = (config::files(config_file).unwrap_or_default(), Vec::new());
    paths.extend([RUN_DIR, HISTORY_DIR, PUBLIC_DIR].map(PathBuf::from));
    paths.extend(
        config
            .settings
            .paths
            .programs
            .iter()
            .map(|folder| folder.0.clone()),
    );
    if is_node {
        paths.extend(library_folders(config, own_gpus));
        for (name, user) in needed_programs(config, own_gpus) {
            match programs.find(&name) {
                Some(path) => paths.push(path),
                None => lacking.push((name, user)),
            }
        }
        let is_lacking =
            |(unit, _): &(String, String)| matches!(Units(&programs).is_installed(unit), Ok(false));
        lacking.extend(
            needed_units(config, own_gpus)
                .into_iter()
                .filter(is_lacking),
        );
    }
    paths.sort();
    paths.dedup();
    let own_files = paths.iter().map(|path| files::examine(path));
    Facts {
        host: host.name.clone(),
        now: node::now(),
        config: host.state.clone(),
        own_files: own_files.filter(|file: &File| !file.is_missing()).collect(),
        lacking,
        last_check: record::last_health_check(),
        slurm,
        gpus,
    }
}

/// The folders from which the benchmark, which runs as root, loads libraries.
fn library_folders(config: &Config, gpus: Option<&Gpus>) -> Vec<PathBuf> {
    let Some(gpus) = gpus else {
        return Vec::new();
    };
    let env = bandwidth::bench_env(config, config.machine_for(&gpus.hardware));
    let searched = env
        .get("LD_LIBRARY_PATH")
        .into_iter()
        .flat_map(std::env::split_paths);
    searched
        .filter(|folder| folder.is_absolute())
        .chain(gpuwarden_bench::library_dirs(config))
        .collect()
}

/// The programs that the config needs, each with the setting that needs it.
fn needed_programs(config: &Config, gpus: Option<&Gpus>) -> Vec<(String, String)> {
    let mut needed = Vec::new();
    let mut need = |program: &str, user: String| needed.push((program.to_owned(), user));
    let constraints = config.settings.offered_constraints();
    if let Some(gpus) = gpus.filter(|gpus| constraints.contains_key(NVPERF) && !gpus.counters_open)
    {
        let grants = gpus.has_capability && config.settings.nvperf.method != Method::Reload;
        need(
            if grants {
                "nvidia-modprobe"
            } else {
                "modprobe"
            },
            NVPERF.to_owned(),
        );
    }
    for (name, constraint) in &constraints {
        for argv in constraint
            .commands
            .iter()
            .flat_map(|pair| [&pair.apply, &pair.undo])
        {
            need(argv.program(), format!("constraints.{name}"));
        }
    }
    for (name, command) in config
        .get::<command::Settings>()
        .enabled()
        .filter(|_| config.runs(Check::Command))
    {
        command
            .run
            .iter()
            .for_each(|argv| need(argv.program(), format!("commands.{name}")));
    }
    if let Some(argv) = &config.settings.notify.run {
        need(argv.program(), "notify.run".to_owned());
    }
    let training = config
        .get::<training::Settings>()
        .run
        .iter()
        .filter(|_| gpus.is_some() && config.runs(Check::Training));
    for argv in training {
        need(argv.program(), "training.run".to_owned());
    }
    needed.dedup();
    needed
}

fn needed_units(config: &Config, gpus: Option<&Gpus>) -> Vec<(String, String)> {
    let mut needed = Vec::new();
    for (name, constraint) in config.settings.offered_constraints() {
        needed.extend(
            constraint
                .stop_units
                .iter()
                .map(|unit| (unit.to_string(), format!("constraints.{name}"))),
        );
    }
    let watched = config
        .get::<host::Settings>()
        .units
        .iter()
        .filter(|_| config.runs(Check::Host));
    needed.extend(watched.map(|unit| (unit.to_string(), "host.units".to_owned())));
    if let Some(machine) = gpus.and_then(|gpus| config.machine_for(&gpus.hardware)) {
        let sidecars = machine.sidecars.iter().filter(|sidecar| !sidecar.optional);
        needed.extend(sidecars.map(|sidecar| {
            (
                sidecar.unit.to_string(),
                format!("the profile {}", machine.name),
            )
        }));
    }
    needed
}
