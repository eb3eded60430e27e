//! Leases: which job has changed which node settings, and how to restore them.

mod changes;
pub mod constraints;
mod holders;
pub mod nvperf;
mod original;
mod request;

use std::collections::BTreeSet;

use anyhow::{Result, anyhow, bail};
pub use changes::{Changes, CommandPair, Sidecar};
pub use holders::{Origin, remaining_holders};
pub use original::{Capability, DeviceFile, Driver, Original, Role, Unit, UnitState};
pub use request::{Counters, Request, Share};
use serde::{Deserialize, Serialize};

use crate::job::{Job, JobRun};
use crate::units::Span;
use crate::values::{Paths, UnitName};

pub const CHECK: &str = "leases";

/// The undo record. It holds all that a restore needs, because the config may change or break while
/// a job runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ledger {
    /// The node's name in Slurm. It is stored because slurmd gives it only to the hooks.
    pub node: String,
    /// Every lease whose changes may be in effect, including those of jobs that have ended.
    pub leases: Vec<Lease>,
    /// Units that did not start again after a lease. The health check goes on trying.
    pub still_down: Vec<UnitName>,
    pub original: Original,
    pub timeout: Span,
    pub busy_timeout: Span,
    pub paths: Paths,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Lease {
    pub job: JobRun,
    pub user: String,
    /// Seconds since 1970.
    pub since: u64,
    /// The constraints and sidecars that it is for.
    pub names: Vec<String>,
    pub share: Share,
    pub changes: Changes,
}

impl Ledger {
    pub const FORMAT: u32 = 1;

    /// Forgets the leases that have been undone, and the values that only they had changed.
    pub fn keep(&mut self, current: Vec<Lease>, still_down: Vec<UnitName>) {
        let mut changed = Changes::of(&current);
        changed.stop_units.extend(still_down.clone());
        self.original.keep_for(&changed);
        (self.leases, self.still_down) = (current, still_down);
    }
}

impl Lease {
    /// "job 12 of alice (nvperf, perf)".
    pub fn title(&self) -> String {
        format!(
            "job {} of {} ({})",
            self.job.id,
            self.user,
            self.names.join(", ")
        )
    }

    /// Whether `job` would see settings that it did not ask for.
    fn excludes(&self, job: &Job) -> bool {
        match self.share {
            Share::Any => false,
            Share::EveryGpu => job.gpus > 0,
            Share::Exclusive => true,
        }
    }

    /// Whether this lease's job has ended, as judged by the prolog of an arriving job. `on_node`
    /// holds the jobs that the controller lists on the node, or `None` if it could not be asked.
    pub fn is_stale_for(&self, arriving: &Job, on_node: Option<&BTreeSet<u32>>) -> bool {
        match on_node {
            _ if self.job.id == arriving.run.id => true,
            Some(jobs) => !jobs.contains(&self.job.id),
            // Slurm would not start a job on resources that this lease's job still held.
            None => self.excludes(arriving),
        }
    }

    /// Requires that `job`, with its `changes`, can run beside this lease's.
    pub fn admit(&self, job: &Job, changes: &Changes) -> Result<()> {
        let (id, names) = (self.job.id, self.names.join(", "));
        if self.excludes(job) {
            bail!("job {id} still has the node set up for {names}; submit again");
        }
        let agreed = self.changes.require_agreement(changes);
        agreed.map_err(|why| anyhow!("it clashes with job {id} ({names}): {why}; add --exclusive"))
    }
}
