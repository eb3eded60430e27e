//! What the trials so far say about each node and switch.
//!
//! A pair is as slow as its slower node, so one good trial clears both, and a bad one neither. A
//! bad trial counts against a node only if three things hold: its partner has done better
//! elsewhere; the two share a switch, or both their switches have done better; and the control pair
//! of that round did not fail too.

mod collect;

use std::collections::{BTreeMap, BTreeSet};

use gpuwarden_policy::finding::Finding;

use super::grade::{Grade, Graded};
use super::{Purpose, Selection};

/// How many times a node or a switch must fail beside a good one.
pub(super) const CONFIRMATIONS: usize = 2;

pub(super) type Switch<'a> = Option<&'a str>;

pub(super) struct NodeEvidence<'a> {
    pub machine: Option<&'a str>,
    /// Only nodes of one kind are paired.
    pub kind: usize,
    /// The indices of its pairs in `Evidence::trials`.
    trials: Vec<usize>,
    pub best: Option<Grade>,
    /// A failure of its own single-node checks.
    pub own_failure: Option<&'a Finding>,
}

pub struct Evidence<'a> {
    pub(super) selection: &'a Selection,
    pub(super) trials: Vec<Graded<'a>>,
    pub(super) nodes: Vec<NodeEvidence<'a>>,
    /// The nodes of each kind.
    pub(super) kinds: Vec<Vec<usize>>,
    /// By kind and switch, the indices of the pairs between that switch and others.
    crossings: BTreeMap<(usize, Switch<'a>), Vec<usize>>,
    /// By kind and round, the grade of the control pair.
    controls: BTreeMap<(usize, u32), Grade>,
}

impl<'a> Evidence<'a> {
    pub(super) fn name(&self, node: usize) -> &'a str {
        &self.selection.participants[node].name
    }

    pub(super) fn switch(&self, node: usize) -> Switch<'a> {
        self.selection.participants[node].switch.as_deref()
    }

    fn crosses(&self, nodes: &[usize]) -> bool {
        nodes
            .iter()
            .any(|node| self.switch(*node) != self.switch(nodes[0]))
    }

    pub(super) fn by_switch(
        &self,
        nodes: impl IntoIterator<Item = usize>,
    ) -> BTreeMap<Switch<'a>, Vec<usize>> {
        let mut switches = BTreeMap::<_, Vec<usize>>::new();
        nodes
            .into_iter()
            .for_each(|node| switches.entry(self.switch(node)).or_default().push(node));
        switches
    }

    pub(super) fn pairs_of(&self, node: usize) -> impl Iterator<Item = &Graded<'a>> + Clone {
        self.nodes[node].trials.iter().map(|at| &self.trials[*at])
    }

    /// The pairs in which the node was the suspect, and which gave a result.
    pub(super) fn retests_of(&self, node: usize) -> impl Iterator<Item = &Graded<'a>> {
        let is_retest = move |pair: &&Graded| {
            pair.trial.purpose == Purpose::Suspect && pair.nodes[0] == node && pair.grade.is_some()
        };
        self.pairs_of(node).filter(is_retest)
    }

    /// The node's best grade so far. An untested node counts as bad.
    pub(super) fn level(&self, node: usize) -> Grade {
        self.nodes[node].best.unwrap_or(Grade::Bad)
    }

    /// The pairs between this node's switch and others.
    pub(super) fn crossings_at(&self, node: usize) -> impl Iterator<Item = &Graded<'a>> {
        let places = self
            .crossings
            .get(&(self.nodes[node].kind, self.switch(node)));
        places.into_iter().flatten().map(|at| &self.trials[*at])
    }

    /// The best grade of any pair between this node's switch and another.
    pub(super) fn uplink_level(&self, node: usize) -> Grade {
        self.crossings_at(node)
            .filter_map(|pair| pair.grade)
            .min()
            .unwrap_or(Grade::Bad)
    }

    pub(super) fn can_witness(&self, partner: usize, level: Grade) -> bool {
        self.level(partner) < level && self.nodes[partner].own_failure.is_none()
    }

    pub(super) fn is_path_clear(&self, node: usize, partner: usize) -> bool {
        !self.crosses(&[node, partner])
            || [node, partner]
                .iter()
                .all(|end| self.uplink_level(*end) < self.level(node))
    }

    /// Whether good nodes did as badly as this one in that pair's round.
    pub(super) fn was_outage(&self, node: usize, pair: &Graded) -> bool {
        let round = (self.nodes[node].kind, pair.trial.round);
        self.controls.get(&round) >= Some(&self.level(node))
    }

    /// The retests that count against a node, each with another partner.
    pub(super) fn case_against(&self, node: usize) -> Vec<&Graded<'a>> {
        let mut partners = BTreeSet::new();
        let counts = |pair: &&Graded| {
            let partner = pair.partner_of(node);
            self.can_witness(partner, self.level(node))
                && self.is_path_clear(node, partner)
                && !self.was_outage(node, pair)
                && partners.insert(partner)
        };
        self.retests_of(node).filter(counts).collect()
    }

    /// The pairs of good nodes that count against this node's switch.
    pub(super) fn case_against_switch(&self, node: usize) -> Vec<&Graded<'a>> {
        let level = self.uplink_level(node);
        let counts = |pair: &&Graded| {
            pair.trial.purpose == Purpose::Uplink
                && pair.grade.is_some()
                && pair.nodes.iter().all(|end| self.level(*end) < level)
                && pair.nodes.iter().any(|end| self.uplink_level(*end) < level)
        };
        self.crossings_at(node).filter(counts).collect()
    }

    /// A kind's first pairs that have a result.
    pub(super) fn first_pairs(&self, kind: usize) -> Vec<&Graded<'a>> {
        let is_its = |pair: &&Graded| {
            pair.trial.purpose == Purpose::Pair
                && pair.grade.is_some()
                && self.nodes[pair.nodes[0]].kind == kind
        };
        self.trials.iter().filter(is_its).collect()
    }

    /// Whether most pairs of the first round failed, which points to a shared cause. It takes at
    /// least four: in a small sweep two bad nodes can fail most pairs, and later rounds can find
    /// them.
    pub(super) fn most_pairs_fail(&self, kind: usize) -> bool {
        let mut pairs = self.first_pairs(kind);
        let first_round = pairs.iter().map(|pair| pair.trial.round).min();
        pairs.retain(|pair| Some(pair.trial.round) == first_round);
        let bad = pairs
            .iter()
            .filter(|pair| pair.grade == Some(Grade::Bad))
            .count();
        !self.selection.is_retest && bad >= 4 && 2 * bad > pairs.len()
    }
}
