//! The limits across the cluster, and on a node that keeps failing.

use gpuwarden_tests::sim::{Effect, gpu_uuid};

use super::*;

#[test]
fn slurmd_repairs_none_of_many_nodes_with_the_same_fault() {
    let cluster = start(
        3,
        &health_check_every(8),
        &config(RESET).replace("'bandwidth'", ""),
    );
    cluster.nodes.iter().for_each(|node| add_ecc_error(node, 3));
    for node in &cluster.nodes {
        is_handed_over(
            node,
            "3 nodes were drained for gpu:ecc-uncorrectable within an hour",
        );
        assert!(resets(node).is_empty());
    }
    // The step that an administrator asks for is the only one.
    let node = cluster.node(2);
    node.sim(|state| state.health[3].has_bad_memory = true);
    wait_for("a reset", || {
        node.sh("gpuwarden repair --apply").code == 2 && !resets(node).is_empty()
    });
    assert_eq!(resets(node).len(), 1);

    let node = cluster.node(1);
    wait_for("repair --apply", || {
        node.sh("gpuwarden repair --apply").code == 0
    });
    assert_eq!((node.drain_reason(), resets(node).len()), (None, 1));
}

#[test]
fn only_max_nodes_are_in_repair_at_once() {
    let cluster = start(2, "", &config(RESET));
    let (first, second) = (cluster.node(1), cluster.node(2));
    cluster.nodes.iter().for_each(|node| add_ecc_error(node, 3));
    first.plant(
        &format!("nvidia-smi --id={} --gpu-reset", gpu_uuid(3)),
        Effect::Hang,
    );
    std::thread::scope(|scope| {
        scope.spawn(|| first.health_check());
        wait_for("the reset", || !resets(first).is_empty());
        second.health_check();
        let said = second.sh("gpuwarden status").out;
        first.clear_faults();
        has(
            said,
            "repair.max_nodes allows 1 node in repair, and that is taken by n1",
        );
    });
    assert!(resets(second).is_empty());
    second.health_check();
    assert_eq!((first.drain_reason(), second.drain_reason()), (None, None));
}

#[test]
fn a_fault_that_returns_climbs_the_ladder_and_then_stays_out() {
    let cluster = start(
        1,
        &format!("{REBOOT_PROGRAM}ResumeTimeout=600"),
        &config(BOTH),
    );
    let node = cluster.node(1);
    let fail_again = || {
        node.ok("sleep 1");
        add_ecc_error(node, 3);
        node.health_check();
    };
    fail_again();
    assert_eq!((resets(node).len(), node.drain_reason()), (1, None));
    fail_again();
    wait_for("RebootProgram", || node.has("/run/reboot-asked"));
    assert_eq!(resets(node).len(), 1);
    node.reboot();
    wait_for("the return", || {
        node.health_check().code == 0 && node.state() == "idle"
    });
    fail_again();
    is_handed_over(node, "has drained the node 3 times in 30 days");
    assert!(resets(node).is_empty() && !node.has("/run/reboot-asked"));
}
