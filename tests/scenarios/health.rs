//! When the health check measures, and what it makes of the result.

mod fabric;
mod stalled;

use gpuwarden_tests::lab::{health_check_every, wait_for};
use gpuwarden_tests::sim::Benchmark::{self, *};
use gpuwarden_tests::sim::{Client, NvmlEffect};

use crate::*;

pub const SLOW: Benchmark = Busbw(212.4);
pub const REASON: &str = "gpuwarden: all_reduce 212 GB/s at 8 GiB, limit 430";
const RECORD: &str = "/var/lib/gpuwarden/bandwidth.json";

pub fn will_measure(node: &Node, results: &[Benchmark]) {
    node.sim(|state| state.benchmarks = results.to_vec());
}

pub fn measurements(node: &Node) -> usize {
    node.calls_of("all_reduce_perf").len()
}

/// Makes the stored result older.
pub fn age(node: &Node, seconds: u64) {
    let mut record: serde_json::Value =
        serde_json::from_str(&node.ok(&format!("cat {RECORD}"))).unwrap();
    record["measured_at"] = (record["measured_at"].as_u64().unwrap() - seconds).into();
    node.write(RECORD, record.to_string());
}

fn start_check(node: &Node) {
    node.ok("env -i SLURMD_NODENAME=n1 /usr/bin/gpuwarden-healthcheck");
}

#[test]
fn slurmd_drains_the_slow_node_and_only_that() {
    let cluster = Cluster::start(Setup {
        gpu_nodes: 2,
        slurm_conf: health_check_every(2),
        config: "checks = []".into(),
        ..Setup::default()
    });
    will_measure(cluster.node(2), &[SLOW]);
    cluster
        .nodes
        .iter()
        .for_each(|node| node.configure(DRAINING));

    assert_eq!(cluster.node(2).wait_for_drain(), REASON);
    assert_eq!(measurements(cluster.node(2)), 2);
    cluster
        .node(2)
        .wait_for_syslog(&format!("drained: {REASON}"));
    cluster.node(1).wait_for_syslog("bandwidth pass");
    assert_eq!(cluster.node(1).drain_reason(), None);
    assert_eq!(measurements(cluster.node(1)), 1);
}

#[test]
fn the_benchmark_outlives_the_hook_and_gets_no_company() {
    let cluster = Cluster::start(Setup {
        slurm_conf: health_check_every(1),
        config: "checks = []".into(),
        ..Setup::default()
    });
    let node = cluster.node(1);
    will_measure(node, &[Stall]);
    node.configure(DRAINING);
    node.wait_for_call("all_reduce_perf");
    let overlaps = || {
        node.syslog()
            .iter()
            .filter(|line| line.contains("still at work"))
            .count()
    };
    let so_far = overlaps();
    wait_for("two more health checks", || overlaps() >= so_far + 2);
    will_measure(node, &[Busbw(476.0)]);
    node.wait_for_syslog("bandwidth pass");
    assert_eq!(measurements(node), 1);
}

#[test]
fn a_result_stands_until_it_expires_and_costs_the_controller_nothing() {
    let cluster = cluster(1, "[bandwidth]\nvalidity = '6h'");
    let node = cluster.node(1);
    assert_eq!(node.health_check().code, 0);
    age(node, 5 * 3600);
    node.log_controller_calls();
    start_check(node);
    assert_eq!(node.health_check().code, 0);
    assert_eq!((measurements(node), node.has("/run/asked")), (1, false));
    age(node, 3600);
    start_check(node);
    wait_for("a second measurement", || measurements(node) == 2);
    assert!(node.has("/run/asked"));
}

#[test]
fn one_low_sample_does_not_drain() {
    let cluster = cluster(1, DRAINING);
    let node = cluster.node(1);
    will_measure(node, &[SLOW, Busbw(476.0)]);
    assert_eq!(node.health_check().code, 0);
    assert_eq!((measurements(node), node.drain_reason()), (2, None));
    node.wait_for_syslog("measuring again");
}

#[test]
fn a_node_with_a_job_is_not_measured() {
    let cluster = cluster(1, DRAINING);
    let node = cluster.node(1);
    will_measure(node, &[SLOW]);
    // An allocation with no step has no process on the node.
    assert_eq!(cluster.alice("salloc --no-shell").code, 0);
    assert_eq!(node.health_check().code, 0);
    node.wait_for_syslog("not measured: a job is on the node");
    assert_eq!(measurements(node), 0);
}

#[test]
fn the_benchmark_yields_to_an_arriving_job_and_its_result_is_thrown_away() {
    let cluster = cluster(1, DRAINING);
    let node = cluster.node(1);
    for (options, results) in [("", vec![Stall]), ("-C nvperf", vec![SLOW, Stall])] {
        node.forget_calls();
        will_measure(node, &results);
        start_check(node);
        wait_for("the benchmark", || measurements(node) == results.len());
        cluster
            .sbatch(options, "! pgrep all_reduce_perf")
            .completes();
        node.wait_for_syslog("not measured: a job arrived");
        assert!(!node.has(RECORD));
        assert_eq!(node.drain_reason(), None);
    }
}

