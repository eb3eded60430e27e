//! A cluster's nodes, as Slurm's commands print them.

use std::collections::BTreeMap;

use gpuwarden_host::slurm::conf::gres::{gpu_count, gpu_entries};
use gpuwarden_policy::hostlist;
use gpuwarden_policy::node_state::NodeState;
use gpuwarden_policy::text::field;

use super::placement::Terms;
use super::topology::Position;

/// For `sinfo --Format`. The reason is free text, so it comes last.
pub const SINFO_FORMAT: &str = "NodeList:|,CPUs:|,Gres:|,StateComplete:|,Reason:";

#[derive(Clone, Debug, PartialEq)]
pub struct Node {
    pub name: String,
    pub gpus: u32,
    /// Its CPUs and its kinds of GPU.
    pub build: String,
    pub state: NodeState,
    pub cpus: Option<Cpus>,
    /// How its jobs run, or why none can.
    pub terms: Result<Terms, String>,
    pub position: Position,
}

/// The CPUs that a job can have on a node, without the cores that are reserved for the system.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpus {
    pub all: u32,
    pub cores: u32,
}

/// In the order of their names.
pub fn parse(sinfo: &str) -> Vec<Node> {
    let mut nodes = BTreeMap::new();
    for line in sinfo.lines() {
        let [name, cpus, gres, state, reason] =
            line.splitn(5, '|').map(str::trim).collect::<Vec<_>>()[..]
        else {
            continue;
        };
        let (key, gpus) = ((hostlist::stem_and_number(name), name), gpu_entries(gres));
        // A node has a line for each of its partitions.
        nodes.entry(key).or_insert_with(|| Node {
            name: name.to_owned(),
            gpus: gpu_count(&gpus),
            build: format!("{cpus} CPUs, {}", gpus.join(",")),
            state: NodeState::new(state, reason),
            cpus: None,
            terms: Err("no partition has been chosen for it".to_owned()),
            position: Position::default(),
        });
    }
    nodes.into_values().collect()
}

/// From `scontrol --oneliner show node`.
pub fn cpus(scontrol: &str) -> BTreeMap<String, Cpus> {
    let of_line = |line: &str| {
        let number = |key: &str| field(line, key)?.parse::<u32>().ok();
        let all = number("CPUEfctv").or_else(|| number("CPUTot"))?;
        let cores = all / number("ThreadsPerCore").unwrap_or(1).max(1);
        Some((field(line, "NodeName")?.to_owned(), Cpus { all, cores }))
    };
    scontrol.lines().filter_map(of_line).collect()
}

impl Node {
    /// Why no job of ours can run on this node. With `is_reserved` the job is in a reservation, and
    /// may use a node in maintenance.
    pub fn obstacle(&self, is_reserved: bool) -> Option<String> {
        match self.gpus {
            0 => Some("Slurm knows of no GPU on it".to_owned()),
            _ => (self.terms.clone().err()).or_else(|| self.state.refuses_jobs(is_reserved)),
        }
    }

    pub fn partition(&self) -> Option<&str> {
        Some(&self.terms.as_ref().ok()?.partition)
    }
}
