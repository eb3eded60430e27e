//! What a drain must rest on, and when a check that cannot run is a failure.

use gpuwarden_tests::sim::Benchmark::*;

use super::*;
use crate::health::{REASON, SLOW, age, measurements, will_measure};

#[test]
fn a_driver_mismatch_fails_a_node_that_passed_before_softly() {
    let cluster = cluster(2, &(draining_for("'gpu'") + "max_nodes = 0"));
    let (passed, new) = (cluster.node(1), cluster.node(2));
    assert_eq!(passed.health_check().code, 0);
    for node in [passed, new] {
        node.sim(|state| state.installed_driver = "580.105.08".into());
    }
    assert_eq!(
        (passed.health_check().code, passed.drain_reason()),
        (2, None)
    );
    for node in [passed, new] {
        node.configure(&draining_for("'gpu'"));
    }
    assert_eq!((new.health_check().code, new.drain_reason()), (3, None));
    passed.health_check();
    has(passed.drain_reason().unwrap(), "it worked here before");
}

#[test]
fn a_benchmark_that_always_hangs_fails_a_node_that_passed_before_with_the_same_settings() {
    let config = format!(
        "{}[bandwidth]\ntimeout = '3s'\n",
        draining_for("'bandwidth'")
    );
    let cluster = cluster(1, &config);
    let node = cluster.node(1);
    let is_drained_after = |results: &[_]| {
        will_measure(node, results);
        node.health_check();
        age(node, 86_400);
        node.drain_reason().is_some()
    };
    assert!(!is_drained_after(&[Busbw(476.0)]));
    assert!(!is_drained_after(&[Crash, Crash, Busbw(476.0)]));
    assert!(!is_drained_after(&[Usage]), "that is a fault of the set-up");
    node.configure(&format!("{config}env.NCCL_BUFFSIZE = 1"));
    assert!(
        !is_drained_after(&[Crash]),
        "the new setting may be the cause"
    );
    node.configure(&config);
    assert!(is_drained_after(&[Stall]));
    has(node.drain_reason().unwrap(), "it worked here before");
}

#[test]
fn a_withheld_drain_waits_for_a_new_measurement() {
    let cluster = cluster(3, &(draining_for("'bandwidth'") + "max_nodes = 1"));
    let [recovers, stays_slow] = [1, 2].map(|number| cluster.node(number));
    recovers.ok("scontrol update nodename=n3 state=drain reason='gpuwarden: theirs'");
    for node in [recovers, stays_slow] {
        will_measure(node, &[SLOW]);
        node.health_check();
        node.health_check();
        assert_eq!((measurements(node), node.drain_reason()), (2, None));
    }
    will_measure(recovers, &[Busbw(476.0)]);
    cluster.node(3).undrain();
    assert_eq!(
        (
            recovers.health_check().code,
            measurements(recovers),
            recovers.drain_reason()
        ),
        (0, 3, None)
    );
    assert_eq!(history(recovers, ""), "fault withheld cleared");
    stays_slow.health_check();
    assert_eq!(
        (measurements(stays_slow), stays_slow.drain_reason()),
        (4, Some(REASON.into()))
    );
}
