//! Checks that measure nothing.

use super::*;

const HISTORY: &str = "/var/lib/gpuwarden/health.json";

/// Moves the beginning of the bandwidth check's stall, if it has one, two days back.
fn let_time_pass(node: &Node) {
    let stored = node.ok(&format!("cat {HISTORY}"));
    let mut history: serde_json::Value = serde_json::from_str(&stored).unwrap();
    if let Some(since) = history.pointer_mut("/active/bandwidth/stall/since") {
        *since = (since.as_u64().unwrap() - 2 * 86_400).into();
    }
    node.write(HISTORY, history.to_string());
}

#[test]
fn a_check_that_keeps_skipping_warns_until_it_measures_again() {
    let cluster = cluster(
        1,
        "checks = ['bandwidth']\nmetrics.textfile = '/run/node.prom'",
    );
    let node = cluster.node(1);
    assert_eq!(node.health_check().code, 0);
    age(node, 86_400);
    let pid = node.compute(Client::Direct, 0, "python3");
    node.health_check();
    assert_eq!(troubles(node, "status"), [""; 0]);

    let_time_pass(node);
    node.health_check();
    assert_eq!(
        troubles(node, "status"),
        ["warn stalled the bandwidth check"]
    );
    has(node.sh("gpuwarden status").out, "in use by python3");
    has(
        troubles(node, "doctor").join("\n"),
        "warn stalled the bandwidth check",
    );
    for source in ["cat /run/node.prom", "gpuwarden metrics"] {
        let stalled = "gpuwarden_check_stalled{check=\"bandwidth\"} 1";
        has(node.sh_as("alice", source).out, stalled);
    }

    node.ok(&format!("kill {pid}"));
    node.health_check();
    assert_eq!(troubles(node, "status"), [""; 0]);
}

#[test]
fn a_node_with_mig_skips_without_a_warning_and_is_measured_once_that_is_off() {
    let cluster = cluster(2, &draining_for("'bandwidth', 'loopback', 'training'"));
    let node = cluster.node(1);
    node.sim(|state| state.gpus[5].mig = true);
    assert_eq!(troubles(node, "check"), ["skip mig"; 3]);
    has(
        cluster.controller.sh("gpuwarden sweep --apply").out,
        "on n1 MIG is on for GPU 5",
    );
    // The first health check of a boot publishes the summary.
    assert_eq!(node.health_check().code, 0);
    node.log_controller_calls();
    assert_eq!(
        (node.health_check().code, node.has("/run/asked")),
        (0, false)
    );
    let_time_pass(node);
    assert_eq!(troubles(node, "status"), [""; 0]);

    node.sim(|state| state.gpus[5].mig = false);
    node.forget_calls();
    age(node, 3600);
    node.health_check();
    assert_eq!(measurements(node), 1);
}
