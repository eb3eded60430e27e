//! Who takes part in a sweep, and what earlier ones say about them.

use std::collections::{BTreeMap, BTreeSet};

use gpuwarden_bench::finding;
use gpuwarden_bench::workload::median;
use gpuwarden_policy::finding::{Finding, Measured, Verdict};
use gpuwarden_policy::hostlist;
use gpuwarden_policy::text::one_line;
use gpuwarden_policy::units::Span;
use serde::{Deserialize, Serialize};

use super::Sweep;
use crate::scheduling::nodes::Node;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Participant {
    pub name: String,
    /// Its partition, CPUs and GPUs, as Slurm lists them. Only nodes of one build are paired.
    pub build: String,
    pub switch: Option<String>,
    /// Slurm runs no pair of nodes from two islands: see [`crate::scheduling::topology::Position`].
    #[serde(default)]
    pub island: Option<String>,
    pub is_idle: bool,
    /// Why no job can run on it.
    pub obstacle: Option<String>,
    /// Its usual bandwidth in earlier sweeps.
    pub usual: Option<Measured>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Selection {
    #[serde(rename = "entrants")]
    pub participants: Vec<Participant>,
    /// After the pairs, test groups of this many nodes.
    pub group: Option<usize>,
    /// Most of the nodes are expected to fail.
    pub is_retest: bool,
}

impl Selection {
    /// For each build whose nodes are in several islands, the finding that says so.
    pub fn islands(&self) -> Vec<Finding> {
        let mut builds = BTreeMap::<&str, BTreeSet<&str>>::new();
        for node in self
            .participants
            .iter()
            .filter(|node| node.obstacle.is_none())
        {
            let island = node.island.as_deref().unwrap_or("(none)");
            builds.entry(&node.build).or_default().insert(island);
        }
        let apart = builds.into_values().filter(|islands| islands.len() > 1);
        let of_build = |islands: BTreeSet<&str>| {
            let message =
                "are not tested against each other, as Slurm's topology allows no pair across them";
            finding(Verdict::Skip, "links-not-tested", message)
                .about(one_line(&hostlist::fold(islands), 200))
                .advise("`gpuwarden stragglers` on whole blocks crosses the links between them.")
        };
        apart.map(of_build).collect()
    }
}

impl Participant {
    pub fn new(node: &Node, is_reserved: bool, past: &Past) -> Participant {
        Participant {
            name: node.name.clone(),
            build: match node.partition() {
                Some(partition) => format!("{partition} ({})", node.build),
                None => node.build.clone(),
            },
            switch: node.position.switch.clone(),
            island: node.position.island.clone(),
            is_idle: node.state.is_free(),
            obstacle: node.obstacle(is_reserved),
            usual: past.usual(&node.name),
        }
    }
}

/// The nodes that `is_wanted` picks, and under each of their switches two or three others. Those
/// make the count even, and give a suspect good partners.
pub fn with_partners(
    all: Vec<Participant>,
    is_wanted: impl Fn(&Participant) -> bool,
) -> Vec<Participant> {
    let mut places = BTreeMap::<_, (Vec<usize>, Vec<usize>)>::new();
    for (at, node) in all.iter().enumerate() {
        let (wanted, others) = places.entry((&node.build, &node.switch)).or_default();
        if is_wanted(node) {
            wanted.push(at);
        } else if node.obstacle.is_none() {
            others.push(at);
        }
    }
    let mut chosen = Vec::new();
    for (wanted, mut others) in places.into_values() {
        let count = wanted
            .iter()
            .filter(|at| all[**at].obstacle.is_none())
            .count();
        others.sort_by_key(|at| !all[*at].is_idle);
        others.truncate(if count > 0 { 2 + count % 2 } else { 0 });
        chosen.extend([wanted, others].concat());
    }
    chosen.sort();
    chosen.into_iter().map(|at| all[at].clone()).collect()
}

#[derive(Default)]
struct Record {
    /// When it was last tested, with what verdict, and when its own checks then expired.
    last: Option<(u64, Verdict, Option<u64>)>,
    /// The code of its newest failure.
    failure: Option<String>,
    /// The newest first.
    passes: Vec<Measured>,
}

/// Earlier sweeps, by node.
#[derive(Default)]
pub struct Past(BTreeMap<String, Record>);

impl Past {
    const PASSES_KEPT: usize = 5;
    /// A node that failed is due again this soon: it may have been repaired, or may still need a drain.
    const RETRY: Span = Span::secs(12 * 3600);

    /// Add the newest sweep first.
    pub fn add(&mut self, sweep: &Sweep) {
        for found in sweep
            .findings
            .iter()
            .filter(|found| found.verdict == Verdict::Fail)
        {
            if let Some(node) = &found.node {
                self.0
                    .entry(node.clone())
                    .or_default()
                    .failure
                    .get_or_insert(found.code.clone());
            }
        }
        for member in sweep
            .members
            .iter()
            .filter(|member| member.verdict != Verdict::Skip)
        {
            let record = self.0.entry(member.name.clone()).or_default();
            record
                .last
                .get_or_insert((sweep.started_at, member.verdict, member.checks_expire_at));
            // A slow result must not become the usual one.
            let passed = member.measured.filter(|_| member.verdict == Verdict::Pass);
            record
                .passes
                .extend(passed.filter(|_| record.passes.len() < Past::PASSES_KEPT));
        }
    }

    pub fn last_failure(&self, node: &str) -> Option<&str> {
        self.0.get(node)?.failure.as_deref()
    }

    fn usual(&self, node: &str) -> Option<Measured> {
        let passes = &self.0.get(node)?.passes;
        let latest = *passes.first()?;
        let alike = passes
            .iter()
            .filter(|pass| pass.size_bytes == latest.size_bytes);
        Some(Measured {
            busbw: median(alike.map(|pass| pass.busbw))?,
            ..latest
        })
    }

    pub fn is_due(&self, node: &str, validity: Span, now: u64) -> bool {
        let Some((time, verdict, checks_expire_at)) =
            self.0.get(node).and_then(|record| record.last)
        else {
            return true;
        };
        let lifetime = if verdict > Verdict::Warn {
            validity.min(Past::RETRY)
        } else {
            validity
        };
        now.checked_sub(time)
            .is_none_or(|age| age >= lifetime.0.as_secs())
            || checks_expire_at.is_some_and(|end| end <= now)
    }
}
