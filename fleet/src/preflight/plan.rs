//! Which nodes to test together, in what order. A sweep's planner chooses the tests and the blame.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use gpuwarden_bench::finding;
use gpuwarden_bench::workload::median;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::hostlist;
use gpuwarden_policy::units::Rate;

use crate::measure::MULTI_NODE_NVLINK;
use crate::sweep::{Evidence, GROUP_SHARE, Participant, Planned, Purpose, Selection, Trial};

/// The findings of a sweep that leave a node or a rail without a result that it can go by.
const IN_DOUBT: [&str; 4] = [
    UNCONFIRMED,
    "not-tested",
    "group-not-tested",
    "rails-not-measured",
];
pub const UNCONFIRMED: &str = "unconfirmed";
/// The failures that rest on a comparison with other nodes, and not on a limit.
pub const BY_COMPARISON: [&str; 2] = [SLOW_RAILS, FAILS_IN_GROUPS];
const SLOW_RAILS: &str = "slow-rails";
const FAILS_IN_GROUPS: &str = "fails-in-groups";
pub const GROUP_FAILS: &str = "group-fails";

const ADVICE: &str = "Run `gpuwarden check network` on it, and look at its NICs, their firmware and \
    GPUDirect. After the repair, run `gpuwarden sweep --retest`.";

pub trait Fabric {
    /// Runs these tests at the same time. No node is in two of them. An error ends the pre-flight.
    fn run(&mut self, round: u32, tests: &[Planned]) -> Result<Vec<Trial>>;
    /// Each node's leaf switch, where Slurm knows it.
    fn switches(&mut self) -> BTreeMap<String, String>;
}

struct Plan<'a, F> {
    fabric: &'a mut F,
    selection: Selection,
    /// Each node's kind of hardware.
    kinds: BTreeMap<String, String>,
    trials: Vec<Trial>,
}

/// `nodes` gives each node's name and its kind of hardware. Only nodes of one kind are tested
/// together. Returns the tests that were run, and the findings with the worst first.
pub fn test_fabric(
    nodes: &[(String, String)],
    fabric: &mut impl Fabric,
) -> (Vec<Trial>, Vec<Finding>) {
    let participant = |(name, build): &(String, String)| Participant {
        name: name.clone(),
        build: build.clone(),
        is_idle: true,
        ..Participant::default()
    };
    let mut plan = Plan {
        fabric,
        selection: Selection {
            participants: nodes.iter().map(participant).collect(),
            group: Some(nodes.len()),
            is_retest: false,
        },
        kinds: nodes.iter().cloned().collect(),
        trials: Vec::new(),
    };
    let end = plan.run_rounds();
    let mut findings = Evidence::new(&plan.selection, &plan.judged()).conclude().1;
    let has_group_failed = findings.iter().any(|found| found.code == GROUP_FAILS);
    match end.and_then(|()| {
        if has_group_failed {
            plan.find_node()
        } else {
            Ok(None)
        }
    }) {
        Ok(None) => {}
        Ok(Some(blame)) => {
            findings.retain(|found| found.code != GROUP_FAILS && found.node != blame.node);
            findings.push(blame);
        }
        Err(why) => {
            // The reason for the stop says why nodes were not tested.
            findings.retain(|found| found.code != "not-tested");
            findings.extend(
                plan.smallest_failure()
                    .filter(|_| !has_group_failed)
                    .map(|trial| {
                        let message = format!("failed together: {}", trial.finding.fact());
                        finding(Verdict::Error, GROUP_FAILS, message)
                            .about(hostlist::fold(&trial.nodes))
                    }),
            );
            findings.push(unfinished(&why));
        }
    }
    for found in findings
        .iter_mut()
        .filter(|it| IN_DOUBT.contains(&&*it.code))
    {
        found.verdict = Verdict::Error;
    }
    findings.sort_by_key(|found| std::cmp::Reverse(found.verdict));
    (plan.trials, findings)
}

pub fn unfinished(why: &anyhow::Error) -> Finding {
    finding(
        Verdict::Error,
        "unfinished",
        format!("the pre-flight did not finish: {why:#}"),
    )
}

/// Splits a round into batches in which no node is needed twice.
fn batches(round: Vec<Planned>) -> Vec<Vec<Planned>> {
    let mut batches: Vec<(BTreeSet<String>, Vec<Planned>)> = Vec::new();
    for test in round {
        let has_room =
            |(busy, _): &(BTreeSet<String>, _)| !test.nodes.iter().any(|node| busy.contains(node));
        let at = batches.iter().position(has_room).unwrap_or_else(|| {
            batches.push(Default::default());
            batches.len() - 1
        });
        batches[at].0.extend(test.nodes.clone());
        batches[at].1.push(test);
    }
    batches.into_iter().map(|(_, tests)| tests).collect()
}

