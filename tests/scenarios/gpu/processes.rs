//! Who is computing on the GPUs.

use gpuwarden_tests::sim::Client;

use super::*;

/// Shell code that starts a process on GPU 2, and prints its pid once it computes.
fn compute() -> String {
    let attach = Client::Direct.attach_in_shell(2);
    format!(
        "setsid bash -c '{attach}; exec sleep infinity' & \
         until grep -qx sleep /proc/$!/comm; do sleep 0.01; done; echo $!"
    )
}

/// Starts a process that nothing tracks, and returns its pid.
fn leave(node: &Node, user: &str) -> String {
    node.sh_as(user, &compute()).out.trim().to_owned()
}

#[test]
fn a_busy_node_asks_the_controller_nothing_and_what_its_job_leaves_drains_it() {
    let cluster = cluster(1, CONFIG);
    let node = cluster.node(1);
    let job = cluster.sbatch(
        "--gres=gpu:8",
        &format!("{}; hold", Client::Direct.attach_in_shell(2)),
    );
    job.wait_until_held();
    let pid = leave(node, "alice");
    // The first health check of a boot publishes the summary.
    assert_eq!(node.health_check().code, 0);
    node.log_controller_calls();
    assert_eq!(
        (node.health_check().code, node.has("/run/asked")),
        (0, false)
    );

    job.release().completes();
    assert_eq!(
        (node.health_check().code, node.has("/run/asked")),
        (2, true)
    );
    let reason = format!("GPU 2 (0000:38:00) is held outside any job by pid {pid} of uid 4001");
    has(node.drain_reason().unwrap(), &reason);
}

#[test]
fn a_process_is_a_leftover_only_if_nothing_could_own_it() {
    let cluster = cluster(1, CONFIG);
    let node = cluster.node(1);
    node.monitor("nvtop");
    assert!(findings(node).starts_with(PASS));
    leave(node, "root");
    has(findings(node), "warn root-process");
    for lock in ["benchmark.lock", "node.lock"] {
        let ours = format!("flock /run/gpuwarden/{lock} {CHECK}");
        assert!(findings_of(node, &ours).starts_with(PASS), "{lock}");
    }

    // An allocation with no step has no slurmstepd.
    assert_eq!(cluster.alice("salloc --no-shell").code, 0);
    leave(node, "alice");
    assert!(findings(node).starts_with(PASS));
    node.write("/run/step", format!("{}; touch bob/ready; wait", compute()));
    let disguise =
        "cp /bin/bash bob/slurmstepd; exec -a 'slurmstepd: [1.0]' bob/slurmstepd /run/step";
    node.sh_as(
        "bob",
        &format!("mkdir bob; ({disguise}) & until [ -e bob/ready ]; do sleep 0.01; done"),
    );
    has(findings(node), "of uid 4002");
    cluster.stop_controller();
    configure(node, "timeout = '8s'");
    let blind = findings(node);
    has(&blind, "error unconfirmed-process");
    lacks(blind, "fail");
}
