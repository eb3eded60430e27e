//! slurm.conf, gres.conf and cgroup.conf.

use super::*;

#[test]
fn each_setting_of_slurm_conf_is_found_with_a_fix_that_keeps_the_sites_own_values() {
    let cluster = sound(1, 0);
    let (node, login) = (cluster.node(1), &cluster.controller);
    reconfigure(
        &cluster,
        "PrologFlags=Serial\nBatchStartTimeout=\nPrologEpilogTimeout=60\nHealthCheckProgram=\nHealthCheckInterval=\nPreemptMode=REQUEUE,GANG",
    );
    for machine in [node, login] {
        doctor(machine)
            .finds(&[
                "fail prolog-flags PrologFlags",
                "warn timeout-short BatchStartTimeout",
                "warn timeout-short PrologEpilogTimeout",
                "fail healthcheck-unset HealthCheckProgram",
                "warn jobs-suspended PreemptMode",
            ])
            .says("PrologFlags=Serial,Alloc,DeferBatch");
    }

    script(node, "/usr/sbin/nhc", "true");
    reconfigure(
        &cluster,
        "PrologFlags=Alloc\nBatchStartTimeout=600\nPrologEpilogTimeout=600\nPreemptMode=REQUEUE\nHealthCheckProgram=/usr/sbin/nhc\nHealthCheckInterval=0\nHealthCheckNodeState=IDLE",
    );
    doctor(node).finds(&[
        "warn prolog-flags PrologFlags",
        "fail healthcheck-other HealthCheckProgram",
        "fail healthcheck-interval HealthCheckInterval",
        "warn healthcheck-states HealthCheckNodeState",
        "warn healthcheck-not-cycling HealthCheckNodeState",
    ]);

    script(node, "/usr/sbin/nhc", "/usr/bin/gpuwarden-healthcheck");
    reconfigure(
        &cluster,
        "PrologFlags=DeferBatch,Alloc\nHealthCheckInterval=3600\nHealthCheckNodeState=idle,alloc,mixed,cycle",
    );
    doctor(node).finds(&[]);
    doctor(login).finds(&[]).did_not_see("HealthCheckProgram");
    node.configure(&format!("{SOUND}nvperf.timeout = '10m'"));
    doctor(node)
        .finds(&[
            "warn timeout-short BatchStartTimeout",
            "warn timeout-short PrologEpilogTimeout",
        ])
        .says("BatchStartTimeout=915");
    node.configure(&format!("{SOUND}preflight.timeout = '8m'"));
    doctor(node).finds(&[
        "warn timeout-short BatchStartTimeout",
        "warn timeout-short PrologEpilogTimeout",
        "warn timeout-short ResumeTimeout",
    ]);
    node.configure(&format!(
        "{SOUND}preflight = {{ timeout = '8m', enabled = false }}"
    ));
    doctor(node).finds(&[]);
    node.configure(SOUND);

    reconfigure(&cluster, "HealthCheckInterval=7200\nSlurmdUser=alice");
    set_keys(node, "KillWait=31");
    doctor(node).finds(&[
        "warn healthcheck-interval HealthCheckInterval",
        "fail slurmd-not-root SlurmdUser",
        "warn slurm-conf-differs",
    ]);
}

#[test]
fn features_and_gpus_that_slurm_has_not_been_told_of_are_named() {
    let cluster = sound(2, 1);
    let (node, login) = (cluster.node(1), &cluster.controller);
    let features = |nodes: &str, list: &str| {
        login.ok(&format!(
            "scontrol update nodename={nodes} activefeatures={list} availablefeatures={list}"
        ))
    };
    features("n3", "nvperf2");
    doctor(login).finds(&[]);
    doctor(cluster.node(3)).finds(&[]);
    features("n1", "nvperf2");
    let lacking = [
        "warn feature-missing nvperf",
        "warn feature-missing preflight",
    ];
    doctor(login).finds(&lacking).says("is not a feature of n1");
    doctor(node).finds(&lacking);
    doctor(cluster.node(2)).finds(&[]);
    features("n2", "site1");
    login.write(
        "/etc/gpuwarden/gpuwarden.toml",
        "[constraints]\nsite1 = {}\nquiet = {}\noff.enabled = false",
    );
    doctor(login).finds(&["fail feature-missing nvperf", "fail feature-missing quiet"]);
    login.write("/etc/gpuwarden/gpuwarden.toml", "");
    features("n[1-2]", "nvperf");

    node.write(
        "/etc/slurm/gres.conf",
        "NodeName=n2 Name=gpu File=/dev/nvidia[0-7]\nNodeName=n1 Name=gpu Count=8\n",
    );
    doctor(node)
        .finds(&["warn gres-files"])
        .says("NodeName=n1 Name=gpu File=/dev/nvidia[0-7]");
    node.write("/etc/slurm/gres.conf", "AutoDetect=nvml\r\nnodename=n[1-2] autodetect=off \\\r\n name=gpu file=/dev/nvidia[0-7]\r\n");
    doctor(node).finds(&[]);
    node.write("/etc/slurm/gres.conf", "AutoDetect=nvml\n");
    let holds = ("23.02"..="25.05").contains(&&*release(node));
    doctor(node).finds(holds.then_some("fail autodetect-nvml").as_slice());

    edit_and_restart(&cluster, |machine| {
        machine.ok(
            "sed -i 's/Gres=gpu:8//; /GresTypes/d' /etc/slurm/slurm.conf; : > /etc/slurm/gres.conf",
        );
        cluster.forget_node_states();
    });
    doctor(node)
        .finds(&["warn gres-missing"])
        .says("knows 0 of this node's 8 GPUs");
    doctor(login).finds(&["warn gres-missing"]);
}

#[test]
fn gpus_that_other_jobs_can_open_are_a_problem_unless_nvperf_jobs_are_alone() {
    let cluster = sound(1, 0);
    let node = cluster.node(1);
    node.configure("drain.dry_run = false");
    node.write("/etc/slurm/cgroup.conf", "ConstrainDevices=yes\n");
    doctor(node).finds(&["warn devices-unconstrained"]);
    reconfigure(&cluster, "TaskPlugin=task/affinity,task/cgroup");
    doctor(node).finds(&[]);
    node.write(
        "/etc/slurm/cgroup.conf",
        "ConstrainCores=yes\n#ConstrainDevices=yes\n",
    );
    doctor(node).finds(&["warn devices-unconstrained"]);
    node.ok("scontrol update partitionname=gpu oversubscribe=exclusive");
    doctor(node).finds(&["warn devices-unconstrained"]);
    node.ok("for name in debug scavenger; do scontrol update partitionname=$name oversubscribe=exclusive; done");
    doctor(node).finds(&[]);
}

#[test]
fn partitions_that_take_no_sweep_of_roots_are_named() {
    let cluster = sound(1, 0);
    let login = &cluster.controller;
    login.ok("scontrol update partitionname=gpu disablerootjobs=yes
              scontrol update partitionname=debug maxtime=5");
    doctor(login).finds(&[]);
    login.ok("scontrol update partitionname=scavenger maxnodes=1");
    doctor(login)
        .finds(&["warn sweep-no-partition"])
        .says("gpu has DisableRootJobs=YES")
        .says("debug allows 5 minutes (MaxTime), and the job needs 9")
        .says("scavenger has MaxNodes=1");
}
