//! Compute processes that no job accounts for.
//!
//! A user chooses a process's name, arguments and environment, and the names of cgroups under
//! /user.slice, so none of those decides anything.

use std::collections::{BTreeMap, BTreeSet};

use gpuwarden_policy::finding::{Advice, Finding, Remedy};
use gpuwarden_policy::job::job_cgroup;
use gpuwarden_policy::text::one_line;

use super::{Gpu, error, fail, warn};

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    pub parent: u32,
    /// The real uid, which a setuid program does not change.
    pub uid: u32,
    pub name: String,
    /// The file name of its executable. It is read only for root's processes.
    pub program: String,
    /// Its path in each cgroup hierarchy.
    pub cgroups: Vec<String>,
    /// For a slurmstepd, the job id in its process title.
    pub job: Option<String>,
}

/// Processes by pid.
pub type Table = BTreeMap<u32, Process>;

pub const STEP_DAEMON: &str = "slurmstepd";
/// Root's programs that start work for others: hooks, and the MPS server that outlives its clients.
const LAUNCHERS: [&str; 2] = ["slurmd", "nvidia-cuda-mps-control"];
/// The cgroups in which only root can start a process.
const MANAGED: [&str; 4] = ["/system.slice/", "/machine.slice/", "/docker/", "/kubepods"];

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suspect {
    pub pid: u32,
    name: String,
    owner: u32,
    gpu: String,
}

impl Process {
    /// Debian adds a suffix to the names of Slurm's daemons: slurmstepd-wlm.
    pub fn is_roots(&self, program: &str) -> bool {
        let suffix = self.program.strip_prefix(program);
        self.uid == 0 && suffix.is_some_and(|rest| rest.is_empty() || rest.starts_with('-'))
    }

    fn is_step(&self) -> bool {
        self.is_roots(STEP_DAEMON) && self.job.is_some()
    }

    fn job_cgroups(&self) -> impl Iterator<Item = &str> {
        self.cgroups.iter().filter_map(|path| job_cgroup(path))
    }

    fn is_service(&self) -> bool {
        // Processes that a job leaves behind stay in the unit of Slurm's daemons, and are no service.
        let is_slurms = |path: &str| path.contains("slurmd") || path.contains(STEP_DAEMON);
        let is_managed = |path: &String| MANAGED.iter().any(|top| path.starts_with(top));
        self.job_cgroups().next().is_none()
            && self
                .cgroups
                .iter()
                .any(|path| is_managed(path) && !is_slurms(path))
    }

    /// In a user's container a process has another uid, but it stays in the user's slice.
    fn owner(&self) -> u32 {
        let of_slice = |path: &String| {
            let (uid, _) = path
                .strip_prefix("/user.slice/user-")?
                .split_once(".slice")?;
            uid.parse().ok()
        };
        let of_slice = self.cgroups.iter().find_map(of_slice);
        of_slice.filter(|_| self.uid != 0).unwrap_or(self.uid)
    }
}

fn lineage<'a>(process: &'a Process, table: &'a Table) -> impl Iterator<Item = &'a Process> {
    // A table that was read while pids were reused can have a loop.
    std::iter::successors(Some(process), |child| table.get(&child.parent)).take(table.len())
}

/// The compute processes that no job or service in `table` accounts for. Adding processes to the
/// table can only shorten the list.
pub fn suspects(gpus: &[Gpu], table: &Table) -> Vec<Suspect> {
    let steps: Vec<&Process> = table.values().filter(|process| process.is_step()).collect();
    let is_live = |cgroup: &str| {
        steps.iter().any(|step| {
            let named = step
                .job
                .as_ref()
                .is_some_and(|id| cgroup.ends_with(&format!("/job_{id}")));
            named || step.job_cgroups().any(|own| own == cgroup)
        })
    };
    let is_in_job = |process: &Process| {
        lineage(process, table).any(Process::is_step) || process.job_cgroups().any(is_live)
    };
    // A job can start a daemon, or reach its node by ssh, where Slurm does not track it.
    let at_work: BTreeSet<u32> = table
        .values()
        .filter(|p| is_in_job(p))
        .map(|p| p.uid)
        .collect();
    let is_launcher = |process: &Process| LAUNCHERS.iter().any(|name| process.is_roots(name));
    let mut found = BTreeMap::new();
    for gpu in gpus {
        for pid in gpu.compute_pids.iter().flatten() {
            if let Some(process) = table.get(pid)
                && !at_work.contains(&process.uid)
                && !at_work.contains(&process.owner())
                && !process.is_service()
                && !lineage(process, table).any(is_launcher)
            {
                found.entry(*pid).or_insert(Suspect {
                    pid: *pid,
                    name: one_line(&process.name, 16),
                    owner: process.owner(),
                    gpu: gpu.title(),
                });
            }
        }
    }
    found.into_values().collect()
}

/// `job_owners` holds the uids whose jobs the controller has on the node, or why it did not say.
pub fn judge(suspects: &[Suspect], job_owners: &Result<BTreeSet<u32>, String>) -> Vec<Finding> {
    const END_IT: Advice = Advice::software(
        Remedy::None,
        "End the process. If jobs leave such processes, use proctrack/cgroup and \
                          pam_slurm_adopt.",
    );
    let mut findings: Vec<Finding> = Vec::new();
    for Suspect {
        pid,
        name,
        owner,
        gpu,
    } in suspects
    {
        // A user chooses the name, so it comes last, where it cannot imitate a part of the message.
        let held = format!("is held outside any job by pid {pid} of uid {owner}: {name:?}");
        let finding = match job_owners {
            Ok(owners) if owners.contains(owner) || *owner == 0 && !owners.is_empty() => continue,
            Ok(_) if *owner == 0 => warn(
                "root-process",
                held,
                Advice::software(Remedy::None, "End it, or run it as a service."),
            ),
            Ok(_) => fail("leftover-process", held, END_IT),
            Err(why) => error(
                "unconfirmed-process",
                format!("is held by pid {pid}, and Slurm did not say whether a job owns it: {why}"),
                "See whether slurmctld answers.",
            ),
        };
        if !findings
            .iter()
            .any(|f| f.subject == *gpu && f.code == finding.code)
        {
            findings.push(finding.about(gpu));
        }
    }
    findings
}
