//! The pre-flight's plan and its decision, on modelled allocations.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use gpuwarden_fleet::measure::MULTI_NODE_NVLINK;
use gpuwarden_fleet::preflight::outcome::{Next, Outcome, Rules};
use gpuwarden_fleet::preflight::plan::{Fabric, test_fabric};
use gpuwarden_fleet::sweep::{Planned, Trial};
use gpuwarden_policy::finding::Verdict;

use crate::model::{Fault, Fleet};

struct Allocation {
    fleet: Fleet,
    /// How many times tests have been started, which is what takes the time.
    rounds: usize,
    most_rounds: usize,
    change: fn(&mut Trial),
}

impl Fabric for Allocation {
    fn run(&mut self, round: u32, tests: &[Planned]) -> Result<Vec<Trial>> {
        ensure!(self.rounds < self.most_rounds, "the time is up");
        self.rounds += 1;
        let nodes = Vec::from_iter(tests.iter().flat_map(|test| &test.nodes));
        assert_eq!(BTreeSet::from_iter(&nodes).len(), nodes.len());
        let mut trials = Vec::from_iter(tests.iter().map(|test| self.fleet.run(round, test)));
        trials.iter_mut().for_each(self.change);
        Ok(trials)
    }

    fn switches(&mut self) -> BTreeMap<String, String> {
        let nodes = self.fleet.selection.participants.iter();
        nodes
            .map(|node| (node.name.clone(), node.switch.clone().unwrap()))
            .collect()
    }
}

fn preflight(fleet: Fleet, most_rounds: usize) -> (Outcome, usize) {
    preflight_with(fleet, most_rounds, |_| {})
}

/// `change` may alter each trial as it arrives.
fn preflight_with(fleet: Fleet, most_rounds: usize, change: fn(&mut Trial)) -> (Outcome, usize) {
    let nodes = Vec::from_iter(
        fleet
            .selection
            .participants
            .iter()
            .map(|it| (it.name.clone(), it.build.clone())),
    );
    let mut allocation = Allocation {
        fleet,
        rounds: 0,
        most_rounds,
        change,
    };
    let (trials, together) = test_fabric(&nodes, &mut allocation);
    let nodes = nodes.into_iter().map(|(name, _)| name).collect();
    (
        Outcome {
            nodes,
            trials,
            together,
            ..Outcome::default()
        },
        allocation.rounds,
    )
}

fn blamed(outcome: &Outcome) -> BTreeSet<String> {
    outcome.failures().map(|(node, _)| node.clone()).collect()
}

#[test]
fn a_good_allocation_of_any_size_has_every_rail_tested_in_at_most_three_rounds() {
    for count in (2..40).chain([1023, 4096]) {
        let (outcome, rounds) = preflight(Fleet::new(count, 16, 1), usize::MAX);
        assert_eq!(outcome.next(Rules::default()), Next::Start);
        assert_eq!(rounds, 1 + count % 2 + usize::from(count > 2), "{count}");
        let pairs = outcome.trials.iter().filter(|trial| trial.nodes.len() == 2);
        assert_eq!(
            BTreeSet::from_iter(pairs.flat_map(|it| &it.nodes)).len(),
            count
        );
        assert_eq!(outcome.trials.last().unwrap().nodes.len(), count);
    }
}

#[test]
fn bad_nodes_are_found_and_no_others_in_a_number_of_rounds_that_does_not_grow() {
    let mut random = fastrand::Rng::with_seed(1);
    for number in 0..300 {
        let count = if number % 30 == 0 {
            2048
        } else {
            random.usize(3..70)
        };
        let mut fleet = Fleet::new(count, 16, number);
        fleet.noise = 0.01;
        for _ in 0..random.usize(1..=1 + count / 12) {
            let fault = random.choice([Fault::Slow(0.5), Fault::Rail(3), Fault::Breaks("hang")]);
            fleet.faults.insert(random.usize(..count), fault.unwrap());
        }
        let bad = fleet.bad_names();
        let (outcome, rounds) = preflight(fleet, usize::MAX);
        assert!(blamed(&outcome).is_subset(&bad), "{number}");
        // A node that is alone under its switch cannot be told from that switch's uplink.
        assert!(
            blamed(&outcome) == bad || (1..4).contains(&(count % 16)),
            "{number}"
        );
        assert!(
            outcome.verdict() > Verdict::Warn && rounds <= 16,
            "{number}: {rounds}"
        );
    }
}

