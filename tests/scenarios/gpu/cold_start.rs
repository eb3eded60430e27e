//! GPUs that nothing keeps running, so that each reading starts them afresh.

use super::*;

#[test]
fn a_healthy_node_without_persistence_mode_is_given_time_to_join_the_fabric() {
    let cluster = cluster(1, &format!("{CONFIG}settle = '0s'"));
    let node = cluster.node(1);
    node.ok("for unit in telegraf nvidia-{dcgm,persistenced}; do systemctl stop $unit; done");
    node.sim(|state| state.fabric_probe_ms = 1000);
    assert_eq!((node.health_check().code, node.drain_reason()), (0, None));

    node.sim(|state| state.fabric_probe_ms = 3_600_000);
    configure(node, "settle = '0s'\ntimeout = '5s'");
    let slow = findings(node);
    has(&slow, "error cold-start: GPU 0");
    lacks(slow, "fail");

    // Once a monitor keeps them running, there is no such excuse.
    node.ok("systemctl stop nvidia-fabricmanager");
    node.monitor("nvtop");
    has(findings(node), "fail fabric: GPU 0");
}
