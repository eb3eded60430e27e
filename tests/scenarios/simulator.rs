//! The simulated CUDA, cuBLAS, NCCL and nccl-tests themselves, with no part of gpuwarden.

use gpuwarden_tests::sim::abi::header_flags;
use gpuwarden_tests::sim::{Benchmark, CudaEffect, Delay, Flips};

use crate::*;

/// It has `program` from tests/cuda/tests/client in its working folder.
fn cluster_with(nodes: usize, program: &str) -> Cluster {
    let cluster = cluster(nodes, "");
    cluster.nodes.iter().for_each(Node::install_cuda);
    let node = cluster.node(1);
    for (name, text) in [
        ("client.h", include_str!("../cuda/tests/client/client.h")),
        ("one_gpu.c", include_str!("../cuda/tests/client/one_gpu.c")),
        ("rank.c", include_str!("../cuda/tests/client/rank.c")),
    ] {
        node.write(&format!("/run/{name}"), text);
    }
    let flags = header_flags().join("' '");
    let libraries = "-l:libcuda.so.1 -l:libcublas.so.12 -l:libnccl.so.2 -l:libnvidia-ml.so.1";
    node.ok(&format!(
        "cc -w '{flags}' -o {program} /run/{program}.c {libraries}"
    ));
    cluster
}

#[test]
fn one_gpu_copies_and_multiplies_as_its_state_says() {
    let cluster = cluster_with(1, "one_gpu");
    let node = cluster.node(1);
    node.sim(|state| {
        state.health[2].model = Some("NVIDIA H100 PCIe".into());
        state.compute[2].host_copy = 0.05;
        state.compute[2].pcie.generation = 3;
        state.compute[3].gemm_flips = Flips::OnCall(2);
    });
    assert_eq!(
        node.ok("CUDA_VISIBLE_DEVICES=2 ./one_gpu"),
        "0000:38:00.0 idles at gen 1\ncopied in 20.00 ms at gen 3"
    );
    let out = node.ok("CUDA_VISIBLE_DEVICES=3 ./one_gpu");
    has(&out, "idles at gen 5");
    assert!(out.ends_with("gen 5\nproduct 2 is wrong"), "{out}");

    has(node.sh("CUDA_VISIBLE_DEVICES= ./one_gpu").out, "is 100");
    node.sim(|state| state.fabric_ready = None);
    has(node.sh("./one_gpu").out, "is 802");
    node.sim(|state| state.installed_driver = "590.1".into());
    has(node.sh("./one_gpu").out, "is 803");
    node.remove_library("libcuda.so.1");
    has(node.sh("./one_gpu").out, "cannot open shared object file");
}

#[test]
fn planted_faults_strike_where_and_as_often_as_asked() {
    let cluster = cluster_with(1, "one_gpu");
    let node = cluster.node(1);
    node.sim(|state| {
        state
            .plant_in_cuda("cuMemsetD8", Some(0), CudaEffect::Return(214))
            .processes = 1
    });
    node.ok("CUDA_VISIBLE_DEVICES=1 ./one_gpu");
    has(node.sh("./one_gpu").out, "is 214");
    node.ok("./one_gpu");

    for effect in [CudaEffect::Hang, CudaEffect::Stall] {
        node.forget_calls();
        node.sim(|state| state.plant_in_cuda("cublasSgemm", None, effect).after = 3);
        let job = cluster.sbatch("", "./one_gpu");
        node.wait_for_call("struck cublasSgemm_v2");
        node.ok("ls -l /proc/$(pgrep -x one_gpu)/fd | grep /dev/nvidia-uvm");
        node.clear_faults();
        job.completes();
    }
}

