//! The bandwidth check on the built-in engine, with no nccl-tests installed.

mod nccl_releases;

use gpuwarden_tests::lab::wait_for;
use gpuwarden_tests::sim::{CudaEffect, PcieLink};

use crate::*;

/// At this rate in GB/s, an all_reduce of 16 KiB on four GPUs takes 20 ms.
const HEALTHY: f64 = 0.0012;

/// The limit is six times slower, so that a busy test machine is no slow node.
fn config(more: &str) -> String {
    format!(
        "machine = 'four'\n{}{more}\n[machines.four]\ngpus = 4\n\
         limits = [{{ collective = 'all_reduce', size = '16KiB', fail_below = '0.0002GB/s' }}]",
        draining_for("'bandwidth'")
    )
}

#[test]
fn it_drains_the_nodes_with_a_slow_and_a_corrupting_gpu_and_names_each() {
    let cluster = cuda_cluster(3, &config(""));
    let [sound, slow, corrupt] = [1, 2, 3].map(|number| cluster.node(number));
    slow.sim(|state| {
        state
            .compute
            .iter_mut()
            .for_each(|gpu| gpu.nvlink = HEALTHY);
        state.compute[2].nvlink /= 10.0;
    });
    corrupt.sim(|state| state.compute[1].corrupts_sends = true);
    assert_eq!(
        [sound, slow, corrupt].map(|node| node.health_check().code),
        [0, 2, 2]
    );
    assert_eq!(sound.drain_reason(), None);
    let reason = slow.drain_reason().unwrap();
    has(&reason, "at 16 KiB, limit ");
    has(&reason, "; GPU 2 (0000:38:00) is slow");
    has(
        corrupt.drain_reason().unwrap(),
        "; GPU 1 (0000:28:00) corrupts what it sends",
    );
    // The log has two decimals, which on a busy test machine round down to 0. So its verdict is left open.
    let judged = sound.sh("gpuwarden judge /var/lib/gpuwarden/bandwidth.log --machine four");
    has(judged.out, " GB/s at 16 KiB, limit 0.0002");
    assert!(!cluster.nodes.iter().any(has_workers));
}

#[test]
fn a_result_records_the_libraries_and_nccls_settings() {
    let cluster = cuda_cluster(
        1,
        &config("[bandwidth.env]\nNCCL_BUFFSIZE = '8388608'\nTOKEN = 'secret'"),
    );
    let report = json_of(cluster.node(1), "check");
    let expected = serde_json::json!({"cuda": "13.0", "nccl": "2.28.9", "NCCL_BUFFSIZE": "8388608", "transports": "P2P"});
    assert_eq!(report["findings"][0]["conditions"], expected);
    lacks(
        cluster.node(1).ok("cat /var/lib/gpuwarden/bandwidth.*"),
        "secret",
    );
    assert_eq!(report["runs"][0]["rows"].as_array().unwrap().len(), 1);
}

#[test]
fn what_may_be_the_set_up_or_our_own_call_never_drains() {
    let cluster = cuda_cluster(1, &config("[bandwidth]\nretry = '0s'"));
    let node = cluster.node(1);
    let says = |code: &str, advice: &str| {
        let report = json_of(node, "check --apply");
        let finding = &report["findings"][0];
        assert_eq!(
            (&finding["verdict"], &finding["code"]),
            (&"error".into(), &code.into()),
            "{finding}"
        );
        has(finding["advice"].as_str().unwrap(), advice);
        node.clear_faults();
    };
    for (call, effect, code, advice) in [
        (
            "cuInit",
            CudaEffect::Return(100),
            "no-device",
            "nvidia-smi lists a GPU",
        ),
        (
            "cuInit",
            CudaEffect::Return(803),
            "version-mismatch",
            "Reboot",
        ),
        ("cuMemset", CudaEffect::Return(700), "cuda-failure", "Xids"),
        (
            "ncclAllReduce",
            CudaEffect::Return(4),
            "nccl-failure",
            "NCCL_DEBUG=INFO",
        ),
        ("ncclAllReduce", CudaEffect::Crash, "crash", "Xids"),
    ] {
        node.sim(|state| _ = state.plant_in_cuda(call, None, effect));
        says(code, advice);
    }
    node.sim(|state| state.software.nccl_cuda = 14_000);
    says("version-mismatch", "newer CUDA than the driver's");
    node.remove_library("libnccl.so.2");
    says("no-library", "libnccl2");
    node.remove_library("libcuda.so.1");
    says("no-library", "libnvidia-compute");
    assert_eq!(node.drain_reason(), None);
}

