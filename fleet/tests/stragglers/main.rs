//! The straggler verdict, on modelled pipelines.

mod model;
mod settings;
mod trials;

use std::num::NonZeroU32;

use gpuwarden_bench::workload::LastCalls;
use gpuwarden_fleet::stragglers::of_trouble;
use gpuwarden_policy::units::Span;
use model::{Fault, Fleet, Part, World};
use trials::{KINDS, METHOD, brief, trial};

fn fault(part: Part, node: usize, gpu: usize) -> Fault {
    Fault {
        part,
        node,
        gpu,
        chance: 0.05,
        delay: 20e3,
    }
}

fn with(nodes: usize, gpus: usize, faults: impl IntoIterator<Item = Fault>) -> Fleet {
    Fleet {
        faults: faults.into_iter().collect(),
        ..Fleet::healthy(nodes, gpus)
    }
}

fn verdict(fleet: &Fleet) -> Vec<String> {
    fleet.test(7).0.iter().map(brief).collect()
}

#[test]
fn the_verdict_is_exactly_right_in_99_of_100_seeded_fleets() {
    let outcomes = (0..400).map(|seed| trial(KINDS[seed % KINDS.len()].1, seed as u64));
    let wrong = Vec::from_iter(outcomes.filter_map(Result::err));
    assert!(wrong.len() <= 4, "{METHOD}\n{}", wrong.join("\n"));
}

#[test]
fn those_that_wait_are_as_slow_as_the_straggler_and_only_it_is_marked() {
    let (findings, heatmaps) = with(8, 2, [fault(Part::Sends, 5, 1)]).test(7);
    let found = Vec::from_iter(findings.iter().map(brief));
    assert_eq!(found, ["fail straggler GPU 1 (rail rdma1) n5"]);
    assert!(findings[0].message.ends_with("with n4 and with n6"));
    for lane in &heatmaps[0].lanes {
        assert_eq!(lane.ms.len(), heatmaps[0].events.len());
        let slow = lane.ms.iter().filter(|ms| **ms >= 8.0).count();
        assert_eq!(slow >= 10, lane.gpu == 1, "{lane:?}");
        assert_eq!(
            lane.origins.is_empty(),
            (&*lane.node, lane.gpu) != ("n5", 1)
        );
        assert!(lane.origins.iter().all(|at| lane.ms[*at] >= 20.0));
    }
}

#[test]
fn a_fault_at_either_end_of_the_node_list_is_named_in_rings_odd_and_even() {
    for (nodes, node) in [(3, 0), (3, 2), (4, 0), (4, 3)] {
        for part in [Part::Host, Part::Sends, Part::Receives] {
            let expected = format!("fail straggler GPU 0 (rail rdma0) n{node}");
            assert_eq!(verdict(&with(nodes, 1, [fault(part, node, 0)])), [expected]);
        }
    }
}

#[test]
fn clocks_that_run_a_tenth_apart_change_nothing() {
    let mut fleet = with(9, 1, [fault(Part::Receives, 4, 0)]);
    fleet.drift = 0.1;
    assert_eq!(verdict(&fleet), ["fail straggler GPU 0 (rail rdma0) n4"]);
}

#[test]
fn of_two_nodes_only_one_that_pauses_can_be_named() {
    assert_eq!(
        verdict(&with(2, 2, [fault(Part::Sends, 1, 1)])),
        ["warn slow-link GPU 1 (rail rdma1) between n0 and n1"]
    );
    assert_eq!(
        verdict(&with(2, 2, [fault(Part::Host, 1, 1)])),
        ["fail straggler GPU 1 (rail rdma1) n1"]
    );
}

#[test]
fn a_node_between_two_stragglers_is_not_blamed() {
    let fleet = with(8, 1, [2, 4].map(|node| fault(Part::Adapter, node, 0)));
    assert_eq!(
        verdict(&fleet),
        ["warn slow-links GPU 0 (rail rdma0) on every link of n[2-4]"]
    );
}

#[test]
fn a_rail_that_is_slow_all_along_blames_no_node() {
    let fleet = with(6, 4, (0..6).map(|node| fault(Part::Path, node, 2)));
    assert_eq!(
        verdict(&fleet),
        ["warn slow-rail GPU 2 (rail rdma2) on every link"]
    );
}

