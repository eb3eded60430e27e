//! Which results count. Where runs overlap, a later result replaces an earlier one, so that a
//! repaired node is no longer blamed and a node that was left out is not cleared.

use std::collections::{HashMap, HashSet};

use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::hostlist::stem_and_number;

use super::Results;
use crate::stragglers::Stragglers;
use crate::sweep::{Member, Sweep, Trial};

pub struct LatestResults<'a> {
    pub results: &'a Results,
    pub verdict: Verdict,
    /// Every node of the sweeps, by name.
    pub nodes: Vec<Node<'a>>,
    /// Every finding, the most urgent first.
    pub entries: Vec<Entry<'a>>,
    places: HashMap<&'a str, usize>,
}

pub struct Node<'a> {
    /// Its newest result.
    pub member: &'a Member,
    /// The index of that result's sweep in `Results::sweeps`.
    pub sweep: usize,
    /// The result before that one.
    pub before: Option<&'a Member>,
    /// The worst verdict of its current findings, straggler tests included.
    pub verdict: Verdict,
}

/// What a finding is about. The widest comes first, since it should be investigated first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    Fleet,
    Switch,
    Node,
    Run,
    File,
}

pub struct Entry<'a> {
    /// A result's id, or a log's name.
    pub source: &'a str,
    pub scope: Scope,
    pub finding: &'a Finding,
    /// No later result has replaced it.
    pub stands: bool,
}

impl Node<'_> {
    /// The change in bandwidth since the previous result, in percent, if both are of the same test.
    pub fn change(&self) -> Option<f64> {
        let before = self.before?;
        let (old, new) = (before.measured?, self.member.measured?);
        let alike = (before.collective, old.size_bytes) == (self.member.collective, new.size_bytes);
        Some(100.0 * (new.busbw / old.busbw - 1.0)).filter(|change| alike && change.is_finite())
    }
}

impl<'a> LatestResults<'a> {
    pub fn of(results: &'a Results) -> LatestResults<'a> {
        let nodes = newest_results(&results.sweeps);
        let names = nodes.iter().map(|node| node.member.name.as_str());
        let mut latest = LatestResults {
            results,
            verdict: Verdict::Skip,
            places: names.zip(0..).collect(),
            nodes,
            entries: Vec::new(),
        };
        (0..results.sweeps.len()).for_each(|index| latest.add_sweep(index));
        latest.add_stragglers();
        let runs = results.runs.iter();
        let runs = runs.map(|run| (run.name.as_str(), Scope::Run, &run.finding));
        let files = results.troubles.iter();
        let files = files.map(|it| (it.file.as_deref().unwrap_or_default(), Scope::File, it));
        for (source, scope, finding) in runs.chain(files) {
            latest.add(source, scope, finding, true);
        }
        let members = latest.nodes.iter().map(|node| node.verdict);
        latest.verdict = members.fold(latest.verdict, Verdict::max);
        latest.entries.sort_by_key(|entry| {
            let Finding { verdict, hard, .. } = entry.finding;
            (std::cmp::Reverse(verdict), entry.scope, !hard)
        });
        latest
    }

    pub fn node(&self, name: &str) -> Option<&Node<'a>> {
        self.places.get(name).map(|place| &self.nodes[*place])
    }

