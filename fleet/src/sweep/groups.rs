//! Larger jobs on nodes that passed in pairs, and the smallest part of one that still fails.

use super::Purpose;
use super::evidence::{CONFIRMATIONS, Evidence};
use super::grade::{Grade, Graded};

/// The most parts that a failing group is split into. Each part takes a job on the rest of the
/// group, and those jobs cannot run side by side.
const MOST_PARTS: usize = 8;

#[derive(Default)]
pub(super) struct Bisection<'a> {
    /// The sets of nodes that must be tested before the search can go on.
    pub wanted: Vec<Vec<usize>>,
    pub smallest_failure: Option<&'a Graded<'a>>,
}

/// Splits the nodes into `parts` even parts, and gives each part and each part's complement.
fn subsets(nodes: &[usize], parts: usize) -> Vec<Vec<usize>> {
    let bounds =
        (0..parts).map(|part| (part * nodes.len() / parts, (part + 1) * nodes.len() / parts));
    let both = bounds.flat_map(|(from, to)| {
        [
            nodes[from..to].to_vec(),
            [&nodes[..from], &nodes[to..]].concat(),
        ]
    });
    let mut subsets: Vec<Vec<usize>> = both
        .filter(|set| (2..nodes.len()).contains(&set.len()))
        .collect();
    subsets.sort_by(|a, b| (a.len(), a).cmp(&(b.len(), b)));
    subsets.dedup();
    subsets
}

impl<'a> Evidence<'a> {
    /// Splits the good nodes into groups, keeping those of one switch together. A switch whose
    /// uplinks failed would fail its group, so its nodes are left out.
    pub(super) fn groups(&self, kind: usize) -> Vec<Vec<usize>> {
        let Some(size) = self.selection.group else {
            return Vec::new();
        };
        // A node that is drained after its group has run stays in, or all later groups would shift.
        let has_begun = |node: usize| {
            self.trials
                .iter()
                .any(|job| job.trial.purpose == Purpose::Group && job.nodes.contains(&node))
        };
        let is_sound = |node: &usize| {
            let is_cut_off = self.uplink_level(*node) == Grade::Bad
                && self.crossings_at(*node).any(|pair| pair.grade.is_some());
            self.level(*node) < Grade::Bad
                && !is_cut_off
                && (self.is_available(*node) || has_begun(*node))
        };
        let sound = self.by_switch(self.kinds[kind].iter().copied().filter(is_sound));
        let sound: Vec<usize> = sound.into_values().flatten().collect();
        sound
            .chunks(size.max(1))
            .filter(|group| group.len() > 2)
            .map(<[usize]>::to_vec)
            .collect()
    }

    pub(super) fn jobs_on(&self, nodes: &[usize]) -> Vec<&Graded<'a>> {
        self.trials
            .iter()
            .filter(|job| job.trial.purpose == Purpose::Group && job.nodes == nodes)
            .collect()
    }

    /// Replays the search as far as the trials reach: halves first, and where both pass, finer
    /// parts and what is left without each. That finds a fault between two halves too.
    pub(super) fn bisect(&self, mut nodes: Vec<usize>) -> Bisection<'_> {
        let want = |wanted| Bisection {
            wanted,
            smallest_failure: None,
        };
        let fails = |set: &[usize]| {
            self.jobs_on(set)
                .iter()
                .all(|job| job.grade == Some(Grade::Bad))
        };
        if !fails(&nodes) {
            return Bisection::default();
        } else if self.jobs_on(&nodes).len() < CONFIRMATIONS {
            return want(vec![nodes]);
        }
        let mut parts = 2;
        loop {
            let subsets = subsets(&nodes, parts);
            let untried = subsets.iter().filter(|set| self.jobs_on(set).is_empty());
            match (
                subsets
                    .iter()
                    .find(|set| !self.jobs_on(set).is_empty() && fails(set)),
                untried.cloned().collect::<Vec<_>>(),
            ) {
                (_, untried) if !untried.is_empty() => return want(untried),
                (Some(smaller), _) => (nodes, parts) = (smaller.clone(), 2),
                _ if parts < nodes.len().min(MOST_PARTS) => parts = nodes.len().min(2 * parts),
                _ => {
                    return Bisection {
                        wanted: Vec::new(),
                        smallest_failure: self.jobs_on(&nodes).pop(),
                    };
                }
            }
        }
    }
}
