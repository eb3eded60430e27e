//! The fleet's status, from the summaries that its nodes have published in Slurm. It asks no node.

pub mod drift;
mod lines;
pub mod listing;
mod node;
mod state;

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use drift::Drift;
use gpuwarden_host::slurm::Commands;
use gpuwarden_host::slurm::conf::Settings;
use gpuwarden_policy::config::NodeField;
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::summary::{LONGEST_DELAY, Problem};
use gpuwarden_policy::text::counted;
pub use lines::Line;
pub use listing::{Choice, Listed};
pub use node::NodeStatus;
pub use state::State;

/// The fault of a node that differs from the others of its kind.
pub const DRIFT: &str = "status:drift";

/// What a summary's age is judged by.
#[derive(Clone, Copy, Debug)]
pub struct Clock {
    pub now: u64,
    /// Slurm's `HealthCheckInterval`. It is 0 if slurmd runs no health check.
    pub check_interval: u64,
    /// The field that this host's config names.
    pub field: NodeField,
}

impl Clock {
    pub fn new(settings: &Settings, field: NodeField) -> Clock {
        Clock {
            now: gpuwarden_host::node::now(),
            check_interval: settings.seconds("HealthCheckInterval").unwrap_or(0),
            field,
        }
    }

    /// Whether a summary is overdue, by its own time or since the node booted. One health check may be lost.
    pub fn is_silent(&self, node: &Listed) -> bool {
        let grace = 2 * self.check_interval + 2 * LONGEST_DELAY.as_secs() + 120;
        node.summary().is_some_and(|summary| {
            let due = node
                .booted_at
                .filter(|at| *at > summary.at)
                .unwrap_or(u64::MAX);
            self.now > due.min(summary.next).saturating_add(grace)
        })
    }
}

/// What Slurm knows of the cluster: three calls of scontrol, whatever its size.
pub struct Cluster {
    pub nodes: Vec<Listed>,
    pub settings: Settings,
    pub clock: Clock,
}

impl Cluster {
    pub fn read(slurm: Commands, field: NodeField) -> Result<Cluster> {
        let (mut nodes, settings) = (listing::read(slurm)?, slurm.settings()?);
        let programs = slurm.0.clone().with_plain_times();
        listing::mark_reserved(&mut nodes, &Commands(&programs).show_all("reservation")?)?;
        Ok(Cluster {
            clock: Clock::new(&settings, field),
            nodes,
            settings,
        })
    }
}

pub struct Status<'a> {
    pub nodes: Vec<NodeStatus<'a>>,
    /// Those in which a chosen node differs. The groups have all nodes of the kind.
    pub drift: Vec<Drift>,
    pub now: u64,
}

impl<'a> Status<'a> {
    /// The chosen nodes are compared with all the others.
    pub fn of(all: &[Listed], chosen: &[&'a Listed], clock: Clock) -> Status<'a> {
        let heard = all.iter().filter(|node| !clock.is_silent(node));
        let mut drift = drift::find(heard.filter_map(|node| Some((&*node.name, node.summary()?))));
        let names = BTreeSet::from_iter(chosen.iter().map(|node| &node.name));
        drift.retain(|it| {
            it.groups[1..]
                .iter()
                .flat_map(|it| &it.nodes)
                .any(|node| names.contains(node))
        });
        let mut differences = BTreeMap::<&str, Vec<String>>::new();
        for group in drift.iter().flat_map(|it| &it.groups[1..]) {
            let parts = group.parts();
            group
                .nodes
                .iter()
                .for_each(|node| differences.entry(node).or_default().push(parts.clone()));
        }
        let of_node = |listed: &&'a Listed| {
            let mut status = NodeStatus::of(listed, clock);
            if let Some(parts) = differences.get(&*listed.name) {
                status.add_drift(&parts.join(", "), clock.now);
            }
            status
        };
        Status {
            nodes: chosen.iter().map(of_node).collect(),
            drift: drift.clone(),
            now: clock.now,
        }
    }

    pub fn verdict(&self) -> Verdict {
        self.nodes
            .iter()
            .map(|node| node.verdict)
            .max()
            .unwrap_or(Verdict::Skip)
    }

    pub fn counts(&self) -> BTreeMap<State, usize> {
        let mut counts = BTreeMap::new();
        self.nodes
            .iter()
            .for_each(|node| *counts.entry(node.state).or_default() += 1);
        counts
    }

    /// "16 nodes: 12 healthy, 3 need a person, 1 silent".
    pub fn headline(&self) -> String {
        let mut counts = Vec::from_iter(self.counts());
        counts.sort_by_key(|(state, _)| *state != State::Healthy);
        let counts = Vec::from_iter(counts.iter().map(|(state, count)| state.counted(*count)));
        format!(
            "{}: {}",
            counted(self.nodes.len(), "node"),
            counts.join(", ")
        )
    }
}

impl NodeStatus<'_> {
    /// Drift is a warning, and never more.
    fn add_drift(&mut self, parts: &str, now: u64) {
        self.verdict = self.verdict.max(Verdict::Warn);
        if self.state == State::Healthy {
            self.state = State::Warning;
        }
        self.problems.push(Problem {
            fault: DRIFT.to_owned(),
            verdict: Verdict::Warn,
            subject: String::new(),
            text: format!("differs from most nodes of its kind: {parts}"),
            advice: String::new(),
            since: now,
        });
    }
}
