//! What the pre-flight finds before a job's script.

use gpuwarden_tests::lab::{SCRIPTS, wait_for};

use super::*;

#[test]
fn among_eight_nodes_a_slow_node_and_a_slow_rail_are_named_and_replaced() {
    let cluster = start(Setup {
        nodes_per_switch: Some(10),
        ..setup(10, "")
    });
    slow_down(cluster.node(2));
    slow_rail(cluster.node(5));
    let job = cluster.sbatch("-N8 --constraint=preflight --open-mode=append", WHERE);
    has(&job.said, "preflight tests the whole node");
    wait_for_output(
        &job,
        "job 1 requeued: the pre-flight did not pass: n2: all_reduce 100 GB/s at 8 GiB, limit 300; n5: GPU 1 moves",
    );
    let output = job.completes();
    has(&output, "ran on n[1,3-4,6-10]");
    has(&output, "gpuwarden: pre-flight passed on n[1,3-4,6-10] in ");
    has(
        &output,
        "each node alone: all_reduce 476 GB/s at 8 GiB, limit 300 (6 recent results reused)",
    );
    for stage in [
        "in pairs: all_gather",
        "each rail: ",
        "8 nodes together: all_gather",
    ] {
        has(&output, &format!("gpuwarden: pre-flight: {stage}"));
    }
    assert_eq!(drained(&cluster), "n[2,5]");
    has(
        cluster.node(2).drain_reason().unwrap(),
        "gpuwarden: all_reduce 100 GB/s",
    );
    has(
        cluster.node(5).drain_reason().unwrap(),
        "gpuwarden: sweep: GPU 1 moves",
    );
    has(
        cluster.node(5).ok("gpuwarden history"),
        "[bandwidth:slow-rail]",
    );
    has(
        cluster.alice("gpuwarden job 1").out,
        "this job was kept off n5: it failed the pre-flight",
    );
    assert!(cluster.nodes.iter().all(is_at_rest));
}

#[test]
fn it_goes_with_nvperf_and_sidecars_and_runs_once_beside_the_plain_hooks() {
    let sidecar = "[[machines.two.sidecars]]\nunit = 'rxdm.service'";
    let config = config(sidecar);
    let cluster = start(Setup {
        slurm_conf: SCRIPTS.into(),
        config,
        ..setup(2, "")
    });
    for node in &cluster.nodes {
        node.sim(|state| {
            let unit = gpuwarden_tests::sim::Service::new("rxdm");
            state.services.push(gpuwarden_tests::sim::Service {
                enabled: false,
                holds_driver: false,
                ..unit
            });
        });
    }
    let before = cluster.node(2).condition();
    let output = cluster
        .sbatch("-N2 -C nvperf,preflight", PROFILE)
        .completes();
    has(
        &output,
        "gpuwarden: GPU profiling counters are open for this job\ngpuwarden: pre-flight passed on n[1-2]",
    );
    has(&output, OPEN);
    let calls = cluster.node(2).calls();
    let place = |start: &str| {
        calls
            .iter()
            .position(|call| call.starts_with(start))
            .expect(start)
    };
    assert!(
        place("systemctl start rxdm") < place("all_reduce_perf"),
        "{calls:?}"
    );
    assert_eq!(
        cluster
            .node(1)
            .syslog()
            .iter()
            .filter(|line| line.contains("pre-flight of"))
            .count(),
        1
    );
    assert_eq!(cluster.node(2).condition(), before);
}

#[test]
fn an_interactive_job_sees_the_progress_and_is_refused_a_bad_node() {
    let cluster = start(setup(2, "[preflight]\nmax_age = '0s'"));
    let run = || cluster.alice("srun -N2 -C preflight echo ran on");
    let good = run().out;
    for line in [
        "testing 2 nodes alone",
        "testing 1 pair, and each of their rails",
        "pre-flight passed",
        "ran on",
    ] {
        has(&good, line);
    }
    slow_down(cluster.node(2));
    let bad = run();
    has(
        &bad.out,
        "the pre-flight did not pass: n2: all_reduce 100 GB/s",
    );
    lacks(bad.out, "ran on");
    assert_eq!(drained(&cluster), "n2");
}

#[test]
fn where_nobody_can_be_blamed_the_job_starts_with_a_warning_unless_the_site_refuses_it() {
    let cluster = start(setup(2, ""));
    slow_rail(cluster.node(2));
    let output = cluster.sbatch("-N2 -C preflight", WHERE).completes();
    has(
        &output,
        "warning: the job starts, but its pre-flight did not pass on n[1-2]",
    );
    has(output, "GPU 1 moves");
    assert_eq!(cluster.alice("gpuwarden job 1").code, 1);

    cluster.node(2).remove_library("libnccl.so.2");
    has(
        cluster.sbatch("-N2 -C preflight", WHERE).completes(),
        "libnccl",
    );
    cluster
        .node(1)
        .configure(&config("[preflight]\nmust_pass = true"));
    let job = cluster.sbatch("-N2 -C preflight", WHERE);
    assert_eq!(job.wait(), "CANCELLED");
    has(
        job.output(),
        "job refused on n1: the pre-flight did not pass",
    );
    lacks(job.output(), "ran on");
    assert_eq!(drained(&cluster), "");
}

#[test]
fn a_bad_uplink_drains_no_node() {
    let cluster = start(Setup {
        nodes_per_switch: Some(3),
        ..setup(4, "")
    });
    cluster
        .node(4)
        .sim(|state| state.network.uplink = RAIL / 5.0);
    let output = cluster.sbatch("-N4 -C preflight", WHERE).completes();
    has(output, "pre-flight did not pass");
    assert_eq!(drained(&cluster), "");
}

