//! What an administrator does about a drained node: `status`, `undrain` and `snooze`.

use gpuwarden_tests::sim::Benchmark::*;
use serde_json::{Value, json};

use crate::health::{REASON, SLOW, age, measurements, will_measure};
use crate::*;

const NEEDS_FILE: &str = "\n[host.files.'/var/ok']";

fn drained_for_a_file(drain_keys: &str) -> Cluster {
    let cluster = cluster(1, &(draining_for("'host'") + drain_keys + NEEDS_FILE));
    has(
        cluster.node(1).sh("gpuwarden check --apply").out,
        "drained: gpuwarden: /var/ok does not exist",
    );
    cluster
}

#[test]
fn status_says_why_since_when_on_what_evidence_and_what_next_even_after_a_reboot() {
    let cluster = drained_for_a_file("");
    let node = cluster.node(1);
    node.reboot();
    let ran = node.sh("gpuwarden status");
    assert_eq!(ran.code, 2);
    for part in [
        "n1 is drained since 2",
        " s ago): gpuwarden: /var/ok does not exist",
        "as drain.auto_undrain is off. Put the fault right, then run `gpuwarden undrain`",
        "host (file-missing): /var/ok does not exist\n       Run your configuration management",
    ] {
        has(&ran.out, part);
    }
    let report: Value =
        serde_json::from_str(&node.sh("gpuwarden status --format json").out).unwrap();
    assert_eq!(report["drain"]["ours"], json!(true));
    assert_eq!(
        report["evidence"][0]["finding"]["code"],
        json!("file-missing")
    );

    node.ok("scontrol update nodename=n1 state=drain reason='ticket 7'");
    let ran = node.ok("gpuwarden status");
    has(&ran, "ticket 7\n       That is not gpuwarden's doing");
    node.undrain();
    let ran = node.ok("gpuwarden status");
    has(&ran, "n1 is in service");
    lacks(&ran, "Evidence");
}

#[test]
fn undrain_returns_only_a_node_that_we_drained_and_that_passes() {
    let cluster = drained_for_a_file("");
    let node = cluster.node(1);
    let undrain = || {
        (
            node.sh("gpuwarden undrain").code,
            node.drain_reason().is_some(),
        )
    };
    assert_eq!(undrain(), (2, true));
    node.ok("touch /var/ok");
    assert_eq!(node.sh_as("alice", "gpuwarden undrain").code, 3);
    assert_eq!(undrain(), (0, false));
    has(node.ok("gpuwarden undrain"), "n1 is not drained");
    node.ok("scontrol update nodename=n1 state=drain reason=mine");
    assert_eq!(undrain(), (3, true));
}

#[test]
fn undrain_measures_again_if_the_benchmark_drained_the_node() {
    let cluster = cluster(1, DRAINING);
    let node = cluster.node(1);
    will_measure(node, &[SLOW]);
    node.health_check();
    for (result, code) in [(SLOW, 2), (Crash, 3)] {
        will_measure(node, &[result]);
        assert_eq!(
            (node.sh("gpuwarden undrain").code, node.drain_reason()),
            (code, Some(REASON.into()))
        );
    }
    will_measure(node, &[Busbw(476.0)]);
    has(node.ok("gpuwarden undrain"), "pass   all_reduce 476 GB/s");
    assert_eq!((node.health_check().code, node.drain_reason()), (0, None));
}

#[test]
fn with_force_undrain_takes_the_administrators_word_that_an_xid_was_seen_to() {
    let cluster = cluster(1, DRAINING);
    let node = cluster.node(1);
    node.log(0, kernel_log::LOST);
    node.health_check();
    node.log(0, kernel_log::LOST);
    has(
        node.sh("gpuwarden undrain").out,
        "the node has not rebooted since",
    );
    has(
        node.ok("gpuwarden undrain --force"),
        "no check can show that this was repaired",
    );
    assert_eq!((node.health_check().code, node.drain_reason()), (0, None));
}

