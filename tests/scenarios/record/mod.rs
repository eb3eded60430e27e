//! The node's record: no fault is forgotten, no drain rests on stale evidence, and every drain shows.

mod delays;
mod evidence;
mod storage;
mod version_1;

use crate::*;

const XID_48: &str = "NVRM: Xid (PCI:0000:48:00): 48, pid=1, name=python3, An uncorrectable double bit error (DBE) has been detected on GPU in the framebuffer at partition 0, subpartition 0.";

fn watching(checks: &str) -> Cluster {
    let cluster = cluster(1, &draining_for(checks));
    assert_eq!(cluster.node(1).health_check().code, 0);
    cluster
}

/// The kinds of the node's events, oldest first.
pub fn history(node: &Node, options: &str) -> String {
    let report = json_of(node, &format!("history {options}"));
    let events = report["events"].as_array().unwrap().iter();
    Vec::from_iter(events.map(|event| event["kind"].as_str().unwrap())).join(" ")
}

/// Whether `status`, `history` and the metrics all show a drain of ours.
#[track_caller]
pub fn shows_drain(node: &Node) {
    assert_eq!(json_of(node, "status")["stage"], "drained");
    has(history(node, ""), "drained");
    has(node.ok("gpuwarden metrics"), "gpuwarden_drain_held 1\n");
}
