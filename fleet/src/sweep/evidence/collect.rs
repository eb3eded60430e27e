//! Sorts the nodes into kinds, and grades each trial against the trials of the same kind.

use std::collections::{BTreeMap, HashMap};

use gpuwarden_policy::finding::{Finding, Verdict};

use super::{Evidence, NodeEvidence};
use crate::sweep::grade::{Baselines, Graded};
use crate::sweep::{Purpose, Selection, Spread, Trial};

/// With fewer comparable trials than this, none is called an outlier.
const FEWEST_PEERS: usize = 5;

/// Each participant's profile. A node that has not reported one is given the most common profile
/// among the nodes with the same hardware.
fn machines<'a>(selection: &'a Selection, trials: &'a [Trial]) -> Vec<Option<&'a str>> {
    let said = trials
        .iter()
        .flat_map(|trial| trial.nodes.iter().zip(&trial.machines));
    let said: HashMap<&String, _> = said
        .map(|(node, machine)| (node, machine.as_deref()))
        .collect();
    let mut votes = BTreeMap::<&str, BTreeMap<Option<&str>, usize>>::new();
    for node in &selection.participants {
        if let Some(machine) = said.get(&node.name) {
            *votes
                .entry(&node.build)
                .or_default()
                .entry(*machine)
                .or_default() += 1;
        }
    }
    let likely = |build: &str| *votes.get(build)?.iter().max_by_key(|(_, count)| **count)?.0;
    let participants = selection.participants.iter();
    participants
        .map(|node| {
            said.get(&node.name)
                .copied()
                .unwrap_or_else(|| likely(&node.build))
        })
        .collect()
}

impl<'a> Evidence<'a> {
    pub fn new(selection: &'a Selection, trials: &'a [Trial]) -> Evidence<'a> {
        let (mut nodes, mut kinds, mut numbers) =
            (Vec::new(), Vec::<Vec<usize>>::new(), BTreeMap::new());
        for (participant, machine) in selection
            .participants
            .iter()
            .zip(machines(selection, trials))
        {
            let key = (&participant.build, &participant.island, machine);
            let kind = *numbers.entry(key).or_insert_with(|| {
                kinds.push(Vec::new());
                kinds.len() - 1
            });
            kinds[kind].push(nodes.len());
            nodes.push(NodeEvidence {
                machine,
                kind,
                trials: Vec::new(),
                best: None,
                own_failure: None,
            });
        }
        let mut evidence = Evidence {
            selection,
            trials: Vec::new(),
            nodes,
            kinds,
            crossings: BTreeMap::new(),
            controls: BTreeMap::new(),
        };
        evidence
            .grade(trials)
            .into_iter()
            .for_each(|graded| evidence.take_in(graded));
        evidence
    }

    fn grade(&self, trials: &'a [Trial]) -> Vec<Graded<'a>> {
        let participants = &self.selection.participants;
        let places: HashMap<&String, usize> = participants
            .iter()
            .map(|node| &node.name)
            .zip(0..)
            .collect();
        let placed = trials.iter().filter_map(|trial| {
            let nodes: Vec<usize> = trial
                .nodes
                .iter()
                .map(|name| places.get(name).copied())
                .collect::<Option<_>>()?;
            (nodes.len() > 1).then_some((trial, nodes))
        });
        let placed: Vec<_> = placed.collect();
        // Pairs across switches are compared only with each other, since an oversubscribed fabric
        // is slower there by design. Nodes with the same hardware are compared across islands.
        let class = |nodes: &[usize]| {
            let hardware = (&participants[nodes[0]].build, self.nodes[nodes[0]].machine);
            (hardware, self.crosses(nodes))
        };
        let mut figures = BTreeMap::<_, Vec<f64>>::new();
        for (trial, nodes) in placed
            .iter()
            .filter(|(trial, _)| matches!(trial.purpose, Purpose::Pair | Purpose::Uplink))
        {
            figures
                .entry(class(nodes))
                .or_default()
                .extend(trial.busbw());
        }
        let spreads = figures
            .iter()
            .filter_map(|(class, all)| Some((class, (Spread::of(all)?, all.len()))));
        let spreads: BTreeMap<_, _> = spreads.collect();
        let graded = placed.into_iter().map(|(trial, nodes)| {
            let (hardware, crosses) = class(&nodes);
            let size = trial.finding.measured.map(|measured| measured.size_bytes);
            let usual = |node: &usize| {
                Some(
                    participants[*node]
                        .usual
                        .filter(|usual| Some(usual.size_bytes) == size && !crosses)?
                        .busbw,
                )
            };
            let baselines = Baselines {
                peers: spreads
                    .get(&(hardware, crosses))
                    .filter(|peers| peers.1 >= FEWEST_PEERS)
                    .map(|peers| peers.0),
                usual: nodes.iter().filter_map(usual).reduce(f64::min),
                median_of_pairs: [true, false]
                    .iter()
                    .find_map(|crosses| Some(spreads.get(&(hardware, *crosses))?.0.median)),
            };
            Graded::new(trial, nodes, &baselines)
        });
        graded.collect()
    }

    fn take_in(&mut self, graded: Graded<'a>) {
        if let (Purpose::Control, Some(grade)) = (graded.trial.purpose, graded.grade) {
            let kind = self.nodes[graded.nodes[0]].kind;
            self.controls.insert((kind, graded.trial.round), grade);
        }
        for &node in graded
            .nodes
            .iter()
            .filter(|_| graded.trial.purpose != Purpose::Group)
        {
            if self.crosses(&graded.nodes) {
                let key = (self.nodes[node].kind, self.switch(node));
                self.crossings
                    .entry(key)
                    .or_default()
                    .push(self.trials.len());
            }
            let is_failure = |found: &&Finding| {
                found.verdict == Verdict::Fail
                    && found.node.as_ref() == Some(&self.selection.participants[node].name)
            };
            let evidence = &mut self.nodes[node];
            evidence.own_failure =
                evidence
                    .own_failure
                    .or(graded.trial.checks.iter().find(is_failure));
            evidence.trials.push(self.trials.len());
            evidence.best = evidence.best.into_iter().chain(graded.grade).min();
        }
        self.trials.push(graded);
    }
}