impl<F: Fabric> Plan<'_, F> {
    fn run_rounds(&mut self) -> Result<()> {
        let mut knows_switches = false;
        loop {
            // While all is well, the test of the whole allocation covers the links between switches.
            // They are tested by themselves only so that no node is blamed for one.
            let has_trouble =
                self.trials.iter().any(Trial::shows_trouble) || self.smallest_failure().is_some();
            if has_trouble && !std::mem::replace(&mut knows_switches, true) {
                let mut switches = self.fabric.switches();
                for node in &mut self.selection.participants {
                    node.switch = switches.remove(&node.name);
                }
            }
            match Evidence::new(&self.selection, &self.judged()).next_round() {
                planned if planned.is_empty() => return Ok(()),
                planned => _ = self.run_round(planned)?,
            }
        }
    }

    /// Half a round may lack its control, so after an error none of it counts.
    fn run_round(&mut self, planned: Vec<Planned>) -> Result<Vec<Trial>> {
        let (round, mut results) = (self.trials.last().map_or(1, |it| it.round + 1), Vec::new());
        for batch in batches(planned) {
            results.extend(self.fabric.run(round, &batch)?);
        }
        let start = self.trials.len();
        self.trials.extend(results);
        self.compare_rails(start);
        Ok(self.trials[start..].to_vec())
    }

    /// For each kind of node, the median of a figure over its first pairs.
    fn usual(&self, figure: impl Fn(&Trial) -> Option<f64>) -> BTreeMap<String, f64> {
        let mut figures = BTreeMap::<String, Vec<f64>>::new();
        for trial in self.trials.iter().filter(|it| it.purpose == Purpose::Pair) {
            let kind = self.kinds[&trial.nodes[0]].clone();
            figures.entry(kind).or_default().extend(figure(trial));
        }
        let medians = figures
            .into_iter()
            .map(|(kind, all)| Some((kind, median(all)?)));
        medians.flatten().collect()
    }

    /// Most profiles have no limit for a pair, so a node whose rails are all slow is found by
    /// comparing them with the other pairs'. Rails always go through the NICs, so they are alike
    /// even where NVLink joins some of the nodes.
    fn compare_rails(&mut self, start: usize) {
        let rails = |trial: &Trial| median(trial.rails.iter().map(|rail| rail.busbw));
        let usual = self.usual(rails);
        for trial in self.trials[start..]
            .iter_mut()
            .filter(|it| it.finding.verdict < Verdict::Error)
        {
            let figures = rails(trial).zip(usual.get(&self.kinds[&trial.nodes[0]]));
            if let Some((own, usual)) = figures.filter(|(own, usual)| *own < GROUP_SHARE * **usual)
            {
                let message = format!(
                    "moves {} GB/s on each rail, the other nodes {}",
                    Rate(own),
                    Rate(*usual)
                );
                let slow = finding(Verdict::Fail, SLOW_RAILS, message).advise(ADVICE);
                let Finding {
                    subject, measured, ..
                } = trial.finding.clone();
                trial.finding = Finding {
                    subject,
                    measured,
                    ..slow
                };
            }
        }
    }

    /// The trials as the planner is to see them. Where NVLink joins a pair, a group that reaches
    /// beyond that NVLink domain is far slower by design, so its figure is not compared with theirs.
    fn judged(&self) -> Vec<Trial> {
        let mut trials = self.trials.clone();
        if trials
            .iter()
            .any(|it| it.finding.conditions.contains_key(MULTI_NODE_NVLINK))
        {
            let groups = trials.iter_mut().filter(|it| it.purpose == Purpose::Group);
            groups.for_each(|trial| trial.finding.measured = None);
        }
        trials
    }

    /// The groups that have failed, each as it was tested.
    fn failed_groups(&self) -> Vec<Trial> {
        let (usual, mut groups) = (self.usual(Trial::busbw), self.judged());
        groups.retain(|trial| {
            let figures = trial.busbw().zip(usual.get(&self.kinds[&trial.nodes[0]]));
            let is_slow = figures.is_some_and(|(own, usual)| own < GROUP_SHARE * usual);
            trial.purpose == Purpose::Group && (is_slow || trial.finding.verdict >= Verdict::Error)
        });
        groups
    }

    fn smallest_failure(&self) -> Option<Trial> {
        self.failed_groups()
            .into_iter()
            .min_by_key(|trial| trial.nodes.len())
    }

    /// Tries each node of the smallest group that fails with two sets of other nodes from its own
    /// switch. A node is to blame if it fails with both, and the rest of the group with neither.
    fn find_node(&mut self) -> Result<Option<Finding>> {
        let Some(group) = self.smallest_failure().filter(|it| it.nodes.len() <= 3) else {
            return Ok(None);
        };
        let nodes = &self.selection.participants;
        let members = Vec::from_iter(nodes.iter().filter(|it| group.nodes.contains(&it.name)));
        let is_alike =
            |it: &&Participant| (&it.switch, &it.build) == (&members[0].switch, &members[0].build);
        let troubled = self
            .trials
            .iter()
            .filter(|it| it.purpose != Purpose::Group && it.shows_trouble());
        let troubled = BTreeSet::from_iter(troubled.flat_map(|it| &it.nodes).chain(&group.nodes));
        let others = nodes.iter().filter(is_alike).map(|it| it.name.clone());
        let size = group.nodes.len() - 1;
        let others = Vec::from_iter(
            others
                .filter(|name| !troubled.contains(name))
                .take(2 * size),
        );
        if others.len() < 2 * size || !members.iter().all(is_alike) {
            return Ok(None);
        }
        let with = |node: &String| {
            let test = |set: &[String]| Planned {
                purpose: Purpose::Group,
                nodes: [set, std::slice::from_ref(node)].concat(),
            };
            Vec::from_iter(others.chunks(size).map(test))
        };
        let results = self.run_round(group.nodes.iter().flat_map(with).collect())?;
        let failed = Vec::from_iter(
            self.failed_groups()
                .into_iter()
                .filter(|it| it.round == results[0].round),
        );
        let has_results = results
            .iter()
            .all(|it| it.finding.verdict >= Verdict::Error || it.finding.has_measured());
        Ok(match &failed[..] {
            [first, second] if has_results && first.nodes.last() == second.nodes.last() => {
                let message = format!(
                    "fails in groups that pass with other nodes in its place: {}",
                    first.finding.fact()
                );
                let blame = finding(Verdict::Fail, FAILS_IN_GROUPS, message).advise(ADVICE);
                Some(Finding {
                    node: first.nodes.last().cloned(),
                    ..blame
                })
            }
            _ => None,
        })
    }
}