#[test]
fn an_uncorrectable_error_under_load_drains() {
    let cluster = cuda_cluster(1, &config(""));
    let node = cluster.node(1);
    node.sim(|state| _ = state.plant_in_cuda("cuStreamQuery", Some(3), CudaEffect::Return(214)));
    node.health_check();
    has(
        node.drain_reason().unwrap(),
        "rank 3, GPU 3 (0000:48:00) of n1, failed while warming up",
    );
}

#[test]
fn it_yields_to_a_job_which_finds_no_worker_left() {
    let cluster = cuda_cluster(1, &config(""));
    let node = cluster.node(1);
    node.sim(|state| _ = state.plant_in_cuda("ncclAllReduce", Some(0), CudaEffect::Stall));
    node.ok("env -i SLURMD_NODENAME=n1 /usr/bin/gpuwarden-healthcheck");
    node.wait_for_call("struck");
    cluster
        .sbatch("", "! pgrep -f '^gpuwarden --child worker'")
        .completes();
    node.wait_for_syslog("not measured: a job arrived");
    assert!(!node.has("/var/lib/gpuwarden/bandwidth.json"));

    node.forget_calls();
    node.ok("gpuwarden bench > /run/bench.out 2>&1 &");
    node.wait_for_call("struck");
    cluster
        .sbatch("", "! pgrep -f '^gpuwarden --child worker'")
        .completes();
    wait_for("its account", || {
        node.ok("cat /run/bench.out").contains("a job arrived")
    });
}

#[test]
fn loopback_counts_only_if_nccl_used_the_nics() {
    let cluster = cuda_cluster(1, &config("[bandwidth]\nsize = '16KiB'"));
    let node = cluster.node(1);
    let finding = || json_of(node, "check loopback")["findings"][0].clone();
    assert_eq!(finding()["conditions"]["transports"], "NET/IB");
    node.sim(|state| state.network.rdma = false);
    assert_eq!(
        troubles(node, "check loopback"),
        ["error not-through-nics all_reduce"]
    );
    has(
        finding()["message"].as_str().unwrap(),
        "NCCL used NET/Socket",
    );
}

#[test]
fn a_node_with_one_gpu_gets_the_tests_for_that() {
    let limit = "machine = 'one'\nchecks = ['bandwidth']\nbandwidth.size = '64KiB'\n\
                 [machines.one]\ngpus = 1\nper_gpu.min_memory = '2000GB/s'";
    let cluster = cuda_cluster(1, limit);
    let node = cluster.node(1);
    node.keep_gpus(1);
    node.remove_library("libnccl.so.2");
    has(
        node.ok("gpuwarden check"),
        "memory 2800 GB/s, from the host 55, to the host 55, PCIe Gen5 x16",
    );
    node.sim(|state| {
        state.compute[0].pcie = PcieLink {
            generation: 5,
            width: 4,
        }
    });
    assert_eq!(
        troubles(node, "check"),
        ["warn pcie-link GPU 0 (0000:18:00)"]
    );
    node.sim(|state| state.compute[0].memory = 900.0);
    assert_eq!(
        troubles(node, "check"),
        ["fail slow-memory GPU 0 (0000:18:00)"]
    );
    node.sim(|state| state.compute[0].corrupts_memory = true);
    assert_eq!(
        troubles(node, "check"),
        ["fail wrong-values GPU 0 (0000:18:00)"]
    );
}
