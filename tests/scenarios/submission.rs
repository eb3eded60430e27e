//! What the plugin does inside sbatch, salloc and srun.

use crate::*;

const NOTE: &str = "this job asks for --exclusive";

#[test]
fn every_client_asks_for_the_whole_node_and_says_so() {
    let cluster = cluster(1, "");
    let before = cluster.node(1).condition();
    for command in [
        "srun --constraint=nvperf ncu",
        "srun -Cnvperf --gpus=1 ncu",
        "SLURM_CONSTRAINT=nvperf srun ncu",
        "salloc -C nvperf srun ncu",
        "SALLOC_CONSTRAINT='h100&nvperf' salloc srun ncu",
    ] {
        let ran = cluster.alice(command);
        assert_eq!(ran.code, 0, "{command}: {}", ran.out);
        has(&ran.out, OPEN);
        assert_eq!(ran.out.matches(NOTE).count(), 1, "{command}: {}", ran.out);
        cluster.wait_until_quiet();
        assert_eq!(cluster.node(1).condition(), before, "{command}");
    }
}

#[test]
fn sbatch_takes_the_constraint_from_its_environment_and_keeps_stdout_parsable() {
    let cluster = cluster(1, "");
    let ran = cluster.alice("SBATCH_CONSTRAINT=nvperf sbatch --parsable -o out --wrap ncu 2> said");
    assert_eq!(ran.out, "1\n");
    cluster.wait_until_quiet();
    has(cluster.controller.ok("cat said"), NOTE);
    has(cluster.controller.ok("cat out"), OPEN);
}

#[test]
fn the_request_does_not_leak_into_the_job() {
    let cluster = cluster(1, "");
    let job = cluster.sbatch("-C nvperf", "env");
    has(&job.said, NOTE);
    lacks(job.completes(), "SBATCH_EXCLUSIVE");
    lacks(
        cluster.alice("salloc -C nvperf env").out,
        "SALLOC_EXCLUSIVE",
    );
    lacks(cluster.alice("srun -C nvperf env").out, "SLURM_EXCLUSIVE");
}

#[test]
fn other_submissions_are_not_changed() {
    let cluster = cluster(1, "");
    for command in [
        "srun -C 'h100|nvperf' printenv SLURM_CPUS_ON_NODE",
        "srun sh -c 'echo $SLURM_CPUS_ON_NODE' -C nvperf",
    ] {
        let out = cluster.alice(command).out;
        lacks(&out, "gpuwarden");
        assert_eq!(out.lines().last(), Some("1"), "{command}");
    }
}

#[test]
fn a_choice_to_share_the_node_is_kept_and_then_refused() {
    let cluster = cluster(1, "");
    let ran = cluster.alice("srun --oversubscribe --gpus=1 -C nvperf ncu");
    assert_ne!(ran.code, 0);
    lacks(&ran.out, NOTE);
    has(&ran.out, "add --exclusive");
    cluster.wait_until_quiet();
    assert_eq!(cluster.node(1).state(), "idle");
}

#[test]
fn a_refused_salloc_is_told_why_and_loses_its_allocation() {
    let cluster = cluster(1, "");
    has(
        cluster
            .alice("salloc --oversubscribe -C nvperf sleep 4")
            .out,
        "add --exclusive",
    );
    cluster.wait_until_quiet();
    assert_eq!(cluster.controller.ok("squeue -h -t all -o %T"), "CANCELLED");
}

#[test]
fn the_plugins_argument_says_which_features_are_made_exclusive() {
    let cluster = Cluster::start(Setup {
        plugstack: format!("{} whole_node=site1", gpuwarden_tests::lab::PLUGIN),
        ..Setup::default()
    });
    has(
        cluster.sbatch("-H -C site1", "").said,
        "site1 changes the whole node",
    );
    lacks(cluster.sbatch("-H -C nvperf", "").said, "gpuwarden");
}

#[test]
fn the_added_exclusive_does_not_shrink_a_step() {
    let cluster = cluster(1, "");
    let cpus = |options: &str| {
        // Our notice is on standard error, which srun may print before or after the output.
        let line = format!("srun -Q {options} printenv SLURM_CPUS_ON_NODE 2>/dev/null");
        cluster.alice(&line).out.trim().to_owned()
    };
    for (options, expected) in [
        ("-n1 -C nvperf", "8"),
        // What the user asked for stands.
        ("-n1 --exact -C nvperf", "1"),
        ("-n1 -c2 -C nvperf", "2"),
        ("-n1 --exclusive -C nvperf", "1"),
    ] {
        assert_eq!(cpus(options), expected, "{options}");
    }
}
