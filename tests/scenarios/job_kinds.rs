//! The ways in which Slurm starts and ends jobs, and pairs or does not pair their hooks.

use gpuwarden_tests::lab::{SCRIPTS, wait_for};
use gpuwarden_tests::sim::Effect;

use crate::*;

#[test]
fn a_cancel_during_the_prolog_leaves_the_node_restored() {
    let cluster = cluster(1, "");
    let node = cluster.node(1);
    let before = node.condition();
    node.plant_once("modprobe nvidia ", Effect::Hang);
    let job = cluster.sbatch("-C nvperf", "echo the script ran");
    node.wait_for_call("modprobe nvidia ");
    cluster.alice(&format!("scancel {}", job.id));
    node.clear_faults();
    assert_eq!(job.wait(), "CANCELLED");
    node.wait_for_syslog("restored: job 1");
    assert_eq!((node.condition(), node.drain_reason()), (before, None));
}

#[test]
fn a_requeued_job_gets_what_it_asks_for_each_time() {
    let cluster = Cluster::start(Setup {
        credential_seconds: 5,
        ..Setup::default()
    });
    let node = cluster.node(1);
    let before = node.condition();
    let job = cluster.sbatch("--open-mode=append -C nvperf", "ncu; hold");
    for features in ["nvperf", "h100"] {
        job.wait_until_held();
        cluster.controller.ok("scontrol requeuehold 1");
        wait_for("the requeue", || job.field("State") == "PENDING");
        assert_eq!(node.condition(), before);
        cluster.controller.ok(&format!(
            "scontrol update job 1 features={features}; scontrol release 1"
        ));
    }
    let output = job.release().completes();
    assert_eq!(
        (output.matches(OPEN).count(), output.matches(CLOSED).count()),
        (2, 1),
        "{output}"
    );
}

#[test]
fn each_task_of_an_array_has_its_own_lease() {
    let cluster = cluster(2, "");
    let before = cluster.node(1).condition();
    cluster.sbatch("--array=1-4 -o task-%a -C nvperf", "ncu");
    cluster.wait_until_quiet();
    assert_eq!(cluster.controller.ok("cat task-*").matches(OPEN).count(), 4);
    assert!(
        cluster
            .nodes
            .iter()
            .all(|node| node.condition() == before && !node.has(LEASE))
    );
}

#[test]
fn the_health_check_does_not_take_an_array_task_or_a_component_for_gone() {
    let cluster = cluster(3, "");
    cluster.sbatch("--array=7-8%1 -w n3 -C nvperf", "hold");
    let job = cluster.sbatch("-w n1 -C nvperf : -w n2 --exclusive -C nvperf", "hold");
    job.wait_until_held();
    for node in &cluster.nodes {
        node.wait_for_syslog("granted");
        node.health_check();
        has(node.sh_as("alice", "ncu").out, OPEN);
    }
}

#[test]
fn each_component_of_a_heterogeneous_job_gets_its_own_settings() {
    let cluster = cluster(2, "");
    let before = cluster.node(1).condition();
    let script = "srun --het-group=0 ncu 2>&1 | sed 's/^/first /'; srun --het-group=1 ncu | sed 's/^/second /'";
    let output = cluster
        .sbatch("-w n1 --gpus=1 : -w n2 --exclusive -C nvperf", script)
        .completes();
    has(&output, &format!("first ncu: {CLOSED}"));
    has(&output, &format!("second {OPEN}"));
    assert!(cluster.nodes.iter().all(|node| node.condition() == before));
}

#[test]
fn a_job_refused_on_one_node_runs_on_none() {
    let cluster = cluster(2, IMPATIENT);
    let before = cluster.node(1).condition();
    cluster.node(2).hold("/dev/nvidia0", "nvtop");
    let job = cluster.sbatch("-N2 -C nvperf", "echo the script ran");
    assert_eq!(job.wait(), "CANCELLED");
    has(
        job.output(),
        "job refused on n2: the driver is in use by nvtop",
    );
    lacks(job.output(), "the script ran");

    let ran = cluster.alice("srun -N2 -C nvperf echo the task ran");
    has(&ran.out, "job refused on n2: the driver is in use by nvtop");
    lacks(&ran.out, "the task ran");
    cluster.wait_until_quiet();
    for node in &cluster.nodes {
        assert_eq!(
            (node.condition(), node.drain_reason()),
            (before.clone(), None)
        );
    }
}

#[test]
fn a_job_refused_on_every_node_reads_the_reason() {
    let cluster = cluster(3, "");
    let job = cluster.sbatch("-N3", "#SBATCH -C nvperf\necho the script ran");
    job.wait();
    has(job.output(), "add --exclusive");
    lacks(job.output(), "the script ran");
}

#[test]
fn refusing_a_task_of_an_array_ends_that_task_only() {
    // The last task to start keeps the array's id. Without the plugin, the prolog cancels it.
    let cluster = Cluster::start(Setup {
        gpu_nodes: 2,
        plugstack: String::new(),
        slurm_conf: SCRIPTS.into(),
        config: IMPATIENT.into(),
        ..Setup::default()
    });
    let login = &cluster.controller;
    cluster.node(2).hold("/dev/nvidia0", "nvtop");
    login.ok("scontrol update nodename=n2 state=drain reason=later");
    let script = "touch started; until [ -e go ]; do sleep 0.1; done; ncu";
    cluster.sbatch("--array=1-2 -o task-%a --exclusive -C nvperf", script);
    wait_for("the first task", || cluster.work().join("started").exists());
    cluster.node(2).undrain();
    let field =
        |task: &str, name: &str| login.ok(&format!("squeue -h -t all -j {task} -O {name}:500"));
    wait_for("the refusal", || field("1_2", "State") == "CANCELLED");
    login.ok("touch go");
    cluster.wait_until_quiet();
    assert_eq!(field("1_2", "JobID"), "1");
    assert_eq!(field("1_1", "State"), "COMPLETED");
    has(login.ok("cat task-2"), "job refused on n2");
    has(field("1_2", "admin_comment"), "job refused on n2");
    has(login.ok("cat task-1"), OPEN);
    lacks(
        login.ok("cat task-1") + &field("1_1", "admin_comment"),
        "refused",
    );
}

