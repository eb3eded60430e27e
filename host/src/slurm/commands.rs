//! Slurm's commands, for the cluster as a whole. The callers parse what they print.

use std::collections::BTreeSet;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::conf::{Release, Settings};
use crate::command::{Output, Programs};

#[derive(Clone, Copy)]
pub struct Commands<'a>(pub &'a Programs);

impl Commands<'_> {
    pub fn are_installed(self) -> bool {
        ["scontrol", "sinfo"]
            .iter()
            .all(|name| self.0.find(name).is_some())
    }

    pub fn release(self) -> Option<Release> {
        Release::parse(&self.0.run("sinfo", &["--version"]).ok()?)
    }

    /// The `scontrol ping` command, not yet started, so that the caller can set its environment.
    pub fn ping(self) -> Result<Command> {
        let mut ping = self.0.command("scontrol")?;
        ping.arg("ping");
        Ok(ping)
    }

    /// The running controller's settings.
    pub fn settings(self) -> Result<Settings> {
        Ok(Settings::shown(&self.show(&["config"])?))
    }

    /// `scontrol show`, such as of `job 12` or `aliases HOST`.
    pub fn show(self, what: &[&str]) -> Result<String> {
        self.0.run("scontrol", &[&["show"], what].concat())
    }

    /// A line for each `node`, `partition` or `reservation`, hidden ones included.
    pub fn show_all(self, kind: &str) -> Result<String> {
        self.0
            .run("scontrol", &["--all", "--oneliner", "show", kind])
    }

    /// Every node in full, hidden ones included. `sinfo -N` takes seconds for a few thousand nodes.
    pub fn show_nodes(self) -> Result<String> {
        let programs = self.0.clone().with_plain_times();
        programs.run("scontrol", &["--all", "show", "node"])
    }

    /// Empty without a topology plugin, which some releases call an error.
    pub fn topology(self, name: Option<&str>) -> Result<String> {
        let args = Vec::from_iter(["show", "topology"].into_iter().chain(name));
        Ok(self.0.ask("scontrol", &args)?.stdout)
    }

    /// A line for each node in each of its partitions. `filter` has sinfo's options.
    pub fn nodes(self, format: &str, filter: &[&str]) -> Result<String> {
        // sinfo refuses --all beside a partition, and shows a hidden one that is named.
        let names_partition = filter
            .iter()
            .any(|option| option.starts_with("--partition="));
        let all: &[&str] = if names_partition { &[] } else { &["--all"] };
        let output = self.0.ask(
            "sinfo",
            &[all, &["-h", "-N", "-O", format], filter].concat(),
        )?;
        ensure!(output.succeeded(), "sinfo {}", output.complaint());
        Ok(output.stdout)
    }

    /// A line for each job. `options` are squeue's.
    pub fn jobs(self, options: &[&str]) -> Result<String> {
        self.0.run("squeue", &[&["--all", "-h"], options].concat())
    }

    /// The uids of the users who have a job on the node.
    pub fn job_owners(self, node: &str) -> Result<BTreeSet<u32>> {
        let uids = self.jobs(&["-w", node, "-o", "%U"])?;
        let uids: Result<_, _> = uids.split_whitespace().map(str::parse).collect();
        uids.context("squeue printed something other than uids")
    }

    pub fn notify(self, job_id: u32, text: &str) -> Result<()> {
        self.0
            .run("scontrol", &["notify", &job_id.to_string(), text])
            .map(drop)
    }

    /// `args` are scancel's.
    pub fn cancel(self, args: &[&str]) -> Result<()> {
        self.0.run("scancel", args).map(drop)
    }

    /// Creates a maintenance reservation for root, from now on and with no end. A job in it may
    /// also use nodes outside it.
    pub fn reserve_for_maintenance(self, name: &str, nodes: &str) -> Result<()> {
        let (name, nodes) = (format!("ReservationName={name}"), format!("Nodes={nodes}"));
        let terms = [
            "StartTime=now",
            "Duration=UNLIMITED",
            "Users=root",
            "Flags=MAINT,IGNORE_JOBS,FLEX",
        ];
        self.0
            .run(
                "scontrol",
                &[&["create", "reservation", &name, &nodes], &terms[..]].concat(),
            )
            .map(drop)
    }

    pub fn delete_reservation(self, name: &str) -> Result<()> {
        self.0
            .run("scontrol", &["delete", &format!("ReservationName={name}")])
            .map(drop)
    }

    /// The `srun` command, for the caller to add arguments to and start.
    pub fn srun(self) -> Result<Command> {
        self.0.command("srun")
    }

    /// Runs a short srun, such as `--test-only`, and returns its output even if it fails.
    pub fn try_srun(self, args: &[&str]) -> Result<Output> {
        self.0.ask("srun", args)
    }

    /// `sacctmgr show`, with a bar between the fields.
    pub fn accounting(self, what: &[&str]) -> Result<String> {
        self.0.run(
            "sacctmgr",
            &[&["--noheader", "--parsable2", "show"], what].concat(),
        )
    }
}