    pub fn switch_of(&self, name: &str) -> Option<&'a str> {
        self.node(name)?.member.switch.as_deref()
    }

    pub fn current(&self) -> impl Iterator<Item = &Entry<'a>> {
        self.entries.iter().filter(|entry| entry.stands)
    }

    /// Whether that sweep has the node's newest result.
    pub fn is_newest(&self, name: &str, sweep: usize) -> bool {
        self.node(name).is_some_and(|node| node.sweep == sweep)
    }

    fn add(&mut self, source: &'a str, scope: Scope, finding: &'a Finding, stands: bool) {
        if stands {
            self.verdict = self.verdict.max(finding.verdict);
            let name = finding.node.as_deref().filter(|_| scope == Scope::Node);
            let place = name.and_then(|name| self.places.get(name));
            if let Some(place) = place.filter(|_| finding.verdict > Verdict::Pass) {
                let node = &mut self.nodes[*place];
                node.verdict = node.verdict.max(finding.verdict);
            }
        }
        self.entries.push(Entry {
            source,
            scope,
            finding,
            stands,
        });
    }

    fn add_sweep(&mut self, index: usize) {
        let sweeps = &self.results.sweeps;
        let sweep = &sweeps[index];
        let members = sweep.members.iter();
        let switches: HashSet<&str> = members.filter_map(|it| it.switch.as_deref()).collect();
        let later = &sweeps[index + 1..];
        let crossed = later.iter().flat_map(|later| &later.trials);
        let crossed = crossed.filter_map(|trial| self.sound_crossing(trial));
        let findings = later.iter().flat_map(|later| &later.findings);
        let blamed = findings.filter(|finding| finding.node.is_none());
        let blamed = blamed.map(|finding| finding.subject.as_str());
        let judged_again: HashSet<&str> = crossed.flatten().chain(blamed).collect();
        let replaced = |name: &str| self.node(name).map(|node| node.sweep > index);
        let again = sweep.members.iter();
        let again = again.filter(|member| replaced(&member.name) == Some(true));
        let mostly_replaced = 2 * again.count() > sweep.members.len();
        let fate = |finding: &Finding| match (&finding.node, finding.subject.as_str()) {
            (Some(name), _) => (Scope::Node, replaced(name).unwrap_or(mostly_replaced)),
            (_, name) if switches.contains(name) => (Scope::Switch, judged_again.contains(name)),
            _ => (Scope::Fleet, mostly_replaced),
        };
        let fates: Vec<_> = sweep.findings.iter().map(fate).collect();
        for (finding, (scope, replaced)) in sweep.findings.iter().zip(fates) {
            self.add(&sweep.id, scope, finding, !replaced);
        }
    }

    /// The two switches of a pair that passed across switches.
    fn sound_crossing(&self, trial: &Trial) -> Option<[&'a str; 2]> {
        let [a, b] = &trial.nodes[..] else {
            return None;
        };
        let (a, b) = (self.switch_of(a)?, self.switch_of(b)?);
        (a != b && trial.finding.verdict == Verdict::Pass).then_some([a, b])
    }

    fn add_stragglers(&mut self) {
        let mut tested_later = HashSet::new();
        for (age, test) in self.results.stragglers.iter().rev().enumerate() {
            let nodes = nodes_of(test);
            let all_again = age > 0 && nodes.is_subset(&tested_later);
            for finding in &test.findings {
                let (scope, replaced) = match finding.node.as_deref() {
                    Some(name) => (Scope::Node, tested_later.contains(name)),
                    None => (Scope::Fleet, all_again),
                };
                self.add(&test.id, scope, finding, !replaced);
            }
            if !test.heatmaps.is_empty() {
                self.verdict = self.verdict.max(Verdict::Pass);
            }
            if Verdict::of(&test.findings) != Verdict::Error {
                tested_later.extend(nodes);
            }
        }
    }
}

fn nodes_of(test: &Stragglers) -> HashSet<&str> {
    let lanes = test.heatmaps.iter().flat_map(|heatmap| &heatmap.lanes);
    lanes.map(|lane| lane.node.as_str()).collect()
}

fn newest_results(sweeps: &[Sweep]) -> Vec<Node<'_>> {
    let was_tested = |member: &Member| {
        member.measured.is_some() || !matches!(member.verdict, Verdict::Skip | Verdict::Error)
    };
    let mut nodes = HashMap::<&str, Node>::new();
    for (sweep, Sweep { members, .. }) in sweeps.iter().enumerate() {
        for member in members {
            let known = nodes.get(member.name.as_str()).map(|node| node.member);
            let before = known.filter(|known| was_tested(known));
            if before.is_none() || was_tested(member) {
                let node = Node {
                    member,
                    sweep,
                    before,
                    verdict: member.verdict,
                };
                nodes.insert(&member.name, node);
            }
        }
    }
    let mut nodes: Vec<Node> = nodes.into_values().collect();
    nodes.sort_by_cached_key(|node| (stem_and_number(&node.member.name), &node.member.name));
    nodes
}
