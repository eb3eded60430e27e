//! What Slurm has been told about each node.

use std::collections::BTreeMap;

use gpuwarden_policy::text::field;

use super::gres::{gpu_count, gpu_entries};

pub const NODES_FORMAT: &str = "NodeList:|,Gres:|,CPUs:|,Memory:|,PartitionName:|,Features:";

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Node {
    pub gpus: usize,
    pub features: Vec<String>,
    /// Every partition that it is in gives out whole nodes.
    pub exclusive: bool,
    /// Its GPUs' types, its CPUs and its memory.
    build: String,
}

impl Node {
    pub fn has_feature(&self, name: &str) -> bool {
        self.features.iter().any(|feature| feature == name)
    }

    /// Slurm knows of no difference in their hardware.
    pub fn is_like(&self, other: &Node) -> bool {
        self.build == other.build
    }
}

/// From `sinfo -N -O` with [`NODES_FORMAT`], which has a line for each partition of a node, and
/// from `scontrol --oneliner show partition`.
pub fn parse_nodes(output: &str, partitions: &str) -> BTreeMap<String, Node> {
    // Slurm 26.05 has a separate `Exclusive` key for partitions, which sinfo does not show.
    let is_exclusive = |line: &&str| {
        field(line, "OverSubscribe") == Some("EXCLUSIVE")
            || field(line, "Exclusive") == Some("NODE")
    };
    let exclusive = partitions.lines().filter(is_exclusive);
    let exclusive: Vec<&str> = exclusive
        .filter_map(|line| field(line, "PartitionName"))
        .collect();
    let mut nodes = BTreeMap::<String, Node>::new();
    for line in output.lines() {
        let fields: Vec<&str> = line.splitn(6, '|').map(str::trim).collect();
        let [name, gres, cpus, memory, partition, features] = fields[..] else {
            continue;
        };
        let gpus = gpu_entries(gres);
        let features = features.split(',').filter(|f| !["", "(null)"].contains(f));
        let node = nodes.entry(name.to_owned()).or_insert_with(|| Node {
            gpus: gpu_count(&gpus) as usize,
            features: features.map(str::to_owned).collect(),
            exclusive: true,
            build: format!("{} {cpus} {memory}", gpus.join(",")),
        });
        node.exclusive &= exclusive.contains(&partition);
    }
    nodes
}
