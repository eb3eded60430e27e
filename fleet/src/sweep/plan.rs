//! Which nodes to pair next.

use serde::{Deserialize, Serialize};

use super::Purpose;
use super::evidence::{CONFIRMATIONS, Evidence};
use super::grade::{DISTURBED, Grade, NEVER_STARTED};

/// A node is no longer retried after this many jobs that never started or were disturbed.
const MOST_WAITS: usize = 2;
/// The most jobs for one node or one switch, whatever their results.
const MOST_TRIES: usize = 6;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Planned {
    pub purpose: Purpose,
    pub nodes: Vec<String>,
}

impl AsRef<[String]> for Planned {
    fn as_ref(&self) -> &[String] {
        &self.nodes
    }
}

struct Round<'a> {
    evidence: &'a Evidence<'a>,
    /// How many of this round's jobs each node is in.
    load: Vec<usize>,
    jobs: Vec<Planned>,
}

impl Evidence<'_> {
    /// Empty when there is nothing more to learn.
    pub fn next_round(&self) -> Vec<Planned> {
        let mut round = Round {
            evidence: self,
            load: vec![0; self.nodes.len()],
            jobs: Vec::new(),
        };
        let kinds = (0..self.kinds.len()).filter(|kind| !self.most_pairs_fail(*kind));
        let kinds: Vec<usize> = kinds.collect();
        kinds.iter().for_each(|kind| round.add_kind(*kind));
        if round.jobs.is_empty() {
            let groups = kinds.iter().flat_map(|kind| self.groups(*kind));
            for nodes in groups.flat_map(|group| self.bisect(group).wanted) {
                round.add(Purpose::Group, &nodes);
            }
        }
        round.jobs
    }

    pub(super) fn is_available(&self, node: usize) -> bool {
        self.selection.participants[node].obstacle.is_none()
            && self.nodes[node].own_failure.is_none()
    }

    fn waits(&self, node: usize) -> usize {
        self.pairs_of(node)
            .filter(|pair| [NEVER_STARTED, DISTURBED].contains(&&*pair.finding.code))
            .count()
    }

    fn is_open(&self, node: usize) -> bool {
        self.is_available(node)
            && self.level(node) != Grade::Good
            && self.case_against(node).len() < CONFIRMATIONS
            && self.waits(node) < MOST_WAITS
            && self.pairs_of(node).count() < MOST_TRIES
    }
}

