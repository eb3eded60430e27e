//! Keeping jobs off a bad node, and telling them of the faults that hit them.

mod requeue;
mod start;
mod verdicts;

use gpuwarden_tests::lab::{Job, Ran, wait_for};
use gpuwarden_tests::sim::pci_bus;

use crate::*;

/// A requeued job waits this many seconds, where a site's waits two minutes.
pub const REQUEUE_DELAY: u32 = 5;

/// Keys of `[drain]` may follow.
fn config(more: &str) -> String {
    draining_for("'kernel-log', 'gpu', 'host'") + more
}

fn setup(gpu_nodes: usize, more: &str) -> Setup {
    Setup {
        gpu_nodes,
        config: config(more),
        credential_seconds: REQUEUE_DELAY,
        ..Setup::default()
    }
}

/// Each node has had a health check.
fn start(setup: Setup) -> Cluster {
    let cluster = with_config_on_login_host(setup);
    for node in &cluster.nodes {
        assert_eq!(node.health_check().code, 0);
    }
    cluster
}

fn xid(node: &Node, gpu: usize, number: u32) {
    let bus = pci_bus(gpu);
    node.log(
        0,
        &format!("NVRM: Xid (PCI:0000:{bus:02x}:00): {number}, pid=7, name=python3, and so on"),
    );
}

fn verdict(cluster: &Cluster, id: impl std::fmt::Display) -> Ran {
    cluster.alice(&format!("gpuwarden job {id}"))
}

#[track_caller]
pub fn wait_for_output(job: &Job, text: &str) {
    wait_for(text, || job.output().contains(text));
}
