//! Settings of slurm.conf that change where and how a job's hooks run.

use gpuwarden_tests::lab::{FLEET, RUN_IN_JOB, SCRIPTS};

use crate::*;

fn run_in_job(slurm_conf: &str) -> Cluster {
    Cluster::start(Setup {
        prolog_flags: RUN_IN_JOB,
        slurm_conf: slurm_conf.into(),
        ..Setup::default()
    })
}

fn hooks_are_not_run(node: &Node) -> bool {
    troubles(node, "doctor").contains(&"fail hooks-not-run PrologFlags".to_owned())
}

#[test]
fn with_run_in_job_the_plugin_alone_does_nothing_and_doctor_and_init_say_so() {
    if !slurm_has("PrologFlags=RunInJob", "24.05") {
        return;
    }
    let cluster = run_in_job("Prolog=/bin/true");
    let node = cluster.node(1);
    has(cluster.sbatch("-C nvperf", PROFILE).completes(), CLOSED);
    assert!(hooks_are_not_run(node));
    has(
        node.sh("gpuwarden init").out,
        "Prolog=/bin/true\n#   Prolog=/usr/bin/gpuwarden-prolog\n#   Epilog=/usr/bin/gpuwarden-epilog",
    );
}

#[test]
fn with_run_in_job_prolog_and_epilog_serve_and_refuse_jobs() {
    if !slurm_has("PrologFlags=RunInJob", "24.05") {
        return;
    }
    let cluster = run_in_job(SCRIPTS);
    let node = cluster.node(1);
    let before = node.condition();
    assert!(!hooks_are_not_run(node));
    has(cluster.sbatch("-C nvperf", PROFILE).completes(), OPEN);
    assert_eq!(node.condition(), before);
    let job = cluster.sbatch("--gpus=1", "#SBATCH -C nvperf\necho the script ran");
    assert_eq!(job.wait(), "CANCELLED");
    has(job.output(), "add --exclusive");
    lacks(job.output(), "the script ran");
    assert_eq!((node.condition(), node.drain_reason()), (before, None));
}

#[test]
fn jobs_with_a_private_tmp_are_served_refused_and_swept() {
    let config = format!("{FLEET}rails = false");
    let cluster = Cluster::start(Setup {
        gpu_nodes: 2,
        prolog_flags: "PrologFlags=Contain,DeferBatch",
        slurm_conf: "JobContainerType=job_container/tmpfs".into(),
        slurm_files: vec![(
            "job_container.conf",
            "AutoBasePath=true\nBasePath=/run/job-tmp".into(),
        )],
        config: config.clone(),
        ..Setup::default()
    });
    let (login, node) = (&cluster.controller, cluster.node(1));
    login.write("/etc/gpuwarden/gpuwarden.toml", config);
    // The cluster's own files are under /tmp, so jobs need another way to them.
    let lab = cluster.path().display();
    for machine in [login, node, cluster.node(2)] {
        machine.ok(&format!(
            "mkdir /run/lab; mount --bind {lab} /run/lab; ln -sfn /run/lab/{} /etc/gpu-sim",
            machine.name
        ));
    }
    let (before, place) = (node.condition(), "-w n1 -D /run/lab/work");
    let script = format!("test ! -e {lab} && ncu");
    let job = cluster.sbatch(&format!("{place} -C nvperf"), &script);
    has(job.completes(), OPEN);
    let job = cluster.sbatch(&format!("{place} --gpus=1"), "#SBATCH -C nvperf\ntrue");
    has(job.fails(), "add --exclusive");
    assert_eq!((node.condition(), node.drain_reason()), (before, None));
    has(login.ok("gpuwarden sweep"), "2 nodes: 2 passed");
}