impl Round<'_> {
    fn add(&mut self, purpose: Purpose, nodes: &[usize]) {
        nodes.iter().for_each(|node| self.load[*node] += 1);
        let nodes = nodes
            .iter()
            .map(|node| self.evidence.name(*node).to_owned())
            .collect();
        self.jobs.push(Planned { purpose, nodes });
    }

    fn add_kind(&mut self, kind: usize) {
        let evidence = self.evidence;
        let nodes = evidence.kinds[kind].iter().copied();
        let open = nodes.clone().filter(|node| evidence.is_open(*node));
        let sound =
            nodes.filter(|node| evidence.is_available(*node) && evidence.level(*node) < Grade::Bad);
        let sound: Vec<usize> = sound.collect();
        if sound.is_empty() {
            return self.add_pairs(open.collect());
        }
        let mut may_convict = false;
        for node in open {
            may_convict |= self.add_retest(node, &sound) && evidence.retests_of(node).count() > 0;
        }
        self.add_uplinks(&sound);
        if may_convict {
            self.add_control(&sound);
        }
    }

    /// Adds a control: a pair of good nodes. The suspects' partners passed in an earlier round, and
    /// if the fabric has broken since, every suspect would fail with them.
    fn add_control(&mut self, sound: &[usize]) {
        let switches = self.evidence.by_switch(sound.iter().copied());
        let pairs = switches.into_values().filter_map(|mut nodes| {
            nodes.sort_by_key(|node| self.merit(*node));
            nodes.first_chunk::<2>().copied()
        });
        if let Some(pair) = pairs.min_by_key(|pair| self.merit(pair[1])) {
            self.add(Purpose::Control, &pair);
        }
    }

    /// Pairs up nodes when none is known to be good yet. Each attempt pairs them differently.
    fn add_pairs(&mut self, nodes: Vec<usize>) {
        let evidence = self.evidence;
        let results = |node: &usize| {
            evidence
                .pairs_of(*node)
                .filter(|pair| pair.grade.is_some())
                .map(|pair| pair.trial.round)
        };
        let attempt = std::collections::BTreeSet::from_iter(nodes.iter().flat_map(results)).len();
        let arrange = |mut nodes: Vec<usize>| {
            // A job that waits for a busy node should not hold up an idle one.
            nodes.sort_by_key(|node| {
                attempt == 0 && !evidence.selection.participants[*node].is_idle
            });
            match attempt {
                0 => nodes,
                1 => nodes.iter().skip(1).chain(nodes.first()).copied().collect(),
                2 if nodes.len() > 2 => nodes
                    .iter()
                    .step_by(2)
                    .chain(nodes.iter().skip(1).step_by(2))
                    .copied()
                    .collect(),
                _ => Vec::new(),
            }
        };
        let mut pools: Vec<Vec<usize>> = evidence.by_switch(nodes.clone()).into_values().collect();
        // Pair across switches on a retry, or if no switch has two nodes. Otherwise a switch's odd
        // node waits for a partner that is known to be good.
        if attempt > 0 || pools.iter().all(|pool| pool.len() < 2) {
            pools = vec![pools.concat()];
        }
        for pool in pools.into_iter().map(arrange) {
            pool.chunks_exact(2)
                .for_each(|pair| self.add(Purpose::Pair, pair));
        }
    }

    /// A sort key for choosing a partner. Nodes that did well, are idle and have had few jobs come
    /// first.
    fn merit(&self, node: usize) -> impl Ord + use<> {
        let evidence = self.evidence;
        let is_busy = !evidence.selection.participants[node].is_idle;
        (
            evidence.level(node),
            evidence.waits(node),
            is_busy,
            self.load[node],
            evidence.pairs_of(node).count(),
        )
    }

    /// Pairs a suspect with a good node that it has not been tried with. Returns whether there was one.
    fn add_retest(&mut self, node: usize, sound: &[usize]) -> bool {
        let evidence = self.evidence;
        let tried: Vec<usize> = evidence
            .retests_of(node)
            .map(|pair| pair.partner_of(node))
            .collect();
        let fresh = sound.iter().copied().filter(|other| {
            evidence.can_witness(*other, evidence.level(node)) && !tried.contains(other)
        });
        let near = fresh
            .clone()
            .filter(|other| evidence.switch(*other) == evidence.switch(node));
        let partner = near.min_by_key(|other| self.merit(*other)).or_else(|| {
            let far = fresh.filter(|other| {
                tried.len() < CONFIRMATIONS || evidence.is_path_clear(node, *other)
            });
            far.min_by_key(|other| (evidence.uplink_level(*other), self.merit(*other)))
        });
        if let Some(partner) = partner {
            self.add(Purpose::Suspect, &[node, partner]);
        }
        partner.is_some()
    }

    /// Tests the uplinks: first each switch with the next, in a ring, and then each switch that did
    /// badly with better ones.
    fn add_uplinks(&mut self, sound: &[usize]) {
        let evidence = self.evidence;
        let switches: Vec<Vec<usize>> = evidence
            .by_switch(sound.iter().copied())
            .into_values()
            .collect();
        let count = switches.len();
        let tries = |at: usize| {
            evidence
                .crossings_at(switches[at][0])
                .filter(|pair| pair.trial.purpose == Purpose::Uplink)
        };
        let levels: Vec<Grade> = switches
            .iter()
            .map(|nodes| evidence.uplink_level(nodes[0]))
            .collect();
        let is_first = (0..count).all(|at| tries(at).count() == 0);
        for at in (0..count).filter(|_| count > 1) {
            let others = (1..count).map(|step| (at + step) % count);
            let better = others.clone().filter(|other| levels[*other] < levels[at]);
            let waits = tries(at).filter(|pair| pair.grade.is_none()).count();
            let partners: Vec<usize> = match tries(at).count() {
                _ if is_first => others.take(usize::from(count > 2 || at == 0)).collect(),
                tries if levels[at] == Grade::Good || tries >= MOST_TRIES || waits > MOST_WAITS => {
                    Vec::new()
                }
                tries if better.clone().next().is_none() => others
                    .cycle()
                    .skip(1)
                    .take(usize::from(tries <= 2 && levels[at] == Grade::Bad))
                    .collect(),
                _ => {
                    let against = evidence.case_against_switch(switches[at][0]).len();
                    better
                        .cycle()
                        .take(CONFIRMATIONS.saturating_sub(against))
                        .collect()
                }
            };
            for other in partners {
                let envoy = |at: usize| {
                    switches[at]
                        .iter()
                        .copied()
                        .min_by_key(|node| self.merit(*node))
                };
                let pair = [at, other].map(|at| envoy(at).expect("a switch has a node"));
                self.add(Purpose::Uplink, &pair);
            }
        }
    }
}
