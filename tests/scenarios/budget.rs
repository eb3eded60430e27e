//! A fault on every node at once, and a controller that does not answer.

use gpuwarden_tests::lab::wait_for;

use crate::*;

fn missing_mount(drain_keys: &str) -> String {
    format!(
        "{}{drain_keys}\n[host.mounts.'/scratch']",
        draining_for("'host'")
    )
}

#[test]
fn sixteen_nodes_that_fail_at_once_settle_within_a_budget_of_three_every_time() {
    let cluster = Cluster::start(Setup {
        gpu_nodes: 0,
        cpu_nodes: 16,
        config: missing_mount("max_nodes = 3"),
        ..Setup::default()
    });
    let ctl = &cluster.controller;
    ctl.ok("scontrol update nodename=n16 state=drain reason='ticket 7'");
    let ours = || ctl.ok("sinfo -h -N -p gpu -t drain -o '%N %E' | sed -n 's/ gpuwarden:.*//p'");
    for round in 0..5 {
        // In the first round the administrator's node is among them, and afterwards all sixteen compete.
        std::thread::scope(|scope| {
            for node in &cluster.nodes {
                scope.spawn(|| assert_eq!(node.health_check().code, 2));
            }
        });
        let drained = ours();
        assert!(
            (1..=3).contains(&drained.lines().count()),
            "round {round}: {drained:?}"
        );
        if round == 0 {
            assert_eq!(cluster.node(16).drain_reason().unwrap(), "ticket 7");
        }
        ctl.ok("scontrol update nodename=n[1-16] state=undrain");
    }
    let withheld = |node: &&Node| {
        node.syslog()
            .iter()
            .any(|line| line.contains("drain withheld"))
    };
    assert!(cluster.nodes.iter().filter(withheld).count() >= 13);
}

#[test]
fn with_the_controller_frozen_or_down_the_hook_ends_before_slurmd_would_kill_it() {
    let cluster = cluster(1, &missing_mount(""));
    let node = cluster.node(1);
    // The detached copy is kept out, so that each run below is the hook alone.
    let hook = || {
        node.sh("mkdir -p /run/gpuwarden; flock /run/gpuwarden/health.lock \
                 timeout 60 sh -c 'env -i SLURMD_NODENAME=n1 /usr/bin/gpuwarden-healthcheck; code=$?
                     while pgrep -f \"healthcheck --[d]etached\"; do sleep 0.05; done; exit $code'")
    };
    let withheld = || {
        node.syslog()
            .iter()
            .filter(|line| line.contains("its state cannot be read"))
            .count()
    };
    assert_eq!(hook().code, 2);

    cluster
        .controller
        .ok("kill -STOP $(cat /run/slurmctld.pid)");
    assert_eq!(hook().code, 2);
    cluster
        .controller
        .ok("kill -CONT $(cat /run/slurmctld.pid)");
    wait_for("the withheld drain's report", || withheld() == 1);
    assert_eq!(node.drain_reason(), None);

    cluster.stop_controller();
    assert_eq!(hook().code, 2);
    cluster.start_controller();
    assert_eq!((withheld(), node.drain_reason()), (2, None));

    cluster.controller.ok("scontrol reconfigure");
    wait_for("the node to register", || node.state() == "idle");
    hook();
    assert_eq!(
        node.drain_reason().unwrap(),
        "gpuwarden: /scratch is not mounted"
    );
}

#[test]
fn a_healthy_run_of_every_check_makes_no_call_to_the_controller_even_beside_a_job() {
    let config =
        "[host]\nunits = ['nvidia-dcgm']\nmounts.'/run' = {}\n[commands.mine]\nrun = ['true']";
    let cluster = cluster(1, &format!("{DRAINING}{config}"));
    let node = cluster.node(1);
    node.add_rdma_device("mlx5_0", 1, "InfiniBand");
    assert_eq!(node.health_check().code, 0);
    cluster.sbatch("--gpus=1", "hold").wait_until_held();
    node.log_controller_calls();
    let (logged, history) = (node.syslog().len(), node.ok("ls -il /var/lib/gpuwarden"));
    node.ok("env -i SLURMD_NODENAME=n1 /usr/bin/gpuwarden-healthcheck; ! pgrep -f 'healthcheck --[d]etached'");
    assert_eq!(node.health_check().code, 0);
    assert!(!node.has("/run/asked"));
    assert_eq!(
        (node.syslog().len(), node.ok("ls -il /var/lib/gpuwarden")),
        (logged, history)
    );
    assert_eq!(
        node.ok("gpuwarden metrics | grep -c '^gpuwarden_check_verdict.* 0$'"),
        "6"
    );
}
