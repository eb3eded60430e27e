//! The fleet from the login host: its status and history, requests to its nodes, and acceptance.

mod accept;
mod history;
mod publishing;
mod requests;
mod status;

use gpuwarden_tests::lab::{health_check_every, wait_for};
use gpuwarden_tests::sim::pci_bus;
use serde_json::Value;

use crate::*;

/// Keys of `[drain]` may follow.
fn config(more: &str) -> String {
    draining_for("'kernel-log', 'gpu', 'host'") + more
}

/// Each node has published its first summary. The tests run the health checks.
fn start(gpu_nodes: usize, config: &str) -> Cluster {
    let cluster = cluster(gpu_nodes, config);
    cluster
        .nodes
        .iter()
        .for_each(|node| _ = node.health_check());
    cluster
}

fn xid(node: &Node, gpu: usize, number: u32) {
    let bus = pci_bus(gpu);
    node.log(
        0,
        &format!("NVRM: Xid (PCI:0000:{bus:02x}:00): {number}, pid=7, name=python3, and so on"),
    );
}

/// What `status --all` says of one node.
fn seen(cluster: &Cluster, number: usize) -> Value {
    json_of(&cluster.controller, &format!("status --nodes n{number}"))["nodes"][0].take()
}

fn field(cluster: &Cluster, number: usize, name: &str) -> String {
    cluster
        .controller
        .ok(&format!("sinfo -h -N -p gpu -n n{number} -O {name}:"))
}

fn state_of(cluster: &Cluster, number: usize) -> String {
    let node = seen(cluster, number);
    format!("{} {}", node["verdict"], node["state"]).replace('"', "")
}
