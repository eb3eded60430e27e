//! The private cluster itself, and what `make install` puts on it.

use std::path::Path;

use gpuwarden_tests::lab::wait_for;

use crate::*;

#[test]
fn a_cluster_leaves_nothing_behind_even_after_a_panic() {
    let mut traces = Vec::new();
    let outcome = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
        let cluster = cluster(1, "");
        cluster.sbatch("-C nvperf", "hold").wait_until_held();
        traces = vec![
            cluster.path().to_owned(),
            cluster.node(1).path("/run"),
            cluster.controller.path("/run"),
        ];
        assert!(traces.iter().all(|path| path.exists()));
        std::panic::resume_unwind(Box::new("on purpose"));
    }));
    assert!(outcome.unwrap_err().is::<&str>());
    assert_eq!(
        traces.iter().filter(|path| path.exists()).count(),
        0,
        "of {traces:?}"
    );
    assert!(!Path::new("/etc/gpu-sim").is_symlink());
}

#[test]
fn the_plugin_exports_only_what_spank_looks_up() {
    let cluster = cluster(1, "");
    let symbols = cluster
        .node(1)
        .ok("nm -D --defined-only -j /usr/lib/gpuwarden/spank_gpuwarden.so");
    has(&symbols, "slurm_spank_job_prolog");
    for symbol in symbols.lines() {
        assert!(
            symbol.contains("spank_") || symbol.starts_with("plugin_"),
            "{symbol}"
        );
    }
}

#[test]
fn the_plugin_finds_its_programs_under_any_prefix_or_by_bindir() {
    let cluster = cluster(1, "");
    let node = cluster.node(1);
    node.ok("mkdir -p /opt/gw/{bin,lib}; mv /usr/bin/gpuwarden* /opt/gw/bin; cp -r /usr/lib/gpuwarden /opt/gw/lib");
    for line in [
        "required /opt/gw/lib/gpuwarden/spank_gpuwarden.so",
        "required /usr/lib/gpuwarden/spank_gpuwarden.so bindir=/opt/gw/bin",
    ] {
        node.write("/etc/slurm/plugstack.conf", format!("{line}\n"));
        has(cluster.sbatch("-C nvperf", PROFILE).completes(), OPEN);
    }
}

#[test]
fn missing_programs_refuse_nvperf_jobs_and_drain_nothing() {
    let cluster = cluster(1, "");
    cluster.node(1).ok("rm /usr/bin/gpuwarden-{prolog,epilog}");
    cluster.sbatch("", "true").completes();
    has(
        cluster.sbatch("-C nvperf", PROFILE).fails(),
        "cannot run /usr/bin/gpuwarden-prolog",
    );
    assert_eq!(cluster.node(1).drain_reason(), None);
}

#[test]
fn accounting_is_enforced_and_starts_afresh_in_each_cluster() {
    for _ in 0..2 {
        let cluster = cluster(1, "");
        let login = &cluster.controller;
        assert_eq!(login.ok("sacct -a -n"), "");
        has(
            cluster.alice("srun --account=ops true").out,
            "Invalid account",
        );
        cluster.sbatch_as("bob", "", "true").completes();
        wait_for("the job's record", || {
            login.ok("sacct -aXnP -o User,Account,State") == "bob|research|COMPLETED"
        });
        login.ok("sacctmgr -i delete user bob");
    }
}
