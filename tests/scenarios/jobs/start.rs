//! The check at a job's start.

use gpuwarden_tests::lab::{PLUGIN, RUN_IN_JOB, SCRIPTS};

use super::*;

const WHERE: &str = "echo ran on $SLURMD_NODENAME";

#[test]
fn after_xid_79_the_next_job_is_requeued_and_runs_on_another_node() {
    let (both, plain) = ((PLUGIN, SCRIPTS), ("", SCRIPTS));
    for (plugstack, scripts) in [(PLUGIN, ""), both, plain] {
        let cluster = start(Setup {
            plugstack: plugstack.into(),
            slurm_conf: scripts.into(),
            ..setup(2, "")
        });
        let node = cluster.node(1);
        xid(node, 3, 79);
        node.forget_calls();
        let job = cluster.sbatch("--gpus=1 -J train -o %x-%j.log", WHERE);
        let output =
            || std::fs::read_to_string(cluster.work().join("train-1.log")).unwrap_or_default();
        wait_for("the line", || !output().is_empty());
        let why = "n1 has a fault and is now out of service: GPU 3 (0000:48:00), Xid 79: GPU has fallen off the bus\n";
        assert_eq!(output(), format!("gpuwarden: job 1 requeued: {why}"));
        assert_eq!(job.wait(), "COMPLETED");
        let repeated = if plugstack.is_empty() {
            String::new()
        } else {
            format!("gpuwarden: job requeued earlier: {why}")
        };
        assert_eq!(output(), format!("{repeated}ran on n2\n"));
        has(node.drain_reason().unwrap(), "gpuwarden: Xid 79");
        assert_eq!(node.calls(), [""; 0]);
        let history = node.ok("gpuwarden history");
        assert_eq!(history.matches("job 1 ").count(), 1, "{history}");
        has(history, "job 1 was kept off the node: GPU 3");
        let answer = verdict(&cluster, 1);
        has(
            &answer.out,
            "job 1 (COMPLETED on n2): no fault found\n  run 1: this job was kept off n1: GPU 3",
        );
        assert_eq!(answer.code, 0);
    }
}

#[test]
fn with_run_in_job_the_prolog_and_the_epilog_check_the_node_too() {
    if !slurm_has("PrologFlags=RunInJob", "24.05") {
        return;
    }
    let cluster = start(Setup {
        prolog_flags: RUN_IN_JOB,
        slurm_conf: SCRIPTS.into(),
        ..setup(2, "")
    });
    xid(cluster.node(1), 3, 79);
    let script = format!("{WHERE}; hold; exit 1");
    let job = cluster.sbatch("--gpus=1 --open-mode=append", &script);
    job.wait_until_held();
    xid(cluster.node(2), 0, 79);
    let output = job.release().fails();
    has(&output, "job 1 requeued: n1 has a fault");
    has(&output, "ran on n2");
    has(output, "a hardware fault on n2 hit this job");
    assert_eq!(verdict(&cluster, 1).code, 2);
    assert_eq!(sweep::drained(&cluster), "n[1-2]");
}

#[test]
fn a_job_that_cannot_be_requeued_is_told_why_it_does_not_run() {
    let cluster = start(setup(3, ""));
    cluster.nodes.iter().for_each(|node| xid(node, 0, 79));
    let ran = cluster.alice(&format!("srun -w n1 bash -c '{WHERE}'"));
    assert_ne!(ran.code, 0);
    let shell = cluster.alice("salloc -w n2 srun echo ran on").out;
    let batch = cluster.sbatch("-w n3 --no-requeue", WHERE).fails();
    for (output, node) in [(ran.out, "n1"), (shell, "n2"), (batch, "n3")] {
        has(
            &output,
            &format!(
                "job refused on {node}: the node has a fault and is now out of service: GPU 0"
            ),
        );
        lacks(output, "ran on");
    }
    let answer = verdict(&cluster, 3);
    has(answer.out, "it was refused a bad node, and did not run");
    assert_eq!(answer.code, 2);
}

#[test]
fn two_bad_nodes_requeue_one_job_once_and_an_arrays_other_tasks_run_on() {
    let cluster = start(setup(4, ""));
    (1..=2).for_each(|number| xid(cluster.node(number), 0, 79));
    let job = cluster.sbatch(
        "-N2",
        "echo run $SLURM_RESTART_COUNT on $SLURM_JOB_NODELIST",
    );
    has(job.completes(), "run 1 on n[3-4]");
    assert_eq!(
        job.field("admin_comment")
            .matches("[gpuwarden kept-off n")
            .count(),
        2
    );

    // The last task to start has the id of the whole array.
    xid(cluster.node(4), 0, 79);
    let script =
        "echo $SLURM_ARRAY_TASK_ID:${SLURM_RESTART_COUNT:-0}:$SLURMD_NODENAME >> tasks; sleep 3";
    cluster.sbatch("--array=1-2 --exclusive", script);
    cluster.wait_until_quiet();
    assert_eq!(cluster.controller.ok("cat tasks"), "1:0:n3\n2:1:n3");
}

#[test]
fn a_heterogeneous_job_is_requeued_as_a_whole() {
    let cluster = start(setup(3, ""));
    xid(cluster.node(2), 0, 79);
    let job = cluster.sbatch("--exclusive : --exclusive", "srun --het-group=0,1 true; echo on $SLURM_JOB_NODELIST_HET_GROUP_0 $SLURM_JOB_NODELIST_HET_GROUP_1");
    has(job.completes(), "on n1 n3");
    has(
        verdict(&cluster, job.id).out,
        "job 1+1 (COMPLETED on n3): no fault found\n  run 1: this job was kept off n2",
    );
}

