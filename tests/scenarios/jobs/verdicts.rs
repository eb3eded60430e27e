//! Which jobs a fault has hit, and what they and `gpuwarden job` say.

use super::*;

const HIT: &str = "gpuwarden: a hardware fault on n1 hit this job: GPU 3 (0000:48:00), Xid 79: GPU has fallen off the bus. The hardware is to blame";

#[test]
fn of_two_running_jobs_the_one_that_holds_the_gpu_is_told_once() {
    // Without the check at a job's start, Slurm is asked which job holds which GPU.
    for more in ["", "[jobs]\ncheck = false"] {
        let cluster = start(Setup {
            slurm_conf: "HealthCheckProgram=/usr/bin/gpuwarden-healthcheck".into(),
            ..setup(1, more)
        });
        let node = cluster.node(1);
        let [spared, hit] = [(); 2].map(|()| {
            let job = cluster.sbatch("--gpus=2", "hold");
            job.wait_until_held();
            job
        });
        node.ok("scontrol update jobid=2 'AdminComment=Ticket 5, \"urgent\"'");
        xid(node, 3, 79);
        node.health_check();
        wait_for_output(&hit, HIT);
        node.health_check();
        assert_eq!(
            hit.field("admin_comment"),
            "Ticket 5, \"urgent\" [gpuwarden hardware n1 run 1: GPU 3 (0000:48:00), Xid 79: GPU has fallen off the bus]"
        );
        let answers = [1, 2].map(|id| verdict(&cluster, id));
        assert_eq!(
            answers[0].out,
            "job 1 (RUNNING on n1): no fault found so far\n"
        );
        has(
            &answers[1].out,
            "job 2 (RUNNING on n1): hit by a hardware fault on n1\n",
        );
        assert_eq!(answers.map(|it| it.code), [0, 2]);
        assert_eq!(spared.release().completes(), "");
        assert_eq!(hit.release().completes().matches("gpuwarden:").count(), 1);
        let events = json_of(node, "history")["events"]
            .as_array()
            .unwrap()
            .clone();
        let jobs = Vec::from_iter(
            events
                .iter()
                .filter(|it| it["kind"] == "job")
                .map(|it| &it["job"]),
        );
        assert_eq!(jobs, ["2"]);
        node.undrain();
        let failed = cluster.sbatch("", "exit 1");
        failed.fails();
        assert_eq!(
            verdict(&cluster, failed.id).code,
            if more.is_empty() { 0 } else { 3 }
        );
    }
}

#[test]
fn the_fault_that_ends_a_job_drains_the_node_before_the_next_and_is_kept_in_accounting() {
    let cluster = start(Setup {
        slurm_conf: "MinJobAge=2".into(),
        ..setup(1, "")
    });
    let node = cluster.node(1);
    for theirs in ["", "ticket 5", "Ticket \"5\" JS1:AbC"] {
        let job = cluster.sbatch("--exclusive", "hold; exit 1");
        job.wait_until_held();
        node.ok(&format!(
            "scontrol update jobid={} 'AdminComment={theirs}'",
            job.id
        ));
        xid(node, 3, 79);
        job.release();
        wait_for_output(&job, HIT);
        has(node.drain_reason().unwrap(), "Xid 79");
        cluster.wait_until_quiet();
        let kept = cluster
            .controller
            .ok(&format!("sacct -XnP -j {} -o AdminComment", job.id));
        assert!(kept.starts_with(theirs), "{kept}");
        let answer = verdict(&cluster, job.id);
        has(
            &answer.out,
            "(FAILED on n1): hit by a hardware fault on n1\n  run 1: ",
        );
        assert_eq!((answer.code, answer.out.lines().count()), (2, 2));
        node.undrain();
    }
    wait_for("the controller to forget the job", || {
        cluster.controller.sh("scontrol show job 1").code != 0
    });
    assert_eq!(
        json_of(&cluster.controller, "job 1")["jobs"][0]["answer"],
        "hardware"
    );
}

#[test]
fn an_xid_of_its_own_program_is_explained_to_that_job_alone() {
    let cluster = start(setup(1, ""));
    let node = cluster.node(1);
    xid(node, 0, 13);
    let [innocent, faulty] = [(); 2].map(|()| {
        let job = cluster.sbatch("--gpus=2", "hold; exit 1");
        job.wait_until_held();
        job
    });
    [31, 43, 31].iter().for_each(|number| xid(node, 2, *number));
    assert_eq!(innocent.release().fails(), "");
    let output = faulty.release().fails();
    has(
        &output,
        "this job's own program caused an error on n1: GPU 2 (0000:38:00), Xid 31: illegal memory access",
    );
    assert_eq!((output.lines().count(), node.drain_reason()), (1, None));
    let answer = verdict(&cluster, 2);
    has(
        answer.out,
        "no fault found in the hardware, but its own program caused an error",
    );
    assert_eq!(answer.code, 0);
    assert_eq!(
        verdict(&cluster, 1).out,
        "job 1 (FAILED on n1): no fault found\n"
    );
}

