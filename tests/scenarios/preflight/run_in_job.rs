//! `PrologFlags=RunInJob`, under which only `Prolog=` and `Epilog=` run, inside the job.

use gpuwarden_tests::lab::{RUN_IN_JOB, SCRIPTS, wait_for};

use super::*;

/// In earlier releases, slurmstepd crashes on the second node of such a job.
fn run_in_job(gpu_nodes: usize) -> Option<Cluster> {
    slurm_has("RunInJob with GPUs on several nodes", "25.11").then(|| {
        start(Setup {
            prolog_flags: RUN_IN_JOB,
            slurm_conf: SCRIPTS.into(),
            ..setup(gpu_nodes, "")
        })
    })
}

#[test]
fn a_slow_node_is_replaced() {
    let Some(cluster) = run_in_job(3) else { return };
    slow_down(cluster.node(2));
    let job = cluster.sbatch("-N2 -C preflight --open-mode=append", WHERE);
    let output = job.completes();
    has(&output, "job 1 requeued: the pre-flight did not pass: n2");
    has(output, "ran on n[1,3]");
    assert_eq!(drained(&cluster), "n2");
}

#[test]
fn cancelling_the_job_leaves_nothing_behind() {
    let Some(cluster) = run_in_job(2) else { return };
    let node = cluster.node(2);
    let before = node.condition();
    let job = cancel_during_a_test(&cluster, node);
    wait_for("the tests to end", || cluster.nodes.iter().all(is_at_rest));
    assert_eq!(
        (job.output(), drained(&cluster), node.condition()),
        ("".into(), "".into(), before)
    );
    node.clear_faults();
    has(
        cluster.sbatch("-N2 -C preflight", WHERE).completes(),
        "ran on n[1-2]",
    );
}
