//! Repair: the reset, the reboot, the proof, the limits and the handover.

mod crash;
mod handover;
mod limits;
mod reboot;
mod reset;

use gpuwarden_tests::lab::{health_check_every, wait_for};
use serde_json::Value;

use crate::record::history;
use crate::*;

const RESET: &str = "'reset'";
const BOTH: &str = "'reset', 'reboot'";

/// The tests reboot the node once this has run.
const REBOOT_PROGRAM: &str = "RebootProgram=/usr/sbin/site-reboot\n";

/// Keys of `[repair]` may follow it.
fn config(actions: &str) -> String {
    format!(
        "checks = ['gpu', 'kernel-log', 'bandwidth']\nnotify.run = ['site-notify']\nnvperf.busy_timeout = '0s'\n\
         {DRAINING}confirm_after = '0s'\n[repair]\nactions = [{actions}]\n"
    )
}

fn start(gpu_nodes: usize, slurm_conf: &str, config: &str) -> Cluster {
    let cluster = Cluster::start(Setup {
        gpu_nodes,
        slurm_conf: slurm_conf.into(),
        config: "checks = []".into(),
        ..Setup::default()
    });
    for node in &cluster.nodes {
        install_script(node, "site-notify", "cat >> /var/events");
        install_script(node, "site-reboot", "touch /run/reboot-asked");
        node.configure(config);
    }
    cluster
}

/// Only slurmd runs the health check.
fn unattended(config: &str) -> Cluster {
    start(1, &health_check_every(2), config)
}

fn add_ecc_error(node: &Node, gpu: usize) {
    node.sim(|state| state.health[gpu].uncorrectable.add(1));
}

fn resets(node: &Node) -> Vec<String> {
    let mut calls = node.calls_of("nvidia-smi");
    calls.retain(|call| call.contains("--gpu-reset"));
    calls
}

fn reason(node: &Node) -> String {
    node.ok(&format!("sinfo -h -N -p gpu -n {} -o %E", node.name))
}

/// What the notifier has had so far.
fn events(node: &Node) -> Vec<Value> {
    let text = std::fs::read_to_string(node.path("/var/events")).unwrap_or_default();
    text.lines().flat_map(serde_json::from_str).collect()
}

/// Waits until the last event is of this kind, and returns the kinds of all.
#[track_caller]
fn events_until(node: &Node, last: &str) -> String {
    wait_for(last, || {
        events(node)
            .last()
            .is_some_and(|event| event["event"] == last)
    });
    Vec::from_iter(
        events(node)
            .iter()
            .map(|event| event["event"].as_str().unwrap()),
    )
    .join(" ")
}

#[track_caller]
fn is_handed_over(node: &Node, because: &str) {
    events_until(node, "handover");
    let event = events(node).pop().unwrap();
    has(event["text"].as_str().unwrap(), because);
    assert_eq!(event["needs_person"], true);
    wait_for("the mark", || {
        reason(node).starts_with("gpuwarden: [needs person] ")
    });
    has(node.state(), "drain");
    let status = json_of(node, "status");
    assert_eq!(
        (&status["stage"], &status["needs_person"]),
        (&"needs-person".into(), &true.into())
    );
    let metrics = node.ok("gpuwarden metrics");
    has(&metrics, "gpuwarden_repair_needs_person 1\n");
    has(
        &metrics,
        "gpuwarden_stage_current{stage=\"needs-person\"} 1",
    );
}
