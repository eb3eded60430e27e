//! Where Slurm's topology plugin puts each node.

use std::collections::BTreeMap;

use anyhow::Result;
use gpuwarden_policy::hostlist;
use gpuwarden_policy::text::field;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Position {
    /// Its leaf switch, or its base block.
    pub switch: Option<String>,
    /// Its base block, or the top switch of its tree. Slurm does not run a two-node job on nodes of
    /// two different islands.
    pub island: Option<String>,
}

/// From `scontrol show topology`.
pub fn parse(topology: &str) -> Result<BTreeMap<String, Position>> {
    let mut units = Vec::new();
    for line in topology.lines() {
        let switch = || {
            Some((
                field(line, "SwitchName")?,
                field(line, "Level")?.parse().ok()?,
            ))
        };
        let unit = (field(line, "BlockName").map(|name| (name, 0u16))).or_else(switch);
        if let (Some((name, level)), Some(nodes)) = (unit, field(line, "Nodes")) {
            units.push((name, level, hostlist::expand(nodes)?));
        }
    }
    let mut positions = BTreeMap::<String, Position>::new();
    for (name, _, nodes) in units.iter().filter(|(_, level, _)| *level == 0) {
        for node in nodes {
            let position = positions.entry(node.clone()).or_default();
            position.switch.get_or_insert_with(|| name.to_string());
        }
    }
    // A node may be under several top switches, and the one with the most nodes serves it best.
    units.sort_by_key(|(_, level, nodes)| std::cmp::Reverse((nodes.len(), *level)));
    for (name, _, nodes) in units {
        for node in nodes {
            let position = positions.entry(node).or_default();
            position.island.get_or_insert_with(|| name.to_owned());
        }
    }
    Ok(positions)
}
