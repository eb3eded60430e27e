//! Each rail of the nodes that did not pass.

use std::collections::HashMap;

use gpuwarden_policy::finding::Verdict;

use super::Few;
use super::axis::percent;
use crate::report::LatestResults;
use crate::sweep::{Purpose, Trial};

const MOST_NODES: usize = 8;
const MOST_RAILS: usize = 32;

pub struct Rails<'a> {
    pub node: &'a str,
    pub partner: &'a str,
    pub bars: Vec<Bar>,
}

pub struct Bar {
    pub name: String,
    pub busbw: f64,
    /// In percent of the fastest rail of any node of its kind.
    pub length: f64,
    /// The verdict of a finding that names this rail.
    pub verdict: Option<Verdict>,
}

pub fn of<'a>(latest: &LatestResults<'a>) -> Few<Rails<'a>> {
    let mut last = HashMap::<&str, &Trial>::new();
    for (index, sweep) in latest.results.sweeps.iter().enumerate() {
        for trial in sweep.trials.iter().filter(|trial| !trial.rails.is_empty()) {
            if let (Purpose::Suspect, [node, _]) = (trial.purpose, &trial.nodes[..])
                && latest.is_newest(node, index)
            {
                last.insert(node, trial);
            }
        }
    }
    let suspects = latest.nodes.iter();
    let suspects = suspects.filter(|node| node.member.verdict > Verdict::Pass);
    let mut trials: Vec<&Trial> = suspects
        .filter_map(|node| last.remove(node.member.name.as_str()))
        .collect();
    // Nodes with uneven rails come first, since a chart of evenly slow rails shows little.
    let evenness = |trial: &Trial| {
        let figures = trial.rails.iter().map(|rail| rail.busbw);
        figures.fold(f64::MAX, f64::min) / fastest(trial)
    };
    trials.sort_by(|a, b| evenness(a).total_cmp(&evenness(b)));
    Few::of(trials, MOST_NODES, |trial| {
        let all = latest.results.sweeps.iter().flat_map(|it| &it.trials);
        let peers = all.filter(|peer| peer.machines == trial.machines);
        rails(trial, peers.map(fastest).fold(0.0, f64::max), latest)
    })
}

fn fastest(trial: &Trial) -> f64 {
    let figures = trial.rails.iter().map(|rail| rail.busbw);
    figures.fold(0.0, f64::max)
}

fn rails<'a>(trial: &'a Trial, best: f64, latest: &LatestResults) -> Rails<'a> {
    let node = trial.nodes[0].as_str();
    let findings = latest.current().map(|entry| entry.finding);
    let findings: Vec<_> = findings
        .filter(|it| it.node.as_deref() == Some(node) && it.verdict > Verdict::Pass)
        .collect();
    let bars = trial.rails.iter().take(MOST_RAILS).map(|rail| {
        let name = rail.name();
        let names_it = |subject: &str| subject.split(" and ").any(|part| part == name);
        let finding = findings.iter().find(|finding| names_it(&finding.subject));
        Bar {
            busbw: rail.busbw,
            length: percent(rail.busbw / best),
            verdict: finding.map(|finding| finding.verdict),
            name,
        }
    });
    Rails {
        node,
        partner: &trial.nodes[1],
        bars: bars.collect(),
    }
}
