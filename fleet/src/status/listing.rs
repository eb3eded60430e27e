//! The nodes, as `scontrol show node` prints them.

use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use gpuwarden_host::slurm::Commands;
use gpuwarden_host::slurm::conf::gres::{gpu_count, gpu_entries};
use gpuwarden_policy::hostlist::{self, stem_and_number};
use gpuwarden_policy::node_state::NodeState;
use gpuwarden_policy::record::reason::Proof;
use gpuwarden_policy::summary::{Content, Entry, Fields, Summary};
use gpuwarden_policy::text::{field, one_line};

use crate::sweeper::retest::RESERVATIONS;

#[derive(Clone, Debug, PartialEq)]
pub struct Listed {
    pub name: String,
    pub state: NodeState,
    /// When its reason was set.
    pub reason_at: Option<u64>,
    pub booted_at: Option<u64>,
    pub partitions: Vec<String>,
    pub has_gpus: bool,
    /// Since when a reservation of gpuwarden's has held it for a test.
    pub reserved_at: Option<u64>,
    pub fields: Fields,
}

/// One call of scontrol, whatever the number of nodes.
pub fn read(slurm: Commands) -> Result<Vec<Listed>> {
    let shown = slurm
        .show_nodes()
        .context("cannot list the nodes; see `scontrol ping`")?;
    let nodes = parse(&shown);
    ensure!(
        !nodes.is_empty(),
        "Slurm shows you no node; with PrivateData=nodes only operators see them"
    );
    Ok(nodes)
}

/// `reservations` is from `scontrol --oneliner show reservation`.
pub fn mark_reserved(nodes: &mut [Listed], reservations: &str) -> Result<()> {
    let is_ours = |line: &&str| {
        field(line, "ReservationName").is_some_and(|name| name.starts_with(RESERVATIONS))
    };
    for line in reservations.lines().filter(is_ours) {
        let held = BTreeSet::from_iter(hostlist::expand(field(line, "Nodes").unwrap_or_default())?);
        for node in nodes.iter_mut().filter(|node| held.contains(&node.name)) {
            node.reserved_at = field(line, "StartTime").and_then(|time| time.parse().ok());
        }
    }
    Ok(())
}

/// In the order of their names.
pub fn parse(shown: &str) -> Vec<Listed> {
    let mut nodes = Vec::from_iter(shown.split("\n\nNodeName=").filter_map(one));
    nodes.sort_by(|a, b| {
        (stem_and_number(&a.name), &a.name).cmp(&(stem_and_number(&b.name), &b.name))
    });
    nodes.dedup_by(|a, b| a.name == b.name);
    nodes
}

fn one(record: &str) -> Option<Listed> {
    let name = record
        .strip_prefix("NodeName=")
        .unwrap_or(record)
        .split_whitespace()
        .next()?;
    // Each of Slurm's own lines begins with three spaces and a key. A reason's further lines have more.
    let line = |key: &str| {
        let rest = record.lines().find_map(|line| {
            line.strip_prefix("   ")?
                .strip_prefix(key)?
                .strip_prefix('=')
        });
        rest.unwrap_or_default()
    };
    let word = |key: &str| line(key).split(' ').next().unwrap_or_default();
    let stamped = line("Reason")
        .strip_suffix(']')
        .and_then(|text| text.rsplit_once(" ["));
    let reason_at = stamped.and_then(|(_, stamp)| stamp.rsplit_once('@')?.1.parse().ok());
    let reason = stamped
        .filter(|_| reason_at.is_some())
        .map_or(line("Reason"), |(text, _)| text);
    Some(Listed {
        name: one_line(name, 253),
        state: NodeState::new(
            &one_line(Some(word("State")).filter(|it| !it.is_empty())?, 200),
            &one_line(reason, 600),
        ),
        reason_at,
        booted_at: word("BootTime").parse().ok(),
        partitions: word("Partitions")
            .split_terminator(',')
            .map(|it| one_line(it, 100))
            .collect(),
        has_gpus: gpu_count(&gpu_entries(word("Gres"))) > 0,
        reserved_at: None,
        fields: Fields {
            extra: Content::parse(line("Extra")),
            comment: Content::parse(line("Comment")),
        },
    })
}

impl Listed {
    pub fn entry(&self) -> Option<&Entry> {
        self.fields.entry().map(|(_, entry)| entry)
    }

    pub fn summary(&self) -> Option<&Summary> {
        self.entry()?.summary.as_ref()
    }

    /// What the node must pass to return, if gpuwarden has drained it.
    pub fn proof(&self) -> Proof {
        let by_reason = Proof::for_reason(self.state.own_drain().unwrap_or_default());
        self.summary()
            .map_or(by_reason, |summary| summary.proof.max(by_reason))
    }

    /// Nodes without GPUs count only where gpuwarden runs on them.
    pub fn is_in_fleet(&self) -> bool {
        self.has_gpus || self.summary().is_some() || self.state.own_drain().is_some()
    }
}

/// The options that narrow a view of the fleet.
#[derive(Clone, Debug, Default, clap::Args)]
pub struct Choice {
    /// These nodes, such as gpu[001-128]
    #[arg(long, short = 'w', value_name = "HOSTLIST", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub nodes: Option<String>,
    /// The nodes of this partition, or of several with commas between them
    #[arg(long, short, value_name = "NAME")]
    pub partition: Option<String>,
}

impl Choice {
    pub fn is_given(&self) -> bool {
        self.nodes.is_some() || self.partition.is_some()
    }

    /// A name that Slurm does not know is an error, so that a typo cannot look like a healthy node.
    pub fn of<'a>(&self, all: &'a [Listed]) -> Result<Vec<&'a Listed>> {
        let mut chosen = Vec::from_iter(all);
        match &self.nodes {
            Some(list) => {
                let mut names = BTreeSet::from_iter(hostlist::expand(list)?);
                chosen.retain(|node| names.remove(&node.name));
                let unknown = one_line(&hostlist::fold(&names), 300);
                ensure!(names.is_empty(), "Slurm does not list {unknown}");
            }
            None => chosen.retain(|node| node.is_in_fleet()),
        }
        if let Some(list) = &self.partition {
            let wanted = Vec::from_iter(
                list.split(',')
                    .map(str::trim)
                    .filter(|name| !name.is_empty()),
            );
            ensure!(!wanted.is_empty(), "--partition needs a name");
            for name in &wanted {
                let is_known = all
                    .iter()
                    .any(|node| node.partitions.iter().any(|own| own == name));
                ensure!(
                    is_known,
                    "Slurm lists no node in the partition {}; see `sinfo --all`",
                    one_line(name, 100)
                );
            }
            chosen.retain(|node| node.partitions.iter().any(|own| wanted.contains(&&**own)));
        }
        ensure!(
            !chosen.is_empty(),
            "none of those nodes has a GPU in Slurm or has published a summary; name them with --nodes"
        );
        Ok(chosen)
    }
}
