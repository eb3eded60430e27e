use gpuwarden_fleet::sweep::{Evidence, Purpose};
use gpuwarden_policy::finding::Verdict;
use proptest::prelude::*;

use crate::briefs;
use crate::model::Fault::*;
use crate::model::*;

#[test]
fn among_4096_nodes_it_finds_every_bad_one_and_no_other_in_three_rounds() {
    for seed in 0..5 {
        let mut fleet = Fleet::large(seed);
        let sweep = fleet.sweep();
        assert_eq!(
            (blamed(&sweep), rounds(&sweep)),
            (fleet.bad_names(), 3),
            "seed {seed}"
        );
    }
}

#[test]
fn a_healthy_fleet_takes_one_job_per_pair_and_one_per_switch() {
    let sweep = Fleet::new(16, 4, 0).sweep();
    assert_eq!((briefs(&sweep), sweep.trials.len()), (vec![], 8 + 4));
    assert!(
        sweep
            .members
            .iter()
            .all(|member| member.verdict == Verdict::Pass)
    );
}

#[test]
fn each_fault_is_named_as_what_it_is() {
    let faults = [
        (0, Slow(0.5)),
        (1, Slow(0.6)),
        (9, Rail(3)),
        (18, Breaks("hang")),
        (20, Breaks("no-library")),
        (27, Busy),
        (32, Slow(0.5)),
    ];
    let mut fleet = Fleet::new(33, 11, 0).with(&faults);
    fleet.bad_uplinks.insert(1);
    let sweep = fleet.sweep();
    let expected = [
        "fail bad-uplink leaf1",
        "fail below-limit n0",
        "fail below-limit n1",
        "fail slow-rail n9",
        "fail hang n18",
        "fail below-limit n32",
        "error no-library n20",
        "skip not-tested n27",
    ];
    assert_eq!(briefs(&sweep), expected);
    assert_eq!(sweep.findings[3].subject, "GPU 3 (rdma3)");
}

#[test]
fn when_most_pairs_fail_nobody_is_blamed() {
    for (nodes, bad, most_rounds) in [(64, 64, 1), (64, 40, 1), (6, 4, 3), (4, 4, 3), (2, 1, 2)] {
        let sweep = Fleet::new(nodes, 64, 0)
            .with(&Vec::from_iter((0..bad).map(|node| (node, Slow(0.5)))))
            .sweep();
        assert_eq!(
            (briefs(&sweep), rounds(&sweep)),
            (vec!["error most-pairs-fail usual".into()], most_rounds),
            "{bad} of {nodes}"
        );
    }
}

#[test]
fn a_switch_is_not_taken_for_its_nodes() {
    let dead = Fleet::new(16, 4, 0)
        .with(&[4, 5, 6, 7].map(|node| (node, Slow(0.5))))
        .sweep();
    assert_eq!(briefs(&dead), ["fail bad-switch leaf1"]);
    for (switches, bad, expected) in [
        (2, &[0][..], &["fail bad-spine leaf[0-1]"][..]),
        (
            4,
            &[0, 2],
            &["fail bad-uplink leaf0", "fail bad-uplink leaf2"],
        ),
    ] {
        let mut fleet = Fleet::new(4 * switches, 4, 0);
        fleet.bad_uplinks.extend(bad);
        assert_eq!(briefs(&fleet.sweep()), expected);
    }
}

#[test]
fn machines_that_slurm_cannot_tell_apart_are_paired_again_with_their_own_kind() {
    let sweep = Fleet::new(8, 8, 0)
        .with(&[1, 2, 7].map(|node| (node, OtherMachine)))
        .with(&[(0, Slow(0.5))])
        .sweep();
    assert_eq!(briefs(&sweep), ["fail below-limit n0"]);
    assert_eq!(sweep.members[7].machine.as_deref(), Some("other"));
}

#[test]
fn busy_nodes_are_paired_with_each_other_and_those_out_of_service_with_none() {
    let mut fleet = Fleet::new(5, 8, 0);
    let nodes = &mut fleet.selection.participants;
    (nodes[0].is_idle, nodes[3].is_idle, nodes[2].obstacle) =
        (false, false, Some("it is down".into()));
    let first = Evidence::new(&fleet.selection, &[]).next_round();
    assert_eq!(
        Vec::from_iter(first.iter().map(|job| job.nodes.join("+"))),
        ["n1+n4", "n0+n3"]
    );
    assert_eq!(fleet.sweep().findings[0].message, "not tested: it is down");
}

