//! A month in the life of 1,000 nodes, through the real judges and the real drain policy.
//!
//! Only the machines and the controller are modelled. A run on a node where nothing is going on
//! changes nothing but time stamps, so such runs are left out, except the one before and the one
//! after each episode.

mod controller;
mod episodes;
mod machine;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap};

use controller::Slurm;
use episodes::{DAY, Episode, FAULTS, INTERVAL, Kind, NOISE, START};
use gpuwarden_checks::active::last_result::is_measured_again;
use gpuwarden_checks::registry::SECTIONS;
use gpuwarden_policy::config::{Config, Source};
use gpuwarden_policy::finding::{Cause, Finding};
use gpuwarden_policy::record::{Context, Decision, Input, PassiveRun, Record, apply};
use machine::Machine;

const CONFIG: &str = r#"
machine = "azure-nd-h100-v5"
drain.dry_run = false
host.mounts."/home" = {}
commands.site.run = ["/usr/local/sbin/site-check"]
"#;

struct Node {
    machine: Machine,
    record: Record,
    drained: Option<(u64, String)>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Task {
    Passive,
    Confirm,
    Benchmark,
    Remeasure,
}

struct Month {
    nodes: Vec<Node>,
    runs: usize,
}

/// Without `knows_causes`, every soft failure is confirmed after a minute and only the budget limits drains.
fn live(knows_causes: bool, count: usize, days: u64, seed: u64) -> Month {
    let (name, text) = ("site.toml".to_owned(), CONFIG.to_owned());
    let config = Config::resolve(&[Source { name, text }], "n", SECTIONS).unwrap();
    let (policy, end) = (&config.settings.drain, START + days * DAY);
    let mut random = fastrand::Rng::with_seed(seed);
    let slurm = Slurm::new(count, days, &mut random);
    let mut agenda = BinaryHeap::new();
    let mut nodes = Vec::new();
    for index in 0..count {
        // One node in ten gets a fault, of each kind in turn.
        let fault = (index % 10 == 0).then(|| FAULTS[index / 10 % FAULTS.len()].0);
        let episodes = episodes::draw(fault, days, &mut random);
        let mut runs: Vec<u64> = episodes.iter().flat_map(Episode::runs).collect();
        runs.push(START);
        agenda.extend(runs.iter().map(|at| Reverse((*at, index, Task::Passive))));
        agenda.push(Reverse((START + random.u64(..DAY), index, Task::Benchmark)));
        nodes.push(Node {
            machine: Machine::new(episodes, random.fork()),
            record: Record::default(),
            drained: None,
        });
    }
    let (mut runs, mut last) = (0, None);
    while let Some(Reverse(entry @ (now, index, task))) = agenda.pop() {
        let node = &mut nodes[index];
        if now >= end || node.drained.is_some() || last.replace(entry) == Some(entry) {
            continue;
        }
        runs += 1;
        let mut later = |seconds, task| agenda.push(Reverse((now + seconds, index, task)));
        let input = if task >= Task::Benchmark {
            (task == Task::Benchmark).then(|| later(DAY, Task::Benchmark));
            Input::Active {
                finding: node.benchmark(&config, now),
                settings: String::new(),
                is_dry_run: false,
            }
        } else {
            let mut findings = node.machine.survey(&config, now);
            findings
                .iter_mut()
                .filter(|_| !knows_causes)
                .for_each(|finding| finding.cause = Cause::Hardware);
            Input::Passive(PassiveRun {
                findings,
                active_checks: vec!["bandwidth".into()],
                ..PassiveRun::default()
            })
        };
        let context = Context {
            node: &index.to_string(),
            boot_id: "boot",
            now,
            settings: policy,
            is_restored: true,
            may_act: true,
        };
        match apply(
            &mut node.record,
            input,
            &context,
            &mut slurm.seen_from(index, now),
        ) {
            Decision::Drain { reason, .. } => node.drained = Some((now, reason)),
            Decision::Withheld { .. } if node.record.wants_measurement("bandwidth") => {
                later(1, Task::Remeasure)
            }
            Decision::Withheld { .. } => later(INTERVAL - now % INTERVAL, Task::Passive),
            _ => {}
        }
        if let Some(seconds) = node
            .record
            .next_look_in(policy, now)
            .filter(|_| task == Task::Passive)
        {
            later(seconds, Task::Confirm);
        }
    }
    Month { nodes, runs }
}

impl Node {
    fn benchmark(&mut self, config: &Config, now: u64) -> Finding {
        let mut failures = Vec::new();
        loop {
            let finding = self
                .record
                .fail_if_it_worked_before(self.machine.benchmark(config, now), "");
            if !is_measured_again(&finding, &failures) {
                return finding;
            }
            failures.push(finding);
        }
    }

    /// If it was drained before it had a fault, the episode that it was drained for.
    fn false_drain(&self) -> Option<Option<Kind>> {
        let (at, _) = self.drained.as_ref()?;
        let is_on =
            |episode: &&Episode| episode.start <= *at && episode.end.is_some_and(|end| *at < end);
        let longest = self
            .machine
            .episodes
            .iter()
            .filter(is_on)
            .min_by_key(|episode| episode.start);
        let is_early = self.machine.fault().is_none_or(|fault| *at < fault.start);
        is_early.then_some(longest.map(|episode| episode.kind))
    }
}

impl Month {
    fn false_drains(&self) -> usize {
        let mut by_kind = BTreeMap::<String, usize>::new();
        for kind in self.nodes.iter().filter_map(Node::false_drain) {
            *by_kind
                .entry(kind.map_or("Benchmark".into(), |kind| format!("{kind:?}")))
                .or_default() += 1;
        }
        let all = by_kind.values().sum();
        println!("{all} healthy nodes were drained: {by_kind:?}");
        all
    }
}

#[test]
fn few_healthy_nodes_are_drained_and_every_faulty_one_is_for_its_own_fault() {
    let month = live(true, 1000, 30, 1);
    let mut slowest = BTreeMap::new();
    for node in month
        .nodes
        .iter()
        .filter(|node| node.false_drain().is_none())
    {
        let Some(fault) = node.machine.fault() else {
            continue;
        };
        let (at, reason) = (node.drained.as_ref()).unwrap_or_else(|| panic!("missed {fault:?}"));
        let (_, words, within) = FAULTS.iter().find(|own| own.0 == fault.kind).unwrap();
        assert!(reason.contains(words), "{fault:?}: {reason}");
        assert!(at - fault.start <= *within, "{fault:?}: drained at {at}");
        let minutes = slowest.entry(fault.kind).or_default();
        *minutes = u64::max(*minutes, (at - fault.start) / 60);
    }
    assert_eq!(slowest.len(), FAULTS.len());
    let episodes = month.nodes.iter().flat_map(|node| &node.machine.episodes);
    let harmless = episodes.filter(|e| NOISE.iter().any(|(kind, ..)| *kind == e.kind));
    println!(
        "{} runs, {} harmless episodes",
        month.runs,
        harmless.count()
    );
    println!("The longest from a fault to its drain, in minutes: {slowest:?}");
    assert!(month.false_drains() <= 25);
}

#[test]
fn the_same_noise_drains_many_when_every_failure_is_confirmed_after_a_minute() {
    assert!(live(false, 100, 10, 1).false_drains() >= 10);
}

#[test]
#[ignore = "it only prints the figure that the manual compares with"]
fn the_whole_month_when_every_failure_is_confirmed_after_a_minute() {
    assert!(live(false, 1000, 30, 1).false_drains() >= 100);
}
