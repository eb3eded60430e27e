//! This process's place among the tasks of an srun, and its share of the node's GPUs.

use std::ops::{Range, RangeInclusive};

use anyhow::{Context, Result, ensure};
use gpuwarden_policy::hostlist;
use serde::{Deserialize, Serialize};

use super::pattern::scramble;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    pub id: u32,
    pub count: u32,
    pub nodes: u32,
    /// This task's index among the tasks that see the same GPUs.
    pub local_id: u32,
    pub local_count: u32,
    /// Where task 0 is.
    pub first_node: String,
    /// The same for every task of this step, and for no other's.
    pub key: String,
    /// Use ports that only root can listen on, so that no user can pose as task 0.
    pub has_roots_ports: bool,
}

impl Default for Task {
    fn default() -> Self {
        Task {
            id: 0,
            count: 1,
            nodes: 1,
            local_id: 0,
            local_count: 1,
            first_node: String::new(),
            key: String::new(),
            has_roots_ports: false,
        }
    }
}

/// `8(x2),4` is eight tasks on each of two nodes, and four on a third.
fn tasks_on(list: &str, mut node: u32) -> Option<u32> {
    for group in list.split(',') {
        let (tasks, nodes) = group
            .trim_end_matches(')')
            .split_once("(x")
            .unwrap_or((group, "1"));
        match node.checked_sub(nodes.parse().ok()?) {
            None => return tasks.parse().ok(),
            Some(rest) => node = rest,
        }
    }
    None
}

impl Task {
    /// Reads srun's variables. It goes by the step's task count, because a batch script also has
    /// the job's count but is a single process.
    pub fn of(variable: impl Fn(&str) -> Option<String>) -> Result<Task> {
        let text = |name: &str| variable(name).with_context(|| format!("srun has not set {name}"));
        let number = |name: &str| {
            text(name)?
                .parse::<u32>()
                .with_context(|| format!("{name} is not a number"))
        };
        if variable("SLURM_STEP_NUM_TASKS").is_none_or(|count| count == "1") {
            return Ok(Task::default());
        }
        let (local_id, local_count) = match variable("SLURM_GPUS_PER_TASK") {
            Some(_) => (0, 1),
            None => {
                let count = tasks_on(&text("SLURM_STEP_TASKS_PER_NODE")?, number("SLURM_NODEID")?);
                (
                    number("SLURM_LOCALID")?,
                    count.context("SLURM_STEP_TASKS_PER_NODE leaves this node out")?,
                )
            }
        };
        let key = [
            "SLURM_JOB_ID",
            "SLURM_STEP_ID",
            "SLURM_SRUN_COMM_PORT",
            "GPUWARDEN_BENCH_KEY",
        ];
        Ok(Task {
            id: number("SLURM_PROCID")?,
            count: number("SLURM_STEP_NUM_TASKS")?,
            nodes: number("SLURM_STEP_NUM_NODES")?,
            local_id,
            local_count,
            first_node: hostlist::expand(&text("SLURM_STEP_NODELIST")?)?
                .into_iter()
                .next()
                .unwrap_or_default(),
            key: key.map(|name| variable(name).unwrap_or_default()).join("."),
            has_roots_ports: false,
        })
    }

    /// Both ranges are below the kernel's ephemeral one.
    pub fn port_range(&self) -> RangeInclusive<u16> {
        if self.has_roots_ports {
            700..=999
        } else {
            20_000..=29_999
        }
    }

    /// The ports that task 0 may listen on.
    pub fn ports(&self) -> [u16; 4] {
        let hash = self
            .key
            .bytes()
            .fold(0, |hash, byte| scramble(hash ^ u64::from(byte)));
        let range = self.port_range();
        [0, 1, 2, 3]
            .map(|attempt| range.start() + (scramble(hash ^ attempt) % range.len() as u64) as u16)
    }

    pub fn gpus(&self, visible: u32, asked: Option<u32>) -> Result<Range<u32>> {
        let each = asked.unwrap_or(visible / self.local_count.max(1)).max(1);
        let needed = each * self.local_count;
        ensure!(
            needed <= visible,
            "the node's tasks need {needed} GPUs, and it shows {visible}"
        );
        Ok(self.local_id * each..(self.local_id + 1) * each)
    }
}
