//! What keeps a pre-flight within bounds: the budget, the dry run, the requeues and the timeouts.

use super::*;

#[test]
fn a_node_that_the_budget_leaves_in_service_is_avoided_and_a_later_pass_clears_it() {
    let cluster = start(setup(4, "max_nodes = 0"));
    let node = cluster.node(1);
    slow_rail(node);
    has(
        cluster.sbatch("-N3 -C preflight", WHERE).completes(),
        "ran on n[2-4]",
    );
    assert_eq!(drained(&cluster), "");
    assert_eq!(json_of(node, "status")["stage"], "suspect");
    // A job that insists on the node could never get another.
    let job = cluster.sbatch("-N3 -w n1 -C preflight", WHERE);
    assert_eq!(job.wait(), "CANCELLED");
    node.sim(|state| state.compute[1].rail = RAIL);
    has(
        cluster.sbatch("-N2 -w n1 -C preflight", WHERE).completes(),
        "pre-flight passed",
    );
    assert_eq!(cluster.alice("gpuwarden job 3").code, 0);
    assert_eq!(json_of(node, "status")["stage"], "in-service");
}

#[test]
fn a_job_is_not_requeued_without_end() {
    let cluster = start(setup(3, "[jobs]\nmax_requeues = 1"));
    cluster.nodes.iter().for_each(slow_down);
    let job = cluster.sbatch("-C preflight", WHERE);
    let output = job.fails();
    has(&output, "job refused on n2: the pre-flight did not pass");
    lacks(output, "ran on");
    assert_eq!(drained(&cluster), "n[1-2]");
}

#[test]
fn a_dry_run_only_warns_and_a_site_can_turn_the_feature_off() {
    let cluster = start(setup(1, ""));
    let node = cluster.node(1);
    slow_down(node);
    node.configure(&config("").replace("dry_run = false", "dry_run = true"));
    has(
        cluster.sbatch("-C preflight", WHERE).completes(),
        "pre-flight: n1: all_reduce 100 GB/s",
    );
    node.configure(&config("[preflight]\nenabled = false"));
    let output = cluster.sbatch("-C preflight", WHERE).completes();
    lacks(&output, "pre-flight");
    // The node is known to be slow, and only a new measurement may drain it.
    has(output, "which may affect this job: all_reduce 100 GB/s");
    assert_eq!(drained(&cluster), "");
}

#[test]
fn a_test_that_hangs_ends_before_slurm_would_kill_the_prolog() {
    let cluster = start(Setup {
        slurm_conf: "PrologEpilogTimeout=40".into(),
        ..setup(2, "")
    });
    stall(cluster.node(2));
    let output = cluster.sbatch("-N2 -C preflight", WHERE).completes();
    has(&output, "the pre-flight did not finish: its 1");
    has(output, "ran on n[1-2]");
    assert!(cluster.nodes.iter().all(is_at_rest));
    assert_eq!(drained(&cluster), "");
    has(
        cluster.controller.sh("gpuwarden doctor").out,
        "PrologEpilogTimeout is 40 s, too short for a driver reload and a pre-flight",
    );
}

#[test]
fn a_node_that_hangs_with_two_partners_is_blamed() {
    let cluster = start(setup(5, "[preflight]\ntest_timeout = '15s'"));
    stall(cluster.node(1));
    has(
        cluster.sbatch("-N4 -C preflight", WHERE).completes(),
        "ran on n[2-5]",
    );
    has(cluster.node(1).drain_reason().unwrap(), "[hang]");
}

#[test]
fn without_a_node_or_without_alloc_the_job_starts_with_a_warning() {
    let cluster = start(setup(3, "[preflight]\nwait = '10s'"));
    cluster.node(3).configure("preflight.enabled = false");
    let output = cluster.sbatch("-N3 -C preflight", WHERE).completes();
    has(&output, "n3: not tested: it did not join within 10s");
    has(output, "each rail");

    let cluster = start(Setup {
        prolog_flags: "",
        ..setup(2, "")
    });
    let output = cluster
        .sbatch("-N2 -C preflight", "srun echo ran on")
        .completes();
    has(&output, "PrologFlags lacks Alloc");
    has(output, "ran on\nran on");
}

#[test]
fn a_user_cannot_join_in_a_nodes_place() {
    let cluster = start(setup(2, "[preflight]\nwait = '15s'"));
    cluster.node(2).configure("preflight.enabled = false");
    let job = cluster.sbatch("-N2 -C preflight", WHERE);
    // Port 999 is not the leader's: on it the first node's own agent waits to be called back.
    let mut leader = String::new();
    gpuwarden_tests::lab::wait_for("the leader to listen", || {
        let ports = r#"ss -Hltn 'sport < 999' | awk '{sub(/.*:/, "", $4); print $4}'"#;
        leader = cluster.controller.ok(ports);
        !leader.is_empty()
    });
    // It knows all that the real node would, but cannot listen on a port that only root can bind.
    let hello = format!(
        r#"{{"key":"preflight.1.0","version":"{}","node":"n2","port":PORT}}"#,
        env!("CARGO_PKG_VERSION")
    );
    let heard = cluster.alice(&format!(
        r#"for port in 20000 {leader}; do
            exec 3<> /dev/tcp/127.0.0.1/{leader}
            echo '{hello}' | sed s/PORT/$port/ >&3; echo '"1"' >&3; timeout 5 cat <&3 | tr -d '\n'; echo
        done 2> /dev/null"#
    ));
    assert_eq!(heard.out.trim(), "true");
    has(job.completes(), "n2: not tested: it did not join");
}