#[test]
fn a_gpu_goes_by_its_device_file_where_that_differs_from_the_order_on_the_bus() {
    let cluster = start(setup(1, ""));
    let node = cluster.node(1);
    node.ok("cd /proc/driver/nvidia/gpus; sed -i '/Minor/s/0$/3/' 0000:18*/information; sed -i '/Minor/s/3$/0/' 0000:48*/information");
    node.ok("rm /run/gpuwarden/gpus.json");
    node.health_check();
    let job = cluster.sbatch("--gpus=1", "hold");
    job.wait_until_held();
    // A driver may forget a GPU that it has lost.
    node.ok("rm -r /proc/driver/nvidia/gpus/0000:48*");
    xid(node, 0, 48);
    xid(node, 3, 79);
    let output = job.release().completes();
    has(&output, "GPU 0 (0000:48:00), Xid 79");
    lacks(output, "Xid 48");
}

#[test]
fn a_fault_found_just_after_a_job_failed_may_have_hit_it_and_an_older_job_is_cleared() {
    let cluster = start(setup(1, "[host]\nunits = ['telegraf']"));
    let node = cluster.node(1);
    cluster.sbatch("", "exit 1").fails();
    wait_for("a health check after its end", || {
        node.health_check();
        !node.has("/run/gpuwarden/jobs/1.json")
    });
    cluster.sbatch("", "true").completes();
    let failed = cluster.sbatch("", "exit 1");
    failed.fails();
    node.ok("sleep 1; systemctl stop telegraf");
    assert_eq!(node.health_check().code, 2);
    has(
        failed.output(),
        "a fault on n1 may have hit this job: telegraf",
    );
    assert_eq!([2, 3].map(|id| verdict(&cluster, id).code), [0, 1]);
    has(
        verdict(&cluster, 1).out,
        "not known: no verdict is on record, but n1 was drained",
    );
}

#[test]
fn a_verdict_that_accounting_could_not_take_is_saved_by_a_later_health_check() {
    let cluster = start(setup(1, ""));
    let node = cluster.node(1);
    install_script(node, "sacctmgr", "exit 1");
    let job = cluster.sbatch("--exclusive", "hold; exit 1");
    job.wait_until_held();
    xid(node, 3, 79);
    has(job.release().fails(), HIT);
    assert_eq!(verdict(&cluster, 1).code, 3);
    node.ok("rm /usr/sbin/sacctmgr");
    node.health_check();
    assert_eq!(verdict(&cluster, 1).code, 2);
}

#[test]
fn each_task_of_an_array_and_each_component_has_its_own_verdict() {
    let cluster = start(setup(4, ""));
    let wait_for_files = |count| {
        wait_for("the jobs", || {
            cluster.controller.ok("ls").matches("held-").count() == count
        })
    };
    cluster.sbatch("--exclusive --array=7-8", "hold");
    wait_for_files(2);
    let het = cluster.sbatch("--exclusive : --exclusive", "hold");
    wait_for_files(3);
    for number in [2, 4] {
        xid(cluster.node(number), 0, 79);
        cluster.node(number).health_check();
    }
    wait_for_output(&het, "a hardware fault on n4");
    let codes = || ["1", "1_7", "1_8", "3", "3+0", "3+1"].map(|id| verdict(&cluster, id).code);
    assert_eq!(codes(), [2, 0, 2, 2, 0, 2]);
    cluster.controller.ok("touch go-1 go-2 go-3");
    cluster.wait_until_quiet();
    assert_eq!(codes(), [2, 0, 2, 2, 0, 2]);
    has(
        cluster.controller.ok("cat slurm-1_8.out"),
        "a hardware fault on n2",
    );
    assert_eq!(cluster.controller.ok("cat slurm-1_7.out"), "");

    // The same for faults that only the epilog finds.
    for (options, scripts, bad, ids) in [
        ("--exclusive --array=1-2", 2, 1, ["5_1", "5_2"]),
        ("--exclusive --array=1-2", 2, 3, ["7_2", "7_1"]),
        ("--exclusive : --exclusive", 1, 3, ["9+1", "9+0"]),
        ("--exclusive : --exclusive", 1, 1, ["11+0", "11+1"]),
    ] {
        cluster.controller.ok("rm held-*");
        let job = cluster.sbatch(options, "srun true; hold");
        wait_for_files(scripts);
        let stay = |number| {
            cluster
                .node(number)
                .has(&format!("/run/gpuwarden/jobs/{}.json", job.id + 1))
        };
        wait_for("every prolog", || stay(1) || stay(3));
        // From then on, the job's plain id stands for both parts in accounting too.
        wait_for("accounting to know both parts", || {
            let known = cluster
                .controller
                .ok(&format!("sacct -XnP -j {} -o JobID", job.id));
            ids.iter().all(|id| known.lines().any(|line| line == *id))
        });
        xid(cluster.node(bad), 0, 79);
        cluster
            .controller
            .ok(&format!("touch go-{} go-{}", job.id, job.id + 1));
        cluster.wait_until_quiet();
        assert_eq!(ids.map(|id| verdict(&cluster, id).code), [2, 0], "{ids:?}");
        cluster.node(bad).undrain();
        wait_for("the node to respond", || {
            cluster.node(bad).state() == "idle"
        });
    }
}

