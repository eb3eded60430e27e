//! The check at a job's start and the pre-flight, with a real kernel log, cgroups and systemd.

use gpuwarden_tests::sim::CudaEffect;

use crate::has;
use crate::node::{Node, on_node};

/// The number of read calls in one prolog. The kernel adds a child's to its parent's.
fn reads_in_prolog(node: &mut Node) -> u32 {
    let script = "count() { awk '/syscr/ { print $2 }' /proc/$$/io; }; before=$(count)
        env -i SLURMD_NODENAME=n1 SLURM_JOB_ID=900 /usr/bin/gpuwarden-prolog --from-plugin
        echo $(($(count) - before))";
    node.ok(script).parse().unwrap()
}

#[test]
fn a_long_kernel_log_is_read_only_when_it_has_grown_and_an_xid_in_it_keeps_the_job_off() {
    on_node(|node| {
        node.ok("for n in {1..1800}; do echo \"<15>$n\" > /dev/kmsg; done");
        node.health_check();
        // The kernel may log a line of its own at any time.
        let fewest = (0..3).map(|_| reads_in_prolog(node)).min().unwrap();
        assert!(fewest < 200, "{fewest}");
        has(node.ok("dmesg | tail"), "gpuwarden: job 900 starts");

        node.ok("echo news > /dev/kmsg");
        assert!(reads_in_prolog(node) > 1500);
        node.ok("rm /run/gpuwarden/jobs/900.json");

        node.ok("echo 'Xid (PCI:0000:28:00): 79, pid=0, GPU has fallen off the bus.' > /sys/module/nvidia/parameters/log");
        let ended = node.run_job("--no-requeue", "echo it ran");
        has(
            &ended,
            "job refused on n1: the node has a fault and is now out of service: GPU 1 (0000:28:00), Xid 79",
        );
        assert!(!ended.contains("it ran"), "{ended}");
        node.ok("gpuwarden undrain --force");
        node.wait_until_idle();
    });
}

/// slurm.conf keeps slurmd, and so the prolog, to one of the two cores and 200 MiB.
#[test]
fn the_preflight_has_the_whole_node_and_ends_with_its_job() {
    const WORKER: &str = "pgrep --oldest -f '^gpuwarden --child worker'";
    on_node(|node| {
        node.write(
            "/etc/gpuwarden/conf.d/preflight.toml",
            "preflight.max_age = '0s'",
        );
        node.sim(|state| _ = state.plant_in_cuda("ncclAllReduce", None, CudaEffect::Hang));
        let id = node.submit("-C preflight", "true");
        node.wait_until(WORKER);
        let limits = node.ok(&format!(
            "cd /proc/$({WORKER}); grep Cpus_allowed_list status; cat /sys/fs/cgroup$(cut -d: -f3 cgroup)/memory.max"
        ));
        assert_eq!(limits, "Cpus_allowed_list:\t0-1\nmax");
        node.ok(&format!("scancel {id}"));
        node.wait_until_idle();
        assert_ne!(node.sh(WORKER).code, 0);

        node.sim(|state| state.cuda_faults.clear());
        let ended = node.run_job("-C preflight", "gpuwarden preflight");
        has(&ended, "gpuwarden: pre-flight passed on n1");
        has(&ended, "pre-flight: pass, after");
        node.ok("rm /etc/gpuwarden/conf.d/preflight.toml");
    });
}
