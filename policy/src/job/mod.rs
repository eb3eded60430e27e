//! The job that a prolog or epilog runs for.

pub mod comment;
mod details;

use std::collections::BTreeSet;

use anyhow::{Context, Result};
pub use details::{DETAILS_FORMAT, Details, OWN_JOBS, Shown};
use serde::{Deserialize, Serialize};

use crate::constraint::{names, requests};
use crate::hostlist;

/// One run of a job. A requeued job keeps its id.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct JobRun {
    pub id: u32,
    pub restarts: u32,
}

/// A job, read only from variables that slurmd sets itself. `SPANK_*` variables are not trusted,
/// because the job's owner controls them.
#[derive(Clone, Debug)]
pub struct Job {
    pub run: JobRun,
    pub user: String,
    pub uid: Option<u32>,
    pub gid: Option<u32>,
    /// How many of this node's GPUs the job holds, in whole or in part: see [`Listing`].
    pub gpus: usize,
    /// Slurm's numbers for them.
    pub gpu_numbers: BTreeSet<u32>,
    /// In an epilog: its script or one of its steps has failed. A job that was cancelled or ran
    /// out of time looks like one that succeeded.
    pub has_failed: bool,
    pub partition: String,
    /// The job has several nodes, or is heterogeneous and so may have components on other nodes.
    pub spans_nodes: bool,
    /// The id of the heterogeneous job that it is a component of.
    pub het_job: Option<u32>,
    /// Whether it has the node to itself. Slurm 22.05 does not say.
    pub exclusive: Option<bool>,
    constraints: String,
}

impl Job {
    pub fn from_env(env: impl Fn(&str) -> Option<String>) -> Result<Job> {
        let number = |name: &str| env(name)?.parse::<u32>().ok();
        let id = number("SLURM_JOB_ID")
            .context("SLURM_JOB_ID is not set; this program is for slurmd to run")?;
        // From Slurm 26.05, OVERSUBSCRIBE=NO no longer means exclusive.
        let exclusive = match env("SLURM_JOB_EXCLUSIVE") {
            Some(value) => Some(value == "NODE"),
            None => env("SLURM_JOB_OVERSUBSCRIBE").map(|value| value == "NO"),
        };
        let gpus = env("SLURM_JOB_GPUS").unwrap_or_default();
        let het_job = number("SLURM_HET_JOB_ID").filter(|id| *id > 0);
        Ok(Job {
            run: JobRun {
                id,
                restarts: number("SLURM_JOB_RESTART_COUNT").unwrap_or(0),
            },
            user: env("SLURM_JOB_USER").unwrap_or_default(),
            uid: number("SLURM_JOB_UID"),
            gid: number("SLURM_JOB_GID"),
            gpus: gpus.split(',').filter(|index| !index.is_empty()).count(),
            gpu_numbers: gpus.split(',').flat_map(str::parse).collect(),
            has_failed: ["SLURM_JOB_EXIT_CODE", "SLURM_JOB_DERIVED_EC"]
                .iter()
                .any(|name| number(name) > Some(0)),
            constraints: env("SLURM_JOB_CONSTRAINTS").unwrap_or_default(),
            exclusive,
            partition: env("SLURM_JOB_PARTITION").unwrap_or_default(),
            spans_nodes: number("SLURM_JOB_NUM_NODES") > Some(1) || het_job.is_some(),
            het_job,
        })
    }

    pub fn requests(&self, feature: &str) -> Result<bool> {
        requests(&self.constraints, feature).context("cannot read the job's --constraint")
    }

    /// The features that the job requires. If its constraint cannot be parsed, all that it names.
    pub fn features(&self) -> impl Iterator<Item = &str> {
        names(&self.constraints).filter(|name| self.requests(name).unwrap_or(true))
    }
}

/// A glob pattern for a batch job's output file, from the prolog's variables. `None` on all but the
/// job's first node, and for a name that only the controller could fill in, such as an array's.
pub fn output_pattern(job: &Job, env: impl Fn(&str) -> Option<String>) -> Option<String> {
    let nodes = env("SLURM_JOB_NODELIST").or_else(|| env("SLURM_NODELIST"))?;
    let node = env("SLURMD_NODENAME")?;
    (hostlist::expand(&nodes).ok()?.first() == Some(&node)).then_some(())?;
    let literal = |text: &str| -> String {
        let escape = |c: char| {
            if "*?[]".contains(c) {
                format!("[{c}]")
            } else {
                c.into()
            }
        };
        text.chars().map(escape).collect()
    };
    let given = env("SLURM_JOB_STDOUT").unwrap_or("slurm-%j.out".into());
    let mut pattern = literal(&given);
    if !given.starts_with('/') {
        pattern = format!("{}/{pattern}", literal(&env("SLURM_JOB_WORK_DIR")?));
    }
    // With the job's id in the name, no other job's file can match.
    if pattern.contains("%j") {
        pattern = pattern
            .replace("%x", "*")
            .replace("%j", &job.run.id.to_string());
    }
    Some(pattern.replace("%u", &literal(&job.user))).filter(|pattern| !pattern.contains('%'))
}

/// For `squeue --Format`. Splitting at `|` is safe: no field is free text, and Slurm has validated
/// the GRES requests.
pub const SQUEUE_FORMAT: &str = "JobID:|,ArrayJobID:|,ArrayTaskID:|,OverSubscribe:|,\
    tres-per-job:|,tres-per-node:|,tres-per-socket:|,tres-per-task:";

/// What the controller knows of a job, and slurmd does not tell its prolog.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listing {
    /// How to name this job alone to scancel and scontrol, such as `12_3` for a task of an array.
    /// The last task to start keeps the array's id, and that id by itself means every task.
    pub name: String,
    pub is_exclusive: bool,
    /// It has shards or MPS, which are parts of GPUs. `SLURM_JOB_GPUS` lists those GPUs too.
    pub shares_gpus: bool,
}

impl Listing {
    /// From squeue's output with [`SQUEUE_FORMAT`].
    pub fn find(squeue: &str, job_id: u32) -> Option<Listing> {
        squeue.lines().find_map(|line| {
            let fields = Vec::from_iter(line.split('|').map(str::trim));
            let [id, array, task, oversubscribe, ref requests @ ..] = fields[..] else {
                return None;
            };
            (id.parse() == Ok(job_id)).then(|| Listing {
                name: match (array.parse::<u32>(), task.parse::<u32>()) {
                    (Ok(array), Ok(task)) => format!("{array}_{task}"),
                    _ => job_id.to_string(),
                },
                is_exclusive: oversubscribe == "NO",
                shares_gpus: requests
                    .iter()
                    .flat_map(|list| list.split(','))
                    .any(is_part_of_gpu),
            })
        })
    }
}

/// Whether a GRES request is for shards or MPS. Depending on Slurm's release, it reads
/// `gres:shard:2`, `gres/shard:2` or `gres/shard=2`.
pub(crate) fn is_part_of_gpu(request: &str) -> bool {
    let name = request.split([':', '/', '=']).find(|word| *word != "gres");
    matches!(name, Some("shard" | "mps"))
}

/// The job's cgroup that a process's cgroup lies in: whatever comes before `/step_`, since Slurm names
/// it in several ways. Users can name the cgroups under /user.slice, so those never count.
pub fn job_cgroup(path: &str) -> Option<&str> {
    let (job, _) = path.split_once("/step_")?;
    (!path.starts_with("/user.slice")).then_some(job)
}