#[test]
fn a_partner_that_goes_bad_does_not_convict_the_suspect() {
    let mut fleet = Fleet::new(8, 8, 0).with(&[(0, Slow(0.5))]);
    let mut trials = Vec::new();
    for round in 1..9 {
        for job in Evidence::new(&fleet.selection, &trials).next_round() {
            if round == 2 && job.nodes[0] == "n1" {
                fleet
                    .faults
                    .insert(job.nodes[1][1..].parse().unwrap(), Slow(0.5));
            }
            trials.push(fleet.run(round, &job));
        }
    }
    let (members, _) = Evidence::new(&fleet.selection, &trials).conclude();
    assert_eq!(
        [members[0].verdict, members[1].verdict],
        [Verdict::Fail, Verdict::Pass]
    );
}

#[test]
fn a_fabric_that_breaks_during_the_sweep_convicts_no_healthy_node() {
    let sweep_with_outage = |last_round| {
        let (mut fleet, mut jobs) = (Fleet::new(32, 32, 0).with(&[(0, Slow(0.5))]), 0);
        fleet.sweep_with(|trial| {
            jobs += 1;
            if jobs > 12 && trial.round <= last_round {
                (trial.finding.verdict, trial.finding.code) = (Verdict::Error, "hang".into());
            }
        })
    };
    let lasting = sweep_with_outage(u32::MAX);
    assert_eq!(blamed(&lasting), [].into());
    let last = lasting.findings.iter().rfind(|f| f.code == "unconfirmed");
    assert!(last.unwrap().message.contains("so did good nodes"));
    assert_eq!(blamed(&sweep_with_outage(3)), ["n0".into()].into());
}

#[test]
fn a_wrong_value_is_not_hidden_behind_a_mild_warning() {
    let sweep = Fleet::new(8, 8, 0).sweep_with(|trial| match (&*trial.nodes[0], trial.round) {
        ("n0", 3) => {
            (trial.finding.verdict, trial.finding.hard) = (Verdict::Fail, true);
            trial.finding.message = "returned wrong values".into();
        }
        ("n0", _) => trial.finding.verdict = Verdict::Warn,
        _ => {}
    });
    // One such pair does not show whose it was.
    assert_eq!(
        briefs(&sweep),
        ["warn intermittent n0", "warn intermittent n4"]
    );
    assert!(sweep.findings[0].message.ends_with("returned wrong values"));
}

#[test]
fn a_group_that_fails_only_as_a_whole_is_bisected() {
    for (together, named) in [
        (vec![1, 2], "n[1-2]"),
        (vec![2, 13], "n[2,13]"),
        (vec![], ""),
    ] {
        let mut fleet = Fleet::new(32, 32, 0);
        (fleet.selection.group, fleet.bad_together) = (Some(16), together);
        let sweep = fleet.sweep();
        assert_eq!(
            briefs(&sweep),
            Vec::from_iter((!named.is_empty()).then(|| format!("fail group-fails {named}")))
        );
        assert!(
            sweep
                .trials
                .iter()
                .any(|trial| trial.purpose == Purpose::Group)
        );
        assert_eq!(blamed(&sweep), [].into());
    }
}

proptest! {
    #![proptest_config(proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 1000,
        ..Default::default()
    })]

    #[test]
    fn any_fleet_comes_to_an_end_with_no_good_node_blamed_and_no_bad_one_passed(
        nodes in 1..40usize,
        per_switch in 1..12usize,
        faults in prop::collection::vec((0..40usize, prop::sample::select(vec![Slow(0.5), Rail(1), Breaks("crash"), Busy, OtherMachine])), 0..8),
        bad_uplinks in prop::collection::btree_set(0..6usize, 0..3),
        group in prop::option::of(3..9usize),
    ) {
        let mut fleet = Fleet::new(nodes, per_switch, 0).with(&faults);
        (fleet.bad_uplinks, fleet.selection.group) = (bad_uplinks, group);
        let sweep = fleet.sweep();
        for (node, member) in sweep.members.iter().enumerate() {
            let is_bad = matches!(fleet.faults.get(&node), Some(Slow(_) | Rail(_) | Breaks(_)));
            prop_assert_ne!(member.verdict, if is_bad { Verdict::Pass } else { Verdict::Fail }, "{}: {:?}", node, briefs(&sweep));
        }
        for found in sweep.findings.iter().filter(|found| found.code == "bad-uplink") {
            prop_assert!(fleet.bad_uplinks.contains(&found.subject[4..].parse().unwrap()), "{:?}", found);
        }
    }
}
