//! From the constraints that a job names to the changes that they mean on one node.

use anyhow::{Context, Result, bail};
use serde::{Deserialize, Serialize};

use super::constraints::Constraint;
use super::nvperf::{Method, Nvperf};
use super::{Changes, Sidecar};
use crate::constraint::NVPERF;
use crate::job::{Job, Listing};
use crate::module::{DRIVER, RESTRICT_PROFILING};
use crate::text::counted;

/// How much of the node a job must hold, so that no other job sees its settings.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Share {
    #[default]
    Any,
    EveryGpu,
    Exclusive,
}

/// How the loaded driver gives access to the GPU profiling counters.
#[derive(Clone, Copy, Debug, Default)]
pub struct Counters {
    /// The site leaves the counters open to all users.
    pub open: bool,
    /// The driver has the `profiler-device` capability.
    pub grantable: bool,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Request {
    pub names: Vec<String>,
    pub changes: Changes,
    pub share: Share,
    /// The constraint that `share` is due to.
    most_demanding: String,
}

impl Request {
    /// On a node without GPUs, only the steps that need none apply.
    pub fn add_constraint(
        &mut self,
        name: &str,
        constraint: &Constraint,
        gpus: usize,
    ) -> Result<()> {
        let mut changes = constraint.changes();
        if gpus == 0 {
            (changes.power_limit_watts, changes.lock_clocks_mhz) = (None, None);
            changes
                .module_options
                .retain(|module, _| !module.starts_with(DRIVER));
        }
        let options = &changes.module_options;
        let reaches_gpus = changes
            .power_limit_watts
            .or(changes.lock_clocks_mhz)
            .is_some()
            || !options.is_empty();
        let reaches_host = !(changes.files.is_empty()
            && changes.stop_units.is_empty()
            && changes.commands.is_empty())
            || options.keys().any(|module| !module.starts_with(DRIVER));
        let share = match constraint.whole_node {
            Some(true) => Share::Exclusive,
            None if reaches_host => Share::Exclusive,
            _ if reaches_gpus => Share::EveryGpu,
            _ => Share::Any,
        };
        self.add(name, &changes, share)
    }

    /// Adds the changes that open the profiling counters, by the least disruptive method available.
    pub fn add_counters(&mut self, job: &Job, settings: &Nvperf, counters: Counters) -> Result<()> {
        let mut changes = Changes {
            puppet_marker: true,
            ..Changes::default()
        };
        match (settings.method, counters.open, counters.grantable) {
            (Method::Capability, false, false) => {
                bail!(
                    "nvperf.method is \"capability\", which this driver lacks; tell an administrator"
                )
            }
            (Method::Auto | Method::Capability, false, true) => {
                changes
                    .profilers
                    .insert(job.uid.context("SLURM_JOB_UID is not set")?);
                changes.pause_dcgm = true;
                return self.add(NVPERF, &changes, Share::Any);
            }
            (_, false, _) => {
                let options = [(RESTRICT_PROFILING.to_owned(), "0".to_owned())];
                changes
                    .module_options
                    .insert(DRIVER.to_owned(), options.into());
            }
            (_, true, _) => {}
        }
        changes.stop_units = settings.collectors.clone();
        self.add(NVPERF, &changes, Share::EveryGpu)
    }

    pub fn add_sidecar(&mut self, sidecar: &Sidecar) -> Result<()> {
        let changes = Changes {
            sidecars: vec![sidecar.clone()],
            ..Changes::default()
        };
        self.add(&sidecar.unit, &changes, Share::Any)
    }

    fn add(&mut self, name: &str, changes: &Changes, share: Share) -> Result<()> {
        let agreed = self.changes.require_agreement(changes);
        agreed.with_context(|| format!("{name} does not go with {}", self.names.join(", ")))?;
        self.changes.absorb(changes);
        if *changes != Changes::default() && !self.names.iter().any(|known| known == name) {
            self.names.push(name.to_owned());
        }
        if share > self.share {
            (self.share, self.most_demanding) = (share, name.to_owned());
        }
        Ok(())
    }

    /// Fails unless the job holds enough of the node. `ask` queries the controller, and is called
    /// only if the job's environment does not settle the question.
    pub fn require_share(
        &self,
        job: &Job,
        gpus: usize,
        ask: impl FnOnce() -> Result<Listing>,
    ) -> Result<()> {
        // The counters of a GPU show the work of every job that has a part of it.
        let reads_own_gpus = !self.changes.profilers.is_empty() && job.gpus > 0;
        if job.exclusive == Some(true) || (self.share == Share::Any && !reads_own_gpus) {
            return Ok(());
        }
        let has_every_gpu = job.gpus >= gpus;
        let has_enough = match self.share {
            Share::Any => true,
            Share::EveryGpu => has_every_gpu,
            Share::Exclusive => false,
        };
        let mut shares_gpus = false;
        if has_enough || job.exclusive.is_none() {
            let listing = ask().context("cannot tell how much of the node the job holds")?;
            // Prefer the environment: from Slurm 26.05, squeue shows OverSubscribe=NO for a job
            // that shares its node too.
            let is_exclusive = job.exclusive.unwrap_or(listing.is_exclusive);
            if is_exclusive || (has_enough && !listing.shares_gpus) {
                return Ok(());
            }
            shares_gpus = listing.shares_gpus;
        }
        let has = match (shares_gpus, has_every_gpu) {
            (true, _) => "holds only parts of GPUs (shards or MPS)".to_owned(),
            (_, true) => "shares it".to_owned(),
            _ => format!("holds {} of its {}", job.gpus, counted(gpus, "GPU")),
        };
        match self.share {
            Share::Any => bail!("{NVPERF} needs whole GPUs, but this job {has}; ask for --gpus"),
            Share::EveryGpu if shares_gpus => bail!(
                "{} needs every GPU of the node, but this job {has}; ask for --gpus instead",
                self.most_demanding
            ),
            _ => bail!(
                "{} needs the whole node, but this job {has}; add --exclusive",
                self.most_demanding
            ),
        }
    }
}
