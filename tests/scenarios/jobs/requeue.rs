//! `jobs.requeue_failed`.

use super::*;

const REQUEUING: &str = "[jobs]\nrequeue_failed = true\nmax_requeues = 2";

#[test]
fn a_job_that_hardware_has_failed_is_requeued_up_to_the_limit() {
    let cluster = start(setup(4, REQUEUING));
    let script = "hold; rm go-$SLURM_JOB_ID; [ -z $SLURM_RESTART_COUNT ] && exit 1; kill -SEGV $$";
    let job = cluster.sbatch("--exclusive --open-mode=append", script);
    for number in 1..=3 {
        job.wait_until_held();
        xid(cluster.node(number), 0, 79);
        // The health check finds the second fault, and the epilog the others.
        if number == 2 {
            cluster.node(number).health_check();
        }
        // Each run removes this file so that the next one waits too, and it could not remove root's.
        cluster.alice("touch go-1");
    }
    let output = job.fails();
    lacks(&output, "cannot remove");
    has(
        &output,
        "job 1 requeued: it failed after a hardware fault on n2; see `gpuwarden job 1`",
    );
    has(
        output,
        "this job is not requeued, as this cluster allows 2 requeues",
    );
    has(
        verdict(&cluster, 1).out,
        "hit by a hardware fault on n[1-3]",
    );
}

#[test]
fn no_other_job_is_requeued() {
    let cluster = start(setup(1, ""));
    let node = cluster.node(1);
    let cases = [
        ("", "", "exit 1", 79, "FAILED"),
        (REQUEUING, "--no-requeue", "exit 1", 79, "FAILED"),
        (REQUEUING, "", "true", 79, "COMPLETED"),
        (
            REQUEUING,
            "",
            "scancel $SLURM_JOB_ID; sleep 100",
            79,
            "CANCELLED",
        ),
        (REQUEUING, "", "exit 1", 31, "FAILED"),
    ];
    for (more, options, end, number, state) in cases {
        node.configure(&config(more));
        let job = cluster.sbatch(&format!("--exclusive {options}"), &format!("hold; {end}"));
        job.wait_until_held();
        xid(node, 0, number);
        assert_eq!(
            [job.release().wait(), job.field("RestartCnt")],
            [state, "0"]
        );
        has(job.output(), &format!("Xid {number}"));
        node.undrain();
    }
}

#[test]
fn a_fault_that_was_there_before_the_job_is_no_reason_to_requeue_it() {
    let cluster = start(setup(1, &format!("max_nodes = 0\n{REQUEUING}")));
    xid(cluster.node(1), 0, 74);
    let output = cluster.sbatch("--gpus=1", "exit 1").fails();
    assert_eq!(
        output,
        "gpuwarden: warning: n1 has an open fault, which may affect this job: GPU 0 (0000:18:00), Xid 74: NVLink error\n"
    );
    assert_eq!(verdict(&cluster, 1).code, 1);
}