#[test]
fn a_noisy_fleet_blames_no_node_and_still_shows_one_that_is_worse() {
    let mut fleet = Fleet::healthy(16, 2);
    fleet.hiccups = 0.005;
    assert_eq!(verdict(&fleet), ["warn widespread"]);
    fleet.faults.push(fault(Part::Host, 3, 1));
    assert_eq!(
        verdict(&fleet),
        ["fail straggler GPU 1 (rail rdma1) n3", "warn widespread"]
    );
}

#[test]
fn a_threshold_that_every_exchange_reaches_blames_no_node() {
    let mut fleet = with(8, 1, [fault(Part::Sends, 3, 0)]);
    fleet.rate = 3.0;
    assert_eq!(verdict(&fleet), ["error all-slow"]);
}

#[test]
fn delays_that_no_sender_sees_are_not_a_pass() {
    let mut fleet = with(8, 1, [fault(Part::Path, 3, 0)]);
    (fleet.buffered, fleet.hiccups) = (1.0, 0.0);
    assert_eq!(verdict(&fleet), ["warn unexplained GPU 0 (rail rdma0)"]);
}

#[test]
fn an_unfinished_test_is_no_pass_and_names_no_end_of_a_link() {
    for (fleet, expected) in [
        (Fleet::healthy(4, 1), None),
        (
            with(4, 1, [fault(Part::Sends, 1, 0)]),
            Some("warn slow-link GPU 0 (rail rdma0) between n1 and n2"),
        ),
    ] {
        let (mut investigation, mut world) = (fleet.investigation(), World::new(&fleet, 7));
        for _ in 0..9 {
            investigation.record(&world.batch(investigation.round().unwrap()));
        }
        let found = Vec::from_iter(investigation.conclude().0.iter().map(brief));
        assert_eq!(found, Vec::from_iter(expected));
    }
}

#[test]
fn a_slow_exchange_is_kept_with_those_around_it() {
    let mut fleet = Fleet::healthy(4, 1);
    (fleet.hiccups, fleet.settings.keep_events) = (0.0, 2);
    assert!(fleet.test(7).1[0].events.is_empty());
    let (mut investigation, mut world) = (fleet.investigation(), World::new(&fleet, 7));
    while let Some(round) = investigation.round() {
        let mut batch = world.batch(round);
        batch[1][50].0.micros += 9000 * u32::from(round.batch == 3);
        investigation.record(&batch);
    }
    assert_eq!(
        investigation.conclude().1[0].events,
        [348, 349, 350, 351, 352]
    );
}

#[test]
fn a_large_fleets_result_is_bounded_and_shows_its_origins() {
    let stuck = |node| Fault {
        chance: 0.2,
        ..fault(Part::Host, node, 0)
    };
    let mut fleet = with(1200, 1, (1000..1070).map(stuck));
    fleet.settings.batches = NonZeroU32::new(3).unwrap();
    let (findings, heatmaps) = fleet.test(7);
    assert_eq!(findings.len(), 65);
    assert_eq!(findings[64].message, "6 lesser faults not listed");
    let (events, lanes) = (&heatmaps[0].events, &heatmaps[0].lanes);
    assert_eq!((events.len(), lanes.len()), (200, 512));
    assert!(events.is_sorted());
    for node in findings.iter().flat_map(|found| &found.node) {
        let lane = lanes.iter().find(|lane| lane.node == *node);
        assert!(!lane.unwrap().origins.is_empty());
    }
}

#[test]
fn a_hang_names_a_node_only_if_its_rank_is_not_simply_waiting() {
    let hang = |odd_call: &str| {
        let calls = ["cuStreamQuery", odd_call, "cuStreamQuery"].map(|call| Some(call.into()));
        let name = |rank| (format!("rank {rank}"), format!("n{rank}"));
        let ranks = LastCalls((0..).zip(calls).collect());
        of_trouble(&ranks.trouble(6, "running", Span::secs(9), name)).node
    };
    assert_eq!(hang("cuStreamQuery"), None);
    assert_eq!(hang("ncclSend").unwrap(), "n1");
}