#[test]
fn gpus_of_another_job_are_never_loaded_and_a_neighbour_gets_no_node_drained() {
    let cluster = start(setup(3, ""));
    let part = cluster.sbatch("", &format!("#SBATCH -w n1 --gpus=1 -C preflight\n{WHERE}"));
    has(
        part.completes(),
        "is incomplete on n1\ngpuwarden: pre-flight: n1: not tested: the job holds 1 of its 2 GPUs",
    );
    assert_eq!(cluster.alice("gpuwarden job 1").code, 0);
    assert_eq!(cluster.node(1).calls_of("all_reduce_perf"), [""; 0]);

    let neighbour = cluster.sbatch_as("bob", "-w n1", "hold");
    neighbour.wait_until_held();
    slow_down(cluster.node(1));
    let job = cluster.sbatch("", &format!("#SBATCH --gpus=2 -C preflight\n{WHERE}"));
    has(job.completes(), "ran on n2");
    assert_eq!(
        (drained(&cluster), neighbour.field("RestartCnt")),
        ("".into(), "0".into())
    );
}

#[test]
fn cancelling_the_job_ends_the_tests_and_leaves_nothing_behind() {
    let cluster = start(setup(2, ""));
    let node = cluster.node(2);
    let before = node.condition();
    let job = cancel_during_a_test(&cluster, node);
    assert!(cluster.nodes.iter().all(is_at_rest));
    assert_eq!(
        (job.output(), drained(&cluster), node.condition()),
        ("".into(), "".into(), before)
    );
    lacks(node.ok("gpuwarden history"), "hung");
    node.clear_faults();
    has(
        cluster.sbatch("-N2 -C preflight", WHERE).completes(),
        "pre-flight passed",
    );
    wait_for("no port to stay open", || {
        !node.ok("ss -Hltn 'sport < 1024'").contains("LISTEN")
    });
}

#[test]
fn with_no_limit_a_node_is_drained_for_its_slow_rails_only_if_its_adapters_are_like_the_others() {
    let unlimited = config("").replace("nodes = 2, size", "nodes = 30, size");
    let config = unlimited.replace(
        "sweep.rail_size",
        "bandwidth.size = '16KiB'\nsweep.rail_size",
    );
    let cluster = start(Setup {
        config,
        ..setup(5, "")
    });
    let node = cluster.node(1);
    node.sim(|state| {
        state
            .compute
            .iter_mut()
            .for_each(|gpu| gpu.rail = RAIL / 3.0)
    });
    node.ok("mkdir -p /run/older /sys/class/infiniband/mlx5_9; echo 0x101b > /run/older/device; ln -s /run/older /sys/class/infiniband/mlx5_9/device");
    has(
        cluster.sbatch("-N4 -C preflight", WHERE).completes(),
        "ran on n[2-5]",
    );
    assert_eq!(drained(&cluster), "");
    has(
        node.ok("gpuwarden history"),
        "job 1 found in its pre-flight: all_reduce moves",
    );

    node.ok("rm -r /sys/class/infiniband/mlx5_9");
    has(
        cluster.sbatch("-N4 -C preflight", WHERE).completes(),
        "ran on n[2-5]",
    );
    has(
        node.drain_reason().unwrap(),
        "on each rail, the other nodes",
    );
}

#[test]
fn what_the_kernel_logs_during_the_tests_is_read_before_the_job_starts_and_a_shared_output_is_kept()
{
    let cluster = start(setup(3, ""));
    for (id, number, place) in [(1, 43, "n[1-2]"), (2, 79, "n[1,3]")] {
        let node = cluster.node(2);
        node.forget_calls();
        stall(node);
        let job = cluster.sbatch("-N2 -C preflight --open-mode=append", WHERE);
        node.wait_for_call("struck");
        node.log(
            0,
            &format!("NVRM: Xid (PCI:0000:18:00): {number}, pid=7, name=gpuwarden, and so on"),
        );
        cluster.alice(&format!("echo from another job >> slurm-{id}.out"));
        node.clear_faults();
        let output = job.completes();
        has(&output, &format!("ran on {place}"));
        has(&output, "from another job");
        lacks(output, "own program");
    }
}

#[test]
fn a_node_with_an_open_hardware_fault_does_not_pass() {
    let cluster = start(setup(2, "max_nodes = 0"));
    cluster.node(1).log(
        0,
        "NVRM: Xid (PCI:0000:18:00): 74, pid=7, name=a, NVLink error",
    );
    has(
        cluster.sbatch("-C preflight", WHERE).completes(),
        "ran on n2",
    );
    let script = "echo \"<$(gpuwarden preflight --good-nodes)>\"";
    let output = cluster.sbatch("-N2 --exclusive", script).completes();
    has(
        &output,
        "n1: 0000:18:00 Xid 74: NVLink error (an open fault)",
    );
    has(output, "<n2>");
}

#[test]
fn the_figures_reach_a_script_that_runs_on_another_node_than_the_first() {
    let cluster = start(setup(2, ""));
    cluster
        .controller
        .ok("scontrol update nodename=n1 activefeatures=preflight,h100 availablefeatures=preflight,h100");
    let job = cluster.sbatch(
        "-N2 -C '(site1|h100)&preflight' --batch=site1",
        "echo script on $SLURMD_NODENAME; srun true",
    );
    let output = job.completes();
    has(&output, "script on n2");
    assert!(
        output.starts_with("gpuwarden: pre-flight passed"),
        "{output}"
    );
    assert_eq!(output.matches("passed").count(), 1);
}
