use gpuwarden_fleet::SECTIONS;
use gpuwarden_fleet::calibrate::Samples;
use gpuwarden_fleet::sweep::{Past, Sweep, with_partners};
use gpuwarden_policy::config::{Config, Source};
use gpuwarden_policy::machine::Catalog;
use gpuwarden_policy::units::Span;

use crate::briefs;
use crate::model::Fault::*;
use crate::model::*;

#[test]
fn with_no_limit_an_outlier_is_only_warned_of() {
    let mut fleet = Fleet::new(32, 32, 0).with(&[(5, Slow(0.8)), (9, Slow(0.95))]);
    (fleet.has_limit, fleet.noise) = (false, 0.005);
    assert_eq!(
        briefs(&fleet.sweep()),
        ["warn outlier n5", "skip no-limit usual"]
    );
}

#[test]
fn a_fall_against_its_own_history_is_warned_of_once_if_all_fell() {
    let mut fleet = Fleet::new(8, 8, 0);
    let earlier = fleet.sweep().members[0].measured;
    let faster = earlier.map(|mut measured| {
        measured.busbw *= 1.2;
        measured
    });
    fleet.selection.participants[3].usual = faster;
    assert_eq!(briefs(&fleet.sweep()), ["warn fell n3"]);
    fleet
        .selection
        .participants
        .iter_mut()
        .for_each(|node| node.usual = faster);
    assert_eq!(briefs(&fleet.sweep()), ["warn most-pairs-low usual"]);
}

#[test]
fn a_node_is_due_when_its_result_or_its_own_checks_expire() {
    let mut sweep = Fleet::new(8, 8, 0)
        .with(&[(0, Slow(0.5)), (7, Busy)])
        .sweep();
    sweep.members[2].checks_expire_at = Some(20 * 3600);
    let mut past = Past::default();
    past.add(&sweep);
    let due =
        |hours: u64| {
            Vec::from_iter((0..8).filter(|node| {
                past.is_due(&format!("n{node}"), Span::secs(48 * 3600), hours * 3600)
            }))
        };
    assert_eq!(
        [due(1), due(13), due(21)],
        [vec![7], vec![0, 7], vec![0, 2, 7]]
    );
    assert_eq!(due(48).len(), 8);
}

#[test]
fn a_lone_node_gets_three_partners_under_its_own_switch() {
    let mut participants = Fleet::new(18, 6, 0).selection.participants;
    (participants[6].is_idle, participants[8].obstacle) = (false, Some("it is down".into()));
    let chosen = with_partners(participants, |node| node.name == "n7");
    assert_eq!(
        Vec::from_iter(chosen.iter().map(|node| &node.name)),
        ["n7", "n9", "n10", "n11"]
    );
}

fn learn(sweep: &Sweep) -> (String, Option<gpuwarden_fleet::calibrate::Learned>) {
    let mut samples = Samples::default();
    samples.add(sweep);
    let (finding, limit) = samples.learn(&Catalog::built_in()).remove(0);
    (finding.code, limit)
}

#[test]
fn a_learned_limit_is_unmoved_by_bad_nodes_names_them_and_is_a_config() {
    let mut fleet = Fleet::new(64, 64, 0).with(&[(3, Slow(0.1)), (20, Slow(0.7)), (41, Slow(0.8))]);
    (fleet.has_limit, fleet.noise) = (false, 0.01);
    let limit = learn(&fleet.sweep()).1.unwrap();
    assert_eq!(limit.would_drain, ["n20", "n3", "n41"]);
    assert!((limit.fail_below / LIMIT - 1.0).abs() < 0.01, "{limit:?}");
    let text = format!("[machines.usual]\ngpus = 8\n{}", limit.to_toml());
    let config = Config::resolve(
        &[Source {
            name: "learned.toml".into(),
            text,
        }],
        "n1",
        &SECTIONS,
    )
    .unwrap();
    let read = &config.machines.find("usual").unwrap().limits[0];
    assert_eq!(
        (read.nodes, read.size.0, read.fail_below.0),
        (2, 8 << 30, limit.fail_below)
    );
}

#[test]
fn it_refuses_too_few_or_scattered_results_and_warns_of_a_slow_fleet() {
    assert_eq!(
        learn(&Fleet::new(6, 8, 0).sweep()),
        ("too-few-samples".into(), None)
    );
    let mut scattered = Fleet::new(64, 64, 0);
    (scattered.has_limit, scattered.noise) = (false, 0.2);
    assert_eq!(learn(&scattered.sweep()), ("too-scattered".into(), None));
    let slow = Fleet::new(8, 8, 0)
        .with(&Vec::from_iter((0..8).map(|node| (node, Slow(0.5)))))
        .sweep();
    assert_eq!(learn(&slow).0, "fleet-below-published");
}