#[test]
fn a_healthy_node_calls_neither_slurm_nor_nvml_whatever_users_have_logged() {
    let cluster = start(setup(1, ""));
    let node = cluster.node(1);
    node.log_controller_calls();
    node.forget_calls();
    let lines: [&dyn Fn(); 5] = [
        &|| (),
        &|| node.log(0, "eth0: link is up"),
        &|| xid(node, 0, 31),
        &|| xid(node, 0, 63),
        &|| node.log(1, kernel_log::LOST),
    ];
    for log in lines {
        log();
        assert_eq!(cluster.sbatch("--gpus=8", WHERE).completes(), "ran on n1\n");
    }
    assert!(!node.has("/run/asked"));
    assert_eq!(node.calls(), [""; 0]);
    // The warning that the prolog read is still the health check's to report, once.
    has(node.health_check().out, "warn   0000:18:00 Xid 63");
    assert_eq!((node.health_check().code, node.drain_reason()), (0, None));
}

#[test]
fn whatever_does_not_drain_the_node_lets_the_job_run() {
    let cluster = start(setup(1, ""));
    let node = cluster.node(1);
    let cases = [
        (
            config("").replace("dry_run = false", "dry_run = true"),
            79,
            "",
        ),
        (
            config("[jobs]\ncheck = true").replace("dry_run = false", "dry_run = true"),
            79,
            "",
        ),
        (config("[jobs]\ncheck = false"), 79, ""),
        (config("warn_only = ['kernel-log:xid-79']"), 79, ""),
        (config(""), 79, "gpuwarden snooze kernel-log:xid-79 1h"),
        (config("max_nodes = 0"), 74, ""),
        (config("dry_run = 'broken"), 48, ""),
        (
            config(""),
            48,
            "printf '#!/bin/sh\\nexit 1' > /usr/sbin/scontrol; chmod +x /usr/sbin/scontrol",
        ),
        (config(""), 48, "rm /usr/sbin/scontrol /usr/bin/gpuwarden"),
    ];
    for (config, number, command) in cases {
        node.configure(&config);
        node.ok(command);
        xid(node, 0, number);
        has(cluster.sbatch("--gpus=1", WHERE).completes(), "ran on n1");
        assert_eq!(node.drain_reason(), None, "{config} {command}");
    }
    node.wait_for_syslog("starts unchecked");
}

#[test]
fn a_fault_that_could_not_drain_the_node_at_first_does_so_at_the_next_job() {
    let cluster = start(setup(2, ""));
    let node = cluster.node(1);
    node.ok("scontrol update nodename=n1 state=drain reason=cabling");
    xid(node, 0, 79);
    node.health_check();
    node.undrain();
    wait_for("the node to respond", || node.state() == "idle");
    has(cluster.sbatch("", WHERE).completes(), "ran on n2");
    has(node.drain_reason().unwrap(), "Xid 79");

    // This time the administrator has been shown the fault.
    node.undrain();
    assert_eq!(
        cluster.sbatch("-w n1 --gpus=8", WHERE).completes(),
        "ran on n1\n"
    );
    assert_eq!((node.health_check().code, node.drain_reason()), (0, None));
}

#[test]
fn a_user_cannot_have_the_reason_written_to_anothers_file_or_hold_the_prolog_up() {
    let cluster = start(setup(2, ""));
    cluster.alice("mkfifo pipe");
    for (node, output) in cluster.nodes.iter().zip(["/etc/precious", "pipe"]) {
        node.write("/etc/precious", "untouched");
        xid(node, 0, 79);
        let job = cluster.sbatch(
            &format!("-w {} -o {output} -J $'gpuwarden-\\n9|9|'", node.name),
            "true",
        );
        node.wait_for_syslog(&format!("job {} was not told", job.id));
        assert_eq!(node.ok("cat /etc/precious"), "untouched");
        assert_eq!(job.field("RestartCnt"), "1");
    }
}

#[test]
fn a_health_check_waits_for_a_hook_that_has_the_record_but_not_for_ever() {
    let cluster = start(setup(1, ""));
    let node = cluster.node(1);
    let behind_lock = |seconds: &str| {
        node.sh(&format!(
            "exec 9> /run/gpuwarden/watch.lock; flock 9; sleep {seconds} & exec 9>&-
             env -i SLURMD_NODENAME=n1 /usr/bin/gpuwarden-healthcheck; kill $!"
        ))
    };
    behind_lock("infinity");
    node.wait_for_syslog("skipped: an earlier run of the passive checks");
    xid(node, 0, 79);
    behind_lock("1");
    has(node.drain_reason().unwrap(), "Xid 79");
}

#[test]
fn a_hook_does_not_pass_for_a_health_check() {
    let cluster = Cluster::start(Setup {
        slurm_conf: gpuwarden_tests::lab::health_check_every(300),
        ..setup(1, "")
    });
    let node = cluster.node(1);
    node.ok("touch -d '2 days ago' /run/gpuwarden-public/watch.json");
    xid(node, 0, 63);
    node.run_hook("", "prolog", 9, "");
    has(
        node.ok("cat /run/gpuwarden-public/watch.json"),
        "unreported",
    );
    has(troubles(node, "doctor").join(","), "healthcheck-silent");
    node.health_check();
    lacks(troubles(node, "doctor").join(","), "healthcheck-silent");
}