#[test]
fn nodes_that_fail_at_once_all_get_into_the_comment() {
    let cluster = start(setup(4, ""));
    let job = cluster.sbatch("-N4 --exclusive", "hold");
    job.wait_until_held();
    std::thread::scope(|scope| {
        for node in &cluster.nodes {
            xid(node, 0, 79);
            scope.spawn(|| node.health_check());
        }
    });
    has(
        verdict(&cluster, 1).out,
        "hit by a hardware fault on n[1-4]",
    );
}

#[test]
fn what_is_not_known_is_never_called_no_fault() {
    let cluster = start(setup(1, ""));
    let (login, node) = (&cluster.controller, cluster.node(1));
    cluster.sbatch("", "true").completes();
    cluster.sbatch("--hold", "true");
    let unknown = |id, why| {
        let answer = verdict(&cluster, id);
        has(answer.out, why);
        assert_eq!(answer.code, 3);
    };
    assert_eq!(verdict(&cluster, " 1").code, 0);
    unknown("2", "not known: it has not run");
    cluster.sbatch("--hold --array=1-9", "true");
    unknown("3_4", "not known: it has not run");
    unknown("99", "Slurm has no such job");
    unknown("1,2", "is not a job id");
    install_script(
        login,
        "sacct",
        "echo Slurm accounting storage is disabled >&2; exit 1",
    );
    unknown("1", "not known: without slurmdbd");
    login.ok("rm /usr/sbin/sacct /etc/gpuwarden/gpuwarden.toml");
    unknown("1", "this host has no gpuwarden config");

    // A dry run keeps the job in the node's history, and leaves the job itself alone.
    let dry = config("").replace("dry_run = false", "dry_run = true");
    login.write("/etc/gpuwarden/gpuwarden.toml", &dry);
    node.configure(&dry);
    let job = cluster.sbatch("--exclusive", "hold");
    job.wait_until_held();
    xid(node, 3, 79);
    node.health_check();
    has(node.ok("gpuwarden history"), "job 4 was hit by: GPU 3");
    assert_eq!(job.release().completes(), "");
    unknown("4", "gpuwarden does not report faults to jobs here");
}

#[test]
fn an_xid_that_the_epilog_could_not_look_for_may_have_hit_the_job() {
    let cluster = start(setup(1, ""));
    let node = cluster.node(1);
    let job = cluster.sbatch("--exclusive", "hold; exit 1");
    job.wait_until_held();
    xid(node, 3, 79);
    node.ok("mv /usr/bin/gpuwarden /usr/bin/aside");
    job.release().fails();
    node.ok("mv /usr/bin/aside /usr/bin/gpuwarden; sleep 1");
    node.health_check();
    has(job.output(), "a fault on n1 may have hit this job: GPU 3");
}

#[test]
fn a_hardware_error_that_drains_no_node_is_still_told_to_the_job_that_it_ended() {
    let cluster = start(setup(1, ""));
    let node = cluster.node(1);
    node.ok("gpuwarden snooze kernel-log:xid-119 1h");
    for (number, code) in [(94, 2), (119, 2), (109, 1)] {
        let job = cluster.sbatch("--gpus=1", "hold; exit 1");
        job.wait_until_held();
        [43, number, 43]
            .iter()
            .for_each(|number| xid(node, 0, *number));
        let output = job.release().fails();
        has(
            &output,
            &format!("this job: GPU 0 (0000:18:00), Xid {number}"),
        );
        lacks(output, "own program");
        assert_eq!(
            (verdict(&cluster, job.id).code, node.drain_reason()),
            (code, None)
        );
    }
}
