//! The only place that runs Slurm's commands. [`Slurm`] has those that are about one node.

mod commands;
pub mod conf;
mod fields;
mod jobs;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
pub use commands::Commands;
use gpuwarden_policy::job::{self, Listing};
use gpuwarden_policy::node_state::{Cluster, NodeState, SINFO_FORMAT, parse_sinfo};
use gpuwarden_policy::record::RepairCall;
use gpuwarden_policy::units::Span;
use gpuwarden_policy::values::Paths;
pub use jobs::Saved;

use crate::command::Programs;

/// With the controller down, a call gives up by itself after about ten seconds.
const TIMEOUT: Span = Span::secs(25);

#[derive(Clone, Debug)]
pub struct Slurm {
    pub node: String,
    pub programs: Programs,
}

impl Slurm {
    pub fn new(node: &str, paths: &Paths) -> Slurm {
        Slurm {
            node: node.to_owned(),
            programs: Programs::new(paths, TIMEOUT),
        }
    }

    fn sinfo(&self, filter: &[&str]) -> Result<Cluster> {
        Ok(parse_sinfo(
            &Commands(&self.programs).nodes(SINFO_FORMAT, filter)?,
        ))
    }

    pub fn cluster(&self) -> Result<Cluster> {
        self.sinfo(&[])
    }

    /// This node's entry in sinfo. The result is empty if the node is in no partition.
    pub fn this_node(&self) -> Result<Cluster> {
        self.sinfo(&["-n", &self.node])
    }

    pub fn state_if_listed(&self) -> Result<Option<NodeState>> {
        Ok(self.this_node()?.remove(&self.node))
    }

    pub fn state(&self) -> Result<NodeState> {
        let found = self.state_if_listed()?;
        found.with_context(|| format!("Slurm lists no node {} in any partition", self.node))
    }

    /// When the node's reason was set, in seconds since 1970.
    pub fn reason_time(&self) -> Option<u64> {
        let options = ["--all", "-h", "-N", "-n", &self.node, "-o", "%H"];
        let printed = self
            .programs
            .clone()
            .with_plain_times()
            .run("sinfo", &options)
            .ok()?;
        printed.lines().next()?.trim().parse().ok()
    }

    fn squeue(&self, option: &str, format: &str) -> Result<String> {
        Commands(&self.programs).jobs(&["-w", &self.node, option, format])
    }

    /// The jobs on the node, those in their epilog included.
    pub fn jobs(&self) -> Result<BTreeSet<u32>> {
        let ids = self.squeue("-o", "%A")?;
        let ids = ids.split_whitespace().map(str::parse);
        ids.collect::<Result<_, _>>()
            .context("squeue printed something other than job ids")
    }

    /// One of the jobs on the node.
    pub fn listing(&self, job_id: u32) -> Result<Listing> {
        Listing::find(&self.squeue("-O", job::SQUEUE_FORMAT)?, job_id)
            .with_context(|| format!("Slurm lists no job {job_id} on {}", self.node))
    }

    /// This host's name in Slurm, if it has exactly one.
    pub fn own_name(&self) -> Option<String> {
        let names = self.programs.run("scontrol", &["show", "aliases"]).ok()?;
        match names.split_whitespace().collect::<Vec<_>>()[..] {
            [only] => Some(only.to_owned()),
            _ => None,
        }
    }

    /// Only [`crate::record`] drains and undrains, so that the record always knows of it.
    pub(crate) fn drain(&self, reason: &str) -> Result<()> {
        self.update(&["state=drain", &format!("reason={reason}")])
    }

    /// Uses UNDRAIN, because RESUME would also return a down node to service.
    pub(crate) fn undrain(&self) -> Result<()> {
        self.update(&["state=undrain"])
    }

    pub(crate) fn repair(&self, call: &RepairCall) -> Result<()> {
        match call {
            RepairCall::Mark(reason) => self.drain(reason),
            RepairCall::Hold(reason) => self.update(&["state=fail", &format!("reason={reason}")]),
            RepairCall::Reboot => self
                .programs
                .run("scontrol", &["reboot", &self.node])
                .map(drop),
            RepairCall::Resume => self.update(&["state=resume"]),
        }
    }

    fn update(&self, changes: &[&str]) -> Result<()> {
        let node = format!("nodename={}", self.node);
        let args = [&["update", &node], changes].concat();
        self.programs.run("scontrol", &args).map(drop)
    }
}