#[test]
fn what_fails_only_as_a_group_is_narrowed_down_in_logarithmic_rounds_and_blames_nobody() {
    for count in [8usize, 64, 512, 4096] {
        let mut fleet = Fleet::new(count, count, 1);
        fleet.bad_together = vec![1, count - 2];
        let (outcome, rounds) = preflight(fleet, usize::MAX);
        assert_eq!(outcome.together[0].subject, format!("n[1,{}]", count - 2));
        assert!(rounds <= 14 * count.ilog2() as usize, "{count}: {rounds}");
        assert_eq!(outcome.next(Rules::default()), Next::StartWithWarning);
    }
}

#[test]
fn a_bad_uplink_blames_no_node_wherever_the_allocation_begins() {
    for count in 3..40 {
        let mut fleet = Fleet::new(count, 5, 1);
        fleet.bad_uplinks.insert((count - 1) / 5);
        let (outcome, _) = preflight(fleet, usize::MAX);
        assert_eq!(blamed(&outcome), BTreeSet::new(), "{count}");
        assert_eq!(outcome.verdict() > Verdict::Warn, count > 5, "{count}");
    }
}

#[test]
fn a_preflight_that_is_cut_short_never_passes_and_blames_only_on_whole_evidence() {
    let fleet = || Fleet::new(8, 8, 1).with(&[(2, Fault::Rail(0))]);
    for most in 0..preflight(fleet(), usize::MAX).1 {
        let (outcome, _) = preflight(fleet(), most);
        assert!(outcome.verdict() > Verdict::Warn);
        assert_eq!(blamed(&outcome).len(), usize::from(most >= 3), "{most}");
        assert_eq!(outcome.good_nodes().contains(&&"n2".to_owned()), most == 0);
    }
}

#[test]
fn the_job_is_requeued_if_it_can_be_and_never_in_a_dry_run() {
    let (bad, _) = preflight(
        Fleet::new(4, 4, 1).with(&[(0, Fault::Slow(0.5))]),
        usize::MAX,
    );
    let (doubtful, _) = preflight(
        Fleet::new(2, 4, 1).with(&[(0, Fault::Slow(0.5))]),
        usize::MAX,
    );
    for (outcome, [dry_run, must_pass, may_requeue], next) in [
        (&bad, [false, false, true], Next::Requeue),
        (&bad, [false, false, false], Next::Refuse),
        (&bad, [true, false, true], Next::StartWithWarning),
        (&doubtful, [false, false, true], Next::StartWithWarning),
        (&doubtful, [false, true, true], Next::Refuse),
    ] {
        assert_eq!(
            outcome.next(Rules {
                dry_run,
                must_pass,
                may_requeue
            }),
            next
        );
    }
}

fn has(trial: &Trial, node: &str) -> bool {
    trial.nodes.iter().any(|own| own == node)
}

fn slow_down(trial: &mut Trial, share: f64) {
    trial.finding.measured.as_mut().unwrap().busbw *= share;
}

#[test]
fn without_any_limit_a_node_with_slow_rails_is_found_by_the_others() {
    for count in [4, 5, 8, 500] {
        let mut fleet = Fleet::new(count, count, 1);
        fleet.has_limit = false;
        let (outcome, rounds) = preflight_with(fleet, usize::MAX, |trial| {
            if has(trial, "n2") {
                slow_down(trial, 0.5);
                trial.rails.iter_mut().for_each(|rail| rail.busbw /= 2.0);
            }
        });
        assert_eq!(blamed(&outcome), BTreeSet::from(["n2".into()]), "{count}");
        assert!(rounds <= 6, "{count}: {rounds}");
    }
}

#[test]
fn a_node_that_fails_only_in_groups_is_found() {
    let change = |trial: &mut Trial| {
        if has(trial, "n5") && trial.nodes.len() > 2 {
            slow_down(trial, 0.3);
        }
    };
    for count in [8, 33] {
        let (outcome, _) = preflight_with(Fleet::new(count, count, 1), usize::MAX, change);
        assert_eq!(outcome.troubles(Verdict::Pass).len(), 1);
        assert_eq!(blamed(&outcome), BTreeSet::from(["n5".into()]), "{count}");
    }
    let (cut_short, _) = preflight_with(Fleet::new(8, 8, 1), 4, change);
    assert!(cut_short.troubles(Verdict::Warn)[0].starts_with("n[4-7] failed together"));
}

#[test]
fn a_group_may_be_far_slower_than_a_pair_that_nvlink_joins() {
    let (outcome, rounds) = preflight_with(Fleet::new(36, 18, 1), usize::MAX, |trial| match trial
        .nodes
        .len()
    {
        2 => {
            _ = trial
                .finding
                .conditions
                .insert(MULTI_NODE_NVLINK.into(), "used".into())
        }
        _ => slow_down(trial, 0.2),
    });
    assert_eq!((outcome.next(Rules::default()), rounds), (Next::Start, 2));
}
