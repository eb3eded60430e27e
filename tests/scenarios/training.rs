//! The training check.

use gpuwarden_tests::sim::{CudaEffect, Flips};

use crate::*;

fn config(more: &str) -> String {
    format!(
        "{}[training]\nwidth = 16\nretry = '0s'\n{more}",
        draining_for("'training'")
    )
}

#[test]
fn the_loss_falls_on_a_sound_node_and_the_result_stands() {
    let cluster = cuda_cluster(1, &config(""));
    let node = cluster.node(1);
    assert_eq!(node.health_check().code, 0);
    node.wait_for_syslog("training pass (trained): training 30 steps on 8 GPUs");
    node.remove_library("libcublas.so.12");
    assert_eq!(node.health_check().code, 0);
    assert_eq!(troubles(node, "check"), ["error no-library training"]);
}

#[test]
fn it_names_the_gpu_that_flips_one_bit_once_or_that_lags() {
    let cluster = cuda_cluster(1, &config("steps = 4"));
    let node = cluster.node(1);
    node.keep_gpus(4);
    // A step has four passes of five products, and the first two passes are the shared work.
    node.sim(|state| state.compute[2].gemm_flips = Flips::OnCall(45));
    node.health_check();
    assert_eq!(
        node.drain_reason().unwrap(),
        "gpuwarden: training computed a different result from the same input on GPU 2 (0000:38:00) (gradient, step 3)"
    );
    node.sim(|state| {
        state.compute[2].gemm_flips = Flips::Never;
        state.scale_rates(1e-6);
        state.compute[3].gemm_gflops *= 0.9;
    });
    assert_eq!(troubles(node, "check"), [""; 0]);
    node.sim(|state| state.compute[3].gemm_gflops *= 0.5);
    let said = node.sh("gpuwarden check").out;
    has(&said, "a step on GPU 3 (0000:48:00), ");
    has(&said, "fail   training takes");
}

#[test]
fn its_own_dry_run_drains_nothing() {
    let cluster = cuda_cluster(1, &config("steps = 2\ndry_run = true"));
    let node = cluster.node(1);
    node.sim(|state| state.compute[5].gemm_flips = Flips::Always);
    assert_eq!(node.health_check().code, 2);
    node.wait_for_syslog("would drain");
    assert_eq!(node.drain_reason(), None);
}

#[test]
fn it_yields_to_a_job() {
    let cluster = cuda_cluster(1, &config(""));
    let node = cluster.node(1);
    node.keep_gpus(2);
    node.sim(|state| _ = state.plant_in_cuda("cublasSgemm", Some(1), CudaEffect::Hang));
    node.ok("env -i SLURMD_NODENAME=n1 /usr/bin/gpuwarden-healthcheck");
    node.wait_for_call("struck");
    cluster
        .sbatch("", "! pgrep -f '^gpuwarden --child worker'")
        .completes();
    node.wait_for_syslog("training skip (busy)");
}

#[test]
fn a_sites_command_gets_the_profiles_environment_and_sidecar_and_is_held_to_its_limit() {
    let own = "run = ['/usr/sbin/train']\nsuccess = '^done$'\nstep_time = 'seconds: ([0-9.]+)'\nmax_step_time = '2s'";
    let cluster = cluster(1, &format!("{}{}", sidecars::MEGA, config(own)));
    let node = cluster.node(1);
    sidecars::install(node, 0);
    let before = node.condition();
    let train = |seconds: &str, last: &str| {
        let body = format!(
            "set -e; systemctl is-active gpuwarden-tcpxo; test \"$NCCL_FASTRAK_CTRL_DEV\"
             echo 'seconds: 90'; for _ in $(seq 2 $GPUWARDEN_STEPS); do echo 'seconds: {seconds}'; done; echo {last}"
        );
        install_script(node, "train", &body);
        troubles(node, "check")
    };
    assert_eq!(
        train("1.5", "ImportError"),
        ["error training-unproven training"]
    );
    assert_eq!(train("1.5", "done"), [""; 0]);
    assert_eq!(train("2.5", "done"), ["fail slow-steps training"]);
    assert_eq!(
        train("1.5", "CUDA error"),
        ["fail training-failed training"]
    );
    assert_eq!(node.condition(), before);
}