#[test]
fn collectives_are_right_and_go_at_the_pace_of_their_path() {
    let cluster = cluster_with(2, "rank");
    let run = |env: &str, tasks: &str| {
        cluster
            .controller
            .ok(&format!("NCCL_DEBUG=INFO {env} srun {tasks} ./rank"))
    };
    let (local, pair) = ("-w n1 -n4", "-N2 -n16");
    let by_network = "NCCL_P2P_DISABLE=1 NCCL_SHM_DISABLE=1";
    for (env, busbw, line) in [
        ("", "476.0", "Channel 00/0 : 0[0] -> 1[1] via P2P/CUMEM"),
        (
            "NCCL_NVLS_ENABLE=0",
            "369.0",
            "NCCL_NVLS_ENABLE set by environment to 0.",
        ),
        (by_network, "476.0", "NVLS multicast support is available"),
        (
            &format!("{by_network} NCCL_NVLS_ENABLE=0"),
            "48.0",
            "3[3] -> 0[0] [send] via NET/IB/3/GDRDMA",
        ),
    ] {
        let out = run(env, local);
        has(&out, &format!("busbw {busbw}"));
        has(&out, line);
    }
    let n2 = cluster.node(2);
    n2.sim(|state| state.compute[5].rail_dead = true);
    has(run("", pair), "busbw 336.0");
    n2.sim(|state| (state.network.switch, state.network.uplink) = ("leaf2".into(), 20.0));
    has(run("", "-N2"), "busbw 20.0");
    n2.sim(|state| state.network.rdma = false);
    let out = run("", "-N2");
    has(&out, "busbw 3.0");
    has(&out, "via NET/Socket/0");
    n2.sim(|state| state.compute[0].delay = Some(Delay { every: 10, ms: 25 }));
    has(run("", "-N2"), "busbw 0.1");
}

#[test]
fn a_bad_rank_is_felt_by_the_others() {
    let cluster = cluster_with(2, "rank");
    let (n2, run) = (cluster.node(2), |args: &str| {
        cluster.controller.sh(&format!("srun {args}")).out
    });
    has(run("-N1 -n2 ./rank 0"), "Duplicate GPU detected");
    has(
        run("-N1 -n2 bash -c 'NCCL_HOSTID=$SLURM_PROCID ./rank 0'"),
        "busbw",
    );
    for kind in ["cycle", "mismatch"] {
        assert_eq!(run(&format!("-Q -N2 env DEADLOCK={kind} ./rank")), "");
    }
    n2.sim(|state| state.compute[0].corrupts_sends = true);
    has(run("-N2 ./rank"), "result[i] is");
    n2.sim(|state| _ = state.plant_in_cuda("ncclAllReduce", Some(1), CudaEffect::Crash));
    assert_eq!(
        run("-N2 -n4 --ntasks-per-node=2 ./rank")
            .matches("error is 6")
            .count(),
        3
    );
    n2.sim(|state| state.software.nccl = 22_707);
    has(run("-N2 ./rank"), "Mismatched NCCL version");
    n2.sim(|state| state.software.driver_cuda = 11_080);
    has(run("-w n2 ./rank"), "driver version is insufficient");
}

#[test]
fn nccl_tests_reads_its_flags_and_runs_as_one_job_under_mpi() {
    let cluster = cluster(2, "");
    let run = |line: &str| {
        cluster
            .node(1)
            .sh(&format!("PATH=$PATH:/opt/nccl-tests/build; {line}"))
    };
    let sweep = run("all_gather_perf_mpi -g8 --minb=1G --maxbytes 8GB -f 2 -d half").out;
    assert_eq!(sweep.matches("half    none").count(), 4, "{sweep}");
    has(&sweep, "544.00  476.00");
    let unknown = run("reduce_perf --fast");
    has(&unknown.out, "USAGE: reduce_perf");
    assert_eq!(unknown.code, 0);
    let every = "for p in /opt/nccl-tests/build/*_perf; do $p -g 8 | grep Avg; done";
    assert_eq!(run(every).out.lines().count(), 11);

    let (n2, size) = (cluster.node(2), "-b 8G -e 8G");
    let copies = run(&format!("srun -N2 all_reduce_perf -g 8 {size}")).out;
    assert_eq!(copies.matches("Rank  0").count(), 2, "{copies}");
    n2.sim(|state| state.compute[1].rail_dead = true);
    let job = format!("srun -N2 -n16 all_reduce_perf_mpi {size}");
    let out = run(&job).out;
    has(&out, "n2 device  7");
    assert_eq!(out.matches("bandwidth    : 336 ").count(), 1, "{out}");
    n2.sim(|state| state.benchmarks = vec![Benchmark::Crash]);
    let out = run(&job).out;
    has(&out, "remote process exited");
    lacks(&out, "Avg bus");
    n2.remove_nccl_tests();
    assert!(!n2.has("/opt/nccl-tests"));
}
