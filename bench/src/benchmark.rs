//! A benchmark that is started by hand or as a job: its machine, its environment and its tasks.

use std::path::PathBuf;

use anyhow::Result;
use gpuwarden_host::command::Programs;
use gpuwarden_host::inventory::hardware;
use gpuwarden_host::node;
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::machine::{Limit, Machine};
use gpuwarden_policy::nccl::env::Env;
use gpuwarden_policy::nccl::{Collective, env};
use gpuwarden_policy::units::Span;

use crate::judge::{Against, Standard, judge};
use crate::nccl_tests::Run;
use crate::team::{self, Team, WorkerSetup};
use crate::workload::Task;

pub struct Benchmark<'a> {
    pub config: &'a Config,
    pub machine: Option<&'a Machine>,
    /// `bandwidth.env`.
    site_env: &'a Env,
    pub nccl_tests_dir: Option<PathBuf>,
    pub task: Task,
    pub library_dirs: Vec<PathBuf>,
    /// See [`WorkerSetup::devices`].
    pub devices: Vec<u32>,
}

impl<'a> Benchmark<'a> {
    pub fn new(
        config: &'a Config,
        site_env: &'a Env,
        nccl_tests_dir: Option<PathBuf>,
    ) -> Result<Benchmark<'a>> {
        let hardware = hardware(&node::name()).ok().flatten();
        Ok(Benchmark {
            config,
            site_env,
            nccl_tests_dir,
            machine: config.machine_for(&hardware.unwrap_or_default()),
            task: Task::of(|name| std::env::var(name).ok())?,
            library_dirs: crate::library_dirs(config),
            devices: Vec::new(),
        })
    }

    /// The profile's environment, with the config's over it.
    pub fn configured_env(&self) -> Env {
        let own = self.machine.map(|machine| machine.env.clone());
        env::overlaid(&own.unwrap_or_default(), self.site_env)
    }

    /// What overrides the profile: the config, then the caller's environment, then `more`.
    fn overrides(&self, more: &Env) -> Env {
        let mut env = self.site_env.clone();
        let text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
            Some((name.into_string().ok()?, value.into_string().ok()?))
        };
        env.extend(std::env::vars_os().filter_map(text));
        // Join the two paths, or one set by `module load` would hide the profile's network plugin.
        const SEARCH: &str = "LD_LIBRARY_PATH";
        if let (Ok(own), Some(site)) = (std::env::var(SEARCH), self.configured_env().get(SEARCH)) {
            env.insert(
                SEARCH.into(),
                format!("{own}:{site}").trim_start_matches(':').into(),
            );
        }
        env.extend(more.clone());
        env
    }

    /// The whole environment of a run.
    pub fn env(&self, more: &Env) -> Env {
        env::overlaid(&self.configured_env(), &self.overrides(more))
    }

    /// The profile's limits for these nodes, the preferred one first.
    pub fn limits(&self, more: &Env) -> impl Iterator<Item = &'a Limit> {
        let limits = self
            .machine
            .map(|machine| machine.limits_for(self.task.nodes, &self.env(more)));
        limits.into_iter().flatten()
    }

    pub fn judge(&self, run: &Run, collective: Collective, more: &Env) -> Finding {
        let standard = Standard {
            against: self.machine.map_or(Against::Nothing, Against::Machine),
            collective: Some(collective),
            nodes: None,
            env: self.overrides(more),
        };
        let judged = judge(run, &standard);
        match (self.machine, &run.ranks.gpu_model) {
            (Some(machine), Some(model)) if !judged.hard => {
                machine.mismatch(model).unwrap_or(judged)
            }
            _ => judged,
        }
    }

    /// Sets up the team, with an environment for each case. Only task 0 gets it. Every other task
    /// serves task 0 inside this call until the benchmark ends, and then gets `None`.
    pub fn team<'e>(
        &self,
        cases: impl IntoIterator<Item = &'e Env>,
        patience: Span,
    ) -> Result<Option<Team>> {
        let setup = WorkerSetup {
            library_dirs: self.library_dirs.clone(),
            envs: cases.into_iter().map(|more| self.env(more)).collect(),
            devices: self.devices.clone(),
        };
        if self.task.id == 0 {
            return Team::new(&self.task, setup, patience).map(Some);
        }
        let programs = Programs::new(&self.config.settings.paths, patience);
        team::follow(&self.task, setup, &programs).map(|()| None)
    }
}
