//! `--constraint=preflight` and `gpuwarden preflight`.

mod in_job;
mod in_prolog;
mod limits;
mod run_in_job;

use gpuwarden_tests::lab::Job;
use gpuwarden_tests::sim::CudaEffect;

use crate::jobs::{REQUEUE_DELAY, wait_for_output};
use crate::sweep::drained;
use crate::*;

const WHERE: &str = "echo ran on $SLURM_JOB_NODELIST";

/// In GB/s. At this rate the simulated time of an exchange far outweighs the test machine's own.
const RAIL: f64 = 0.0002;

/// A node alone runs the simulated nccl-tests. The limit for a pair is a fifth of a healthy pair's
/// figure, so that a busy test machine is no slow node. More tables may follow.
fn config(more: &str) -> String {
    format!(
        "machine = 'two'
        checks = ['bandwidth', 'kernel-log']
        bandwidth.nccl_tests_dir = '/opt/nccl-tests/build'
        sweep.rail_size = '4KiB'
        machines.two.gpus = 2
        machines.two.limits = [
            {{ collective = 'all_reduce', size = '8GiB', fail_below = '300GB/s' }},
            {{ collective = 'all_gather', nodes = 2, size = '16KiB', fail_below = '0.00008GB/s' }},
        ]
        {DRAINING}{more}"
    )
}

fn setup(gpu_nodes: usize, more: &str) -> Setup {
    Setup {
        gpu_nodes,
        gpus: 2,
        config: config(more),
        credential_seconds: REQUEUE_DELAY,
        ..Setup::default()
    }
}

fn start(setup: Setup) -> Cluster {
    let cluster = with_config_on_login_host(setup);
    for node in &cluster.nodes {
        node.install_cuda();
        node.sim(|state| state.compute.iter_mut().for_each(|gpu| gpu.rail = RAIL));
    }
    cluster
}

fn slow_down(node: &Node) {
    node.sim(|state| state.compute[0].nvlink = 100.0);
}

fn slow_rail(node: &Node) {
    node.sim(|state| state.compute[1].rail = RAIL / 2.5);
}

/// Makes each test between this node and another hang.
fn stall(node: &Node) {
    node.sim(|state| _ = state.plant_in_cuda("ncclAllGather", None, CudaEffect::Stall));
}

/// Cancels a job on two nodes while its pre-flight hangs on `node`.
fn cancel_during_a_test<'a>(cluster: &'a Cluster, node: &Node) -> Job<'a> {
    stall(node);
    let job = cluster.sbatch("-N2 -C preflight,nvperf", WHERE);
    node.wait_for_call("struck");
    wait_for_output(&job, "pre-flight: testing 1 pair");
    cluster.alice("scancel 1");
    assert_eq!(job.wait(), "CANCELLED");
    job
}

fn is_at_rest(node: &Node) -> bool {
    node.sh("pgrep -f '^[^ ]*(gpuwarden --child|all_reduce_perf)'")
        .code
        != 0
}