#[test]
fn undrain_keeps_out_a_node_whose_restore_failed() {
    let cluster = cluster(1, IMPATIENT);
    let node = cluster.node(1);
    node.run_hook("", "prolog", 7, "nvperf");
    let holder = node.hold("/dev/nvidiactl", "nvtop");
    node.run_hook("", "epilog", 7, "nvperf");
    has(
        node.sh("gpuwarden undrain").out,
        "Run `gpuwarden restore` first",
    );
    assert!(node.drain_reason().is_some());
    node.ok(&format!("kill {holder}; while test -e /proc/{holder}/fd/0; do sleep 0.02; done; gpuwarden restore; gpuwarden undrain"));
    assert_eq!(node.drain_reason(), None);
}

#[test]
fn a_snooze_outlasts_a_reboot_and_can_be_cancelled() {
    let cluster = drained_for_a_file("");
    let node = cluster.node(1);
    has(
        node.ok("gpuwarden snooze host:/var/okk 1h"),
        "matches no finding",
    );
    has(
        node.ok("gpuwarden snooze host:/var/ok 2d --note 'ticket 9'"),
        "host:/var/ok is snoozed until",
    );
    node.ok("gpuwarden undrain");
    node.reboot();
    assert_eq!((node.health_check().code, node.drain_reason()), (0, None));
    has(node.ok("gpuwarden status"), "ticket 9");
    node.ok("gpuwarden snooze host:/var/ok --cancel");
    for wrong in ["host:/var/ok --cancel", "hots 1h", "host 5", "host"] {
        assert_eq!(
            node.sh(&format!("gpuwarden snooze {wrong}")).code,
            3,
            "{wrong}"
        );
    }
    assert_eq!(node.health_check().code, 2);
}

#[test]
fn a_node_returns_by_itself_until_it_is_a_repeat_offender() {
    let cluster = drained_for_a_file("auto_undrain = true\nundrain_passes = 2\nrepeat_limit = 2");
    let node = cluster.node(1);
    let is_drained_after_a_run = |_| (node.health_check(), node.drain_reason().is_some()).1;
    node.ok("touch /var/ok");
    has(
        node.sh("gpuwarden status").out,
        "returns by itself after 2 more good results",
    );
    assert_eq!([(); 2].map(is_drained_after_a_run), [true, false]);
    node.ok("rm /var/ok");
    node.health_check();
    node.ok("touch /var/ok");
    assert_eq!([(); 3].map(is_drained_after_a_run), [true; 3]);
    has(
        node.sh("gpuwarden status").out,
        "it was drained 2 times in 7days",
    );
}

#[test]
fn a_slow_node_is_measured_again_at_the_retry_interval_until_it_returns() {
    let cluster = cluster(
        1,
        &format!("{DRAINING}auto_undrain = true\nundrain_passes = 2"),
    );
    let node = cluster.node(1);
    will_measure(node, &[SLOW, SLOW, Busbw(476.0)]);
    for (measured, drained) in [(2, true), (3, true), (4, false), (4, false)] {
        node.health_check();
        node.health_check();
        assert_eq!(
            (measurements(node), node.drain_reason().is_some()),
            (measured, drained)
        );
        age(node, 3600);
    }
}

#[test]
fn a_check_that_only_warns_drains_nothing() {
    let cluster = cluster(
        1,
        &(draining_for("'host', 'bandwidth'") + "warn_only = ['host', 'bandwidth']" + NEEDS_FILE),
    );
    let node = cluster.node(1);
    will_measure(node, &[WrongValues]);
    assert_eq!((node.health_check().code, node.drain_reason()), (1, None));
    assert_eq!(measurements(node), 1);
}

/// Every address of the private cluster is the loopback's, so Slurm offers the login node n1's name.
#[test]
fn a_login_node_is_not_taken_for_a_node_that_shares_its_address() {
    let cluster = drained_for_a_file("");
    let login = &cluster.controller;
    assert_eq!(login.ok("scontrol show aliases"), "n1");
    has(login.sh("gpuwarden status").out, "ctl is in no partition");
    has(login.sh("gpuwarden undrain").out, "lists no node ctl");
    has(
        login.sh("gpuwarden undrain n1").out,
        "`gpuwarden undrain --nodes n1`",
    );
    has(
        cluster.node(1).sh("gpuwarden status n1").out,
        "n1 is drained",
    );
}
