//! A node whose NVLink fabric keeps NCCL from running.

use gpuwarden_tests::sim::CudaEffect;

use super::*;

/// Small enough for the simulated CUDA.
const SMALL: &str = "[bandwidth]\nsize = '16KiB'\n[machines.four]\ngpus = 4\n";

fn config(gpu_keys: &str) -> String {
    let draining = draining_for("'bandwidth'");
    format!("machine = 'four'\n{draining}max_nodes = 2\n[gpu]\n{gpu_keys}\n{SMALL}")
}

#[test]
fn error_802_drains_with_either_engine_and_keeps_to_the_budget() {
    let cluster = cluster(3, &config(""));
    let [built_in, nccl_tests, third] = [1, 2, 3].map(|number| cluster.node(number));
    built_in.install_cuda();
    built_in.sim(|state| _ = state.plant_in_cuda("cuInit", None, CudaEffect::Return(802)));
    for node in [nccl_tests, third] {
        will_measure(node, &[CudaFailure("system not yet initialized".into())]);
    }
    for node in [built_in, nccl_tests] {
        assert_eq!(node.health_check().code, 2);
        has(node.drain_reason().unwrap(), "NVLink fabric is not ready");
    }
    assert_eq!(measurements(nccl_tests), 2);
    assert_eq!((third.health_check().code, third.drain_reason()), (2, None));
}

#[test]
fn a_fabric_that_is_still_coming_up_drains_nothing() {
    let cluster = cluster(2, &config(""));
    let node = cluster.node(1);
    node.install_cuda();
    // An A100 has no fabric state, so only the time since the manager's start tells.
    node.sim(|state| {
        state.model = "NVIDIA A100-SXM4-80GB".into();
        state.fabric_delay_ms = 3_600_000;
    });
    node.ok("touch -d '-1 day' /sys/module/nvidia; systemctl restart nvidia-fabricmanager");
    assert_eq!((node.health_check().code, node.has(RECORD)), (0, false));
    node.wait_for_syslog("not measured: the NVLink fabric is still coming up");
    has(
        cluster.controller.sh("gpuwarden sweep --apply").out,
        "on n1 the NVLink fabric is still coming up",
    );
    assert_eq!(node.drain_reason(), None);

    node.configure(&config("settle = '0s'"));
    assert_eq!(node.health_check().code, 2);
    has(node.drain_reason().unwrap(), "cuInit returned 802");
}

#[test]
fn the_wait_before_a_second_try_gives_way_to_a_job() {
    let cluster = cluster(1, &format!("{DRAINING}confirm_after = '1h'"));
    let node = cluster.node(1);
    will_measure(node, &[CudaFailure("system not yet initialized".into())]);
    start_check(node);
    node.wait_for_syslog("measuring again");
    cluster.sbatch("", "true").completes();
    node.wait_for_syslog("not measured: a job arrived");
    assert_eq!((measurements(node), node.drain_reason()), (1, None));
}

#[test]
fn nvls_is_proved_again_after_any_restart_of_the_fabric_manager() {
    let cluster = cluster(1, DRAINING);
    let node = cluster.node(1);
    assert_eq!(node.health_check().code, 0);
    cluster.sbatch("-C nvperf", "true").completes();
    assert_eq!((node.health_check().code, measurements(node)), (0, 2));

    node.ok("systemctl restart telegraf");
    node.log_controller_calls();
    node.forget_calls();
    assert_eq!(node.health_check().code, 0);
    assert_eq!((node.calls(), node.has("/run/asked")), (vec![], false));

    node.ok("systemctl restart nvidia-fabricmanager");
    node.sim(|state| state.nvls_is_broken = true);
    assert_eq!(node.health_check().code, 2);
    has(node.drain_reason().unwrap(), "cannot bind NVLS memory");
}
