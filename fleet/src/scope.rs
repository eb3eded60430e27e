//! The nodes that a command is about.

use anyhow::{Context, Result, ensure};
use clap::builder::NonEmptyStringValueParser;
use gpuwarden_host::command::Programs;
use gpuwarden_host::slurm::Commands;
use gpuwarden_policy::hostlist;
use gpuwarden_policy::text::{field, one_line};
use serde::{Deserialize, Serialize};

use crate::scheduling::nodes::{self, Node, SINFO_FORMAT};

/// The options that choose nodes. Where several are given, a node must match all of them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, clap::Args)]
pub struct Scope {
    /// These nodes, such as gpu[001-128]
    #[arg(long, short = 'w', value_name = "HOSTLIST", value_parser = NonEmptyStringValueParser::new())]
    pub nodes: Option<String>,
    /// The nodes of this partition, which the jobs then run in
    #[arg(long, short, value_name = "NAME")]
    pub partition: Option<String>,
    /// The nodes of this reservation, which the jobs then run in
    #[arg(long, value_name = "NAME")]
    pub reservation: Option<String>,
}

impl Scope {
    /// Asks Slurm for the chosen nodes. Those without a GPU are left out, unless they were named.
    /// No job can run on one until a [`Placer`](crate::placer::Placer) has chosen its partition.
    pub fn find(&self, programs: &Programs) -> Result<Vec<Node>> {
        let which = self
            .partition
            .as_ref()
            .map(|name| format!("--partition={name}"));
        let listed = Commands(programs).nodes(SINFO_FORMAT, &Vec::from_iter(which.as_deref()));
        let listed = listed.map_err(|error| {
            anyhow::anyhow!("cannot list the nodes: {error:#}; see `scontrol ping`")
        })?;
        let mut found = nodes::parse(&listed);
        let place = self
            .partition
            .as_ref()
            .map_or("any partition".to_owned(), |name| {
                format!("the partition {name}")
            });
        ensure!(
            !found.is_empty(),
            "Slurm lists no node in {place}; see `sinfo --all`"
        );
        match &self.nodes {
            Some(list) => {
                let mut unknown = keep(&mut found, list)?;
                found.iter().for_each(|node| _ = unknown.remove(&node.name));
                ensure!(
                    unknown.is_empty(),
                    "Slurm does not list {} in {place}",
                    one_line(&hostlist::fold(unknown), 300)
                );
            }
            None => found.retain(|node| node.gpus > 0),
        }
        if let Some(name) = &self.reservation {
            let reserved = reserved_nodes(programs, name)?.with_context(|| {
                format!("there is no reservation {name}; see `scontrol show reservation`")
            })?;
            keep(&mut found, &reserved)?;
        }
        ensure!(
            !found.is_empty(),
            "none of those nodes has a GPU that Slurm knows of; see their Gres in slurm.conf"
        );
        Ok(found)
    }
}

/// A reservation's nodes as a hostlist. `None` if there is no such reservation.
pub fn reserved_nodes(programs: &Programs, name: &str) -> Result<Option<String>> {
    let all = Commands(programs).show_all("reservation")?;
    let is_it = |line: &&str| field(line, "ReservationName") == Some(name);
    let line = all.lines().find(is_it);
    Ok(line.map(|line| field(line, "Nodes").unwrap_or_default().to_owned()))
}

/// Keeps only the nodes in the hostlist, and returns all the names in it.
fn keep(nodes: &mut Vec<Node>, list: &str) -> Result<std::collections::BTreeSet<String>> {
    let names = std::collections::BTreeSet::from_iter(hostlist::expand(list)?);
    nodes.retain(|node| names.contains(&node.name));
    Ok(names)
}
