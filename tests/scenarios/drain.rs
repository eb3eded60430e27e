//! What follows from a failure.

use gpuwarden_tests::sim::Benchmark::*;

use crate::health::{REASON, SLOW, age, measurements, will_measure};
use crate::*;

#[test]
fn the_default_is_a_dry_run() {
    let cluster = cluster(1, "");
    let node = cluster.node(1);
    node.ok("rm /etc/gpuwarden/gpuwarden.toml");
    will_measure(node, &[SLOW]);
    assert_eq!(node.health_check().code, 2);
    node.wait_for_syslog(&format!("would drain: {REASON}"));
    assert_eq!(node.drain_reason(), None);

    node.configure(DRAINING);
    node.health_check();
    assert_eq!(node.drain_reason().unwrap(), REASON);
}

#[test]
fn an_administrators_reason_or_state_is_never_replaced() {
    let cluster = cluster(1, DRAINING);
    let node = cluster.node(1);
    will_measure(node, &[WrongValues]);
    for (state, shown) in [("drain", "idle+drain"), ("down", "down")] {
        node.ok(&format!(
            "scontrol update nodename=n1 state={state} reason='ticket 7|State=IDLE'"
        ));
        assert_eq!(node.health_check().code, 0);
        has(node.sh("gpuwarden check --apply").out, "left alone because");
        has(node.state(), shown);
        assert_eq!(node.ok("sinfo -h -p gpu -o %E"), "ticket 7|State=IDLE");
    }
}

#[test]
fn a_drain_by_an_administrator_during_the_benchmark_is_kept() {
    let cluster = cluster(1, DRAINING);
    let node = cluster.node(1);
    will_measure(node, &[SLOW, Stall]);
    std::thread::scope(|scope| {
        scope.spawn(|| node.health_check());
        gpuwarden_tests::lab::wait_for("the second run", || measurements(node) == 2);
        node.ok("scontrol update nodename=n1 state=drain reason=mine");
        will_measure(node, &[SLOW]);
    });
    assert_eq!(node.drain_reason().unwrap(), "mine");
}

#[test]
fn after_a_manual_resume_only_a_new_measurement_drains() {
    let cluster = cluster(1, DRAINING);
    let node = cluster.node(1);
    will_measure(node, &[SLOW]);
    node.health_check();
    node.ok("scontrol update nodename=n1 state=resume");
    node.health_check();
    assert_eq!((measurements(node), node.drain_reason()), (2, None));
    age(node, 3600);
    node.health_check();
    assert_eq!(
        (measurements(node), node.drain_reason()),
        (4, Some(REASON.into()))
    );
}

#[test]
fn a_pass_does_not_undrain() {
    let cluster = cluster(1, DRAINING);
    let node = cluster.node(1);
    will_measure(node, &[SLOW, SLOW, Busbw(476.0)]);
    node.health_check();
    age(node, 3600);
    assert_eq!(node.health_check().code, 0);
    assert_eq!(
        (measurements(node), node.drain_reason()),
        (3, Some(REASON.into()))
    );
}

#[test]
fn nodes_that_fail_at_once_keep_to_the_budget_but_a_hard_fault_does_not() {
    let cluster = cluster(4, &format!("{DRAINING}max_nodes = 1"));
    let (slow, last) = cluster.nodes.split_at(3);
    std::thread::scope(|scope| {
        for node in slow {
            will_measure(node, &[SLOW]);
            scope.spawn(|| node.health_check());
        }
    });
    let (drained, withheld): (Vec<_>, Vec<_>) =
        slow.iter().partition(|node| node.drain_reason().is_some());
    assert_eq!(drained.len(), 1);
    withheld
        .iter()
        .for_each(|node| node.wait_for_syslog("drain withheld because"));

    drained[0].ok(&format!(
        "scontrol update nodename={} state=undrain",
        drained[0].name
    ));
    withheld[0].health_check();
    assert_eq!(
        (measurements(withheld[0]), withheld[0].drain_reason()),
        (4, Some(REASON.into()))
    );

    will_measure(&last[0], &[WrongValues]);
    last[0].health_check();
    assert_eq!(
        last[0].drain_reason().unwrap(),
        "gpuwarden: all_reduce returned wrong values, first at 8 GiB"
    );
    assert_eq!(measurements(&last[0]), 1);
}

#[test]
fn nothing_happens_while_the_controller_cannot_be_asked() {
    let cluster = Cluster::start(Setup {
        slurm_conf: "MessageTimeout=5".into(),
        config: DRAINING.into(),
        ..Setup::default()
    });
    let node = cluster.node(1);
    will_measure(node, &[SLOW]);
    cluster.stop_controller();
    assert_eq!(node.health_check().code, 3);
    assert_eq!(measurements(node), 0);
    cluster.start_controller();
    assert_eq!(node.drain_reason(), None);
}

#[test]
fn text_from_the_benchmark_stays_text_in_the_reason() {
    let cluster = cluster(1, DRAINING);
    let node = cluster.node(1);
    will_measure(
        node,
        &[CudaFailure(
            "uncorrectable ECC error \x1b[2J %n $(touch /run/x) \" state=down".into(),
        )],
    );
    node.health_check();
    let reason = node.drain_reason().unwrap();
    has(&reason, "%n $(touch /run/x) ' state=down");
    lacks(&reason, "\x1b");
    assert_eq!(
        (node.state().as_str(), node.has("/run/x")),
        ("idle+drain", false)
    );
}