#[test]
fn without_a_prolog_an_overlapping_job_still_voids_the_result() {
    let cluster = Cluster::start(Setup {
        plugstack: String::new(),
        config: DRAINING.into(),
        ..Setup::default()
    });
    let node = cluster.node(1);
    will_measure(node, &[Stall]);
    start_check(node);
    node.wait_for_call("all_reduce_perf");
    cluster.sbatch("", "hold").wait_until_held();
    will_measure(node, &[SLOW]);
    node.wait_for_syslog("not measured: a job is on the node");
    assert_eq!((node.has(RECORD), node.drain_reason()), (false, None));
}

#[test]
fn a_cuda_process_outside_slurm_voids_the_result_but_a_monitor_does_not() {
    let cluster = cluster(1, DRAINING);
    let node = cluster.node(1);
    node.monitor("nvtop");
    will_measure(node, &[Stall]);
    start_check(node);
    node.wait_for_call("all_reduce_perf");
    let pid = node.compute(Client::Direct, 5, "python3");
    node.wait_for_syslog(&format!("the GPUs are in use by python3 (pid {pid})"));
    assert!(!node.has(RECORD));
    assert_ne!(node.sh("pgrep all_reduce_perf").code, 0);
}

#[test]
fn only_a_process_that_nvml_lists_keeps_a_node_from_being_measured() {
    let cluster = cluster(1, &draining_for("'bandwidth'"));
    let node = cluster.node(1);
    will_measure(node, &[SLOW]);
    node.monitor("nvtop");
    let server = node.compute(Client::Direct, 0, "mps-server");
    // The private cluster has no systemd to put a process in a unit.
    node.write("/run/cgroup", "0::/system.slice/nvidia-mps.service\n");
    node.ok(&format!("mount --bind /run/cgroup /proc/{server}/cgroup"));
    let client = node.compute(Client::ThroughMps, 0, "python3");
    has(
        node.ok("gpuwarden check"),
        &format!("the GPUs are in use by python3 (pid {client})  ["),
    );
    node.ok(&format!("kill {client}"));

    let refusal = NvmlEffect::Return(999);
    node.sim(|state| state.plant_in_nvml("nvmlDeviceGetComputeRunning", Some(3), refusal));
    assert_eq!(troubles(node, "check"), ["error no-process-list"]);
    assert_eq!(measurements(node), 0);

    node.sim(|state| state.nvml_faults.clear());
    assert_eq!(node.health_check().code, 2);
    assert_eq!(node.drain_reason().unwrap(), REASON);
}

#[test]
fn what_cannot_be_told_never_drains() {
    let cluster = cluster(
        1,
        &format!("{DRAINING}[bandwidth]\ntimeout = '5s'\nretry = '0s'"),
    );
    let node = cluster.node(1);
    for (result, logged) in [
        (Stall, "did not finish in 5s"),
        (Crash, "died of signal 6"),
        (Usage, "launch-failure"),
        (
            CudaFailure("CUDA driver version is insufficient".into()),
            "set-up fault",
        ),
        (
            CudaFailure("unknown error".into()),
            "does not tell a set-up fault from a hardware one",
        ),
    ] {
        will_measure(node, &[result]);
        assert_eq!(node.health_check().code, 3, "{logged}");
        node.wait_for_syslog(logged);
    }
    will_measure(node, &[SLOW, Crash]);
    assert_eq!(
        node.health_check().code,
        3,
        "a low result that could not be confirmed"
    );
    node.ok("rm /opt/nccl-tests/build/all_reduce_perf");
    assert_eq!(node.health_check().code, 3);
    node.wait_for_syslog("/opt/nccl-tests/build/all_reduce_perf does not exist");
    assert_eq!(node.drain_reason(), None);
}

#[test]
fn a_healthy_node_without_nvls_is_held_to_the_limit_for_that() {
    let cluster = cluster(1, &format!("machine = 'a3-megagpu-8g'\n{DRAINING}"));
    let node = cluster.node(1);
    assert_eq!(node.health_check().code, 0);
    node.wait_for_syslog("369 GB/s at 8 GiB, limit 330");

    node.configure(DRAINING);
    node.write("/etc/nccl.conf", "NCCL_NVLS_ENABLE=0\n");
    assert_eq!(node.health_check().code, 0);
    assert_eq!((measurements(node), node.drain_reason()), (2, None));
}

#[test]
fn a_wrong_machine_line_does_not_drain() {
    let cluster = cluster(1, &format!("machine = 'hgx-h100-8'\n{DRAINING}"));
    let node = cluster.node(1);
    node.sim(|state| state.model = "NVIDIA A100-SXM4-80GB".into());
    will_measure(node, &[Busbw(233.0)]);
    assert_eq!(node.health_check().code, 3);
    node.wait_for_syslog("which hgx-h100-8 does not have");
    assert_eq!(node.drain_reason(), None);
}

#[test]
fn an_unreadable_or_unwritable_history_does_not_stop_the_check() {
    let cluster = cluster(1, DRAINING);
    let node = cluster.node(1);
    node.write(RECORD, "{\"format\": 1, \"measured_");
    node.ok("mount -o remount,ro /var/lib/gpuwarden");
    will_measure(node, &[SLOW]);
    assert_eq!(node.health_check().code, 2);
    assert_eq!(node.drain_reason().unwrap(), REASON);
}