#[test]
fn refusing_a_component_ends_the_whole_heterogeneous_job() {
    let cluster = cluster(2, IMPATIENT);
    let before = cluster.node(1).condition();
    cluster.node(2).hold("/dev/nvidia0", "nvtop");
    let job = cluster.sbatch("-w n1 -C nvperf : -w n2 --exclusive -C nvperf", "sleep 30");
    assert_eq!(job.wait(), "CANCELLED");
    has(job.output(), "job refused on n2: the driver is in use");
    for node in &cluster.nodes {
        assert_eq!(
            (node.condition(), node.drain_reason()),
            (before.clone(), None)
        );
    }
}

#[test]
fn shards_of_every_gpu_are_not_every_gpu() {
    let cluster = Cluster::start(Setup {
        shards: 2,
        ..Setup::default()
    });
    let node = cluster.node(1);
    let script = "#SBATCH -C nvperf\nncu";
    // Before Slurm 23.11 a job's shards all come from one GPU, so the node is left with just one.
    node.keep_gpus(1);
    let before = node.condition();
    has(
        cluster.sbatch("--gres=shard:1", script).fails(),
        "holds only parts of GPUs (shards or MPS); ask for --gpus instead",
    );
    assert_eq!(node.condition(), before);
    has(cluster.sbatch("--gres=gpu:1", script).completes(), OPEN);
    has(cluster.sbatch("--exclusive", script).completes(), OPEN);
    // With --exclusive added, Slurm 22.05 would never start this one.
    let job = cluster.sbatch("--gres=shard:1 -C nvperf", "ncu");
    has(job.fails(), "shards or MPS");

    // The capability needs no more than the job's own GPUs, but those must be whole.
    let node = rebuild(&cluster, 1, |state| {
        *state = State::new(8);
        with_capability(state)
    });
    has(
        cluster.sbatch("--gres=shard:1", script).fails(),
        "nvperf needs whole GPUs",
    );
    has(cluster.sbatch("--gres=gpu:1", script).completes(), OPEN);
    assert_eq!(node.drain_reason(), None);
}

#[test]
fn an_epilog_with_no_prolog_changes_nothing() {
    let cluster = Cluster::start(Setup {
        gpu_nodes: 2,
        prolog_flags: "",
        ..Setup::default()
    });
    // Without PrologFlags=Alloc, a node that runs no step gets only the epilog.
    cluster.sbatch("-N2 -C nvperf", "ncu").completes();
    assert_eq!(
        (
            cluster.node(2).calls().len(),
            cluster.node(2).state().as_str()
        ),
        (0, "idle")
    );
}

#[test]
fn a_prolog_with_no_epilog_is_undone_before_the_next_job() {
    let cluster = cluster(1, "");
    let node = cluster.node(1);
    let before = node.condition();
    node.ok("cp /etc/slurm/plugstack.conf /run/plugstack");
    let job = cluster.sbatch("-C nvperf", "hold");
    job.wait_until_held();
    node.write("/etc/slurm/plugstack.conf", "");
    job.release().completes();
    has(node.condition(), "AdminOnly: 0");
    node.ok("cp /run/plugstack /etc/slurm/plugstack.conf");

    has(cluster.sbatch_as("bob", "", PROFILE).completes(), CLOSED);
    assert_eq!(node.condition(), before);
    node.wait_for_syslog("stale: job 1 of alice (nvperf)");
}

#[test]
fn a_step_with_no_allocation_does_not_end_a_running_jobs_lease() {
    let cluster = cluster(1, "");
    let job = cluster.sbatch("-C nvperf", "hold; ncu");
    job.wait_until_held();
    cluster.controller.ok("srun --no-allocate -w n1 true");
    has(job.release().completes(), OPEN);
}

#[test]
fn nothing_that_a_user_exports_reaches_the_hooks() {
    let cluster = cluster(1, "[constraints.nvperf]\nusers = ['bob']");
    let forged = |name_and_value: &str| {
        ["", "SPANK_", "SLURM_SPANK_", "_SLURM_SPANK_OPTION_"]
            .map(|prefix| format!("{prefix}{name_and_value}"))
            .join(" ")
    };
    let gpus = [
        "SLURM_JOB_GPUS=0,1,2,3,4,5,6,7",
        "SLURM_JOB_EXCLUSIVE=NODE",
        "SLURM_JOB_USER=bob",
    ]
    .map(forged)
    .join(" ");
    let constraint = forged("SLURM_JOB_CONSTRAINTS=nvperf");
    for client in [
        "srun --exclusive ncu",
        "sbatch -W -o out --exclusive --wrap ncu; cat out",
    ] {
        has(
            cluster
                .alice(&format!("export {constraint} {gpus}; {client}"))
                .out,
            CLOSED,
        );
    }
    has(
        cluster
            .alice(&format!("export {gpus}; srun -C nvperf ncu"))
            .out,
        "alice may not use nvperf",
    );
    let ran = cluster.controller.sh_as(
        "bob",
        &format!("export {gpus}; srun --oversubscribe -C nvperf ncu"),
    );
    has(ran.out, "holds 0 of its 8 GPUs");
    assert_eq!(cluster.node(1).calls(), ["ncu"; 2]);
}
