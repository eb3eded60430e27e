//! Reloading the driver on a node that fights back.

use gpuwarden_tests::sim::{Effect, Service};

use crate::*;

fn steps(node: &Node, verb: &str) -> Vec<String> {
    let start = format!("systemctl {verb} ");
    node.calls_of(&start)
        .iter()
        .map(|call| call.replace(&start, "").replace(".service", ""))
        .collect()
}

#[test]
fn only_active_units_are_stopped_and_they_start_in_order() {
    let cluster = cluster(1, "");
    let node = rebuild(&cluster, 1, |state| {
        state
            .services
            .extend(["dcgm-exporter", "nvidia-mps", "nvidia-imex"].map(Service::new));
        state.services.push(Service {
            enabled: false,
            ..Service::new("nvsm")
        });
    });
    let job = cluster.sbatch("-C nvperf", "hold");
    job.wait_until_held();
    let order = [
        "nvidia-persistenced",
        "nvidia-fabricmanager",
        "nvidia-imex",
        "nvidia-mps",
        "nvidia-dcgm",
        "dcgm-exporter",
        "telegraf",
    ];
    assert_eq!(
        steps(node, "stop"),
        order.iter().rev().copied().collect::<Vec<_>>()
    );
    assert_eq!(steps(node, "start"), order[..4]);
    node.forget_calls();
    job.release().completes();
    assert_eq!(steps(node, "start"), order);
}

#[test]
fn the_job_starts_only_when_the_fabric_is_ready() {
    let cluster = cluster(1, "");
    cluster.node(1).sim(|state| state.fabric_delay_ms = 2000);
    let output = cluster
        .sbatch("-C nvperf", "nvidia-smi --query-gpu=fabric.state")
        .completes();
    assert_eq!(output.matches("Completed").count(), 8, "{output}");
}

#[test]
fn a_fabric_that_never_returns_drains_the_node() {
    let cluster = cluster(1, "[nvperf]\ntimeout = '4s'");
    cluster
        .node(1)
        .sim(|state| state.fabric_delay_ms = 3_600_000);
    let job = cluster.sbatch("-C nvperf", "echo the script ran");
    has(
        cluster.node(1).wait_for_drain(),
        "gpuwarden: not restored after job 1: the NVLink fabric is not ready",
    );
    lacks(job.output(), "the script ran");
}

#[test]
fn a_client_that_loads_the_driver_first_gets_the_right_options() {
    let cluster = cluster(1, "");
    let node = cluster.node(1);
    node.write(
        "/etc/modprobe.d/nvidia.conf",
        "options nvidia NVreg_RestrictProfilingToAdminUsers=1\n",
    );
    node.sim(|state| state.eager_client = true);
    let before = node.condition();
    has(cluster.sbatch("-C nvperf", PROFILE).completes(), OPEN);
    assert_eq!(
        node.calls_of("modprobe nvidia "),
        [""; 0],
        "the client always came first"
    );
    assert_eq!(node.condition(), before);
}

#[test]
fn device_files_follow_the_reloaded_driver() {
    let cluster = cluster(1, "");
    let node = cluster.node(1);
    node.ok("chown bob /dev/nvidia-modeset");
    let script = "stat -c '%U %a' /dev/nvidia-modeset; grep uvm /proc/devices; printf '%d file\n' 0x$(stat -c %t /dev/nvidia-uvm-tools)";
    let output = cluster.sbatch("-C nvperf", script).completes();
    has(output, "bob 660\n4002 nvidia-uvm\n4002 file");
}

#[test]
fn a_mig_node_refuses_the_job_before_anything_changes() {
    let cluster = cluster(1, "");
    let node = cluster.node(1);
    node.sim(|state| state.gpus[6].mig = true);
    has(cluster.sbatch("-C nvperf", PROFILE).fails(), "MIG is on");
    assert_eq!(
        (steps(node, "stop").len(), node.state().as_str()),
        (0, "idle")
    );
}

#[test]
fn the_driver_is_never_reloaded_on_grace() {
    let cluster = cluster(1, "");
    let node = cluster.node(1);
    let is_refused = || {
        has(
            cluster.sbatch("-C nvperf", PROFILE).fails(),
            "never reloaded on Grace",
        )
    };
    let status = "/proc/driver/nvidia/gpus/0000:18:00.0/numa_status";
    node.write(status, "Node:      1\nStatus:    online\n");
    is_refused();
    node.ok(&format!("rm {status}"));
    node.sim(|state| state.model = "NVIDIA GB200".into());
    is_refused();
    assert_eq!(
        (steps(node, "stop").len(), node.state().as_str()),
        (0, "idle")
    );

    rebuild(&cluster, 1, |state| state.has_capability = true);
    has(cluster.sbatch("-C nvperf", PROFILE).completes(), OPEN);
}

#[test]
fn a_driver_upgrade_that_awaits_a_reboot_is_not_set_off() {
    let cluster = cluster(1, "");
    let node = cluster.node(1);
    node.sim(|state| state.installed_driver = "590.48.01".into());
    has(
        cluster.sbatch("-C nvperf", PROFILE).fails(),
        "driver 580.95.05 is loaded but 590.48.01 is installed",
    );
    assert_eq!(
        (steps(node, "stop").len(), node.state().as_str()),
        (0, "idle")
    );
}

#[test]
fn where_counters_are_open_already_only_the_collectors_pause() {
    let cluster = cluster(1, "");
    cluster.node(1).write(
        "/etc/modprobe.d/open.conf",
        "options nvidia NVreg_RestrictProfilingToAdminUsers=0\n",
    );
    let node = rebuild(&cluster, 1, with_capability);
    let before = node.condition();
    has(
        cluster
            .sbatch("-C nvperf", &format!("ncu && test -e {MARKER}"))
            .completes(),
        OPEN,
    );
    assert_eq!(steps(node, "stop"), ["telegraf", "nvidia-dcgm"]);
    assert_eq!(node.calls_of("modprobe"), [""; 0]);
    assert_eq!(node.condition(), before);
}

#[test]
fn slurms_own_daemons_are_named_with_the_setting_that_frees_the_driver() {
    let cluster = cluster(1, IMPATIENT);
    let node = cluster.node(1);
    node.ok("kill $(cat /run/slurmd.pid); while pgrep -x slurmd; do sleep 0.1; done; setsid slurmd -D < /dev/nvidiactl > /dev/null 2>&1 &");
    gpuwarden_tests::lab::wait_for("slurmd", || {
        node.sh(": < /dev/tcp/127.0.0.1/17001").code == 0
    });
    let output = cluster.sbatch("-C nvperf", PROFILE).fails();
    has(&output, "the driver is in use by slurmd (pid ");
    has(&output, "gres.conf must not have AutoDetect=nvml");
    assert_eq!(node.drain_reason(), None);
}

#[test]
fn a_holder_that_lets_go_in_time_is_waited_for() {
    let cluster = cluster(1, "[nvperf]\nbusy_timeout = '2m'");
    let node = cluster.node(1);
    let pid = node.hold("/dev/nvidia-uvm", "python3");
    let job = cluster.sbatch("-C nvperf", PROFILE);
    gpuwarden_tests::lab::wait_for("a second try", || {
        node.calls_of("modprobe -r nvidia_uvm").len() > 1
    });
    node.ok(&format!("kill {pid}"));
    has(job.completes(), OPEN);
}

#[test]
fn a_unit_started_during_the_job_makes_way_and_keeps_running() {
    let cluster = cluster(1, IMPATIENT);
    let node = cluster.node(1);
    node.ok("systemctl stop telegraf");
    let job = cluster.sbatch("-C nvperf", "hold");
    job.wait_until_held();
    node.ok("systemctl start telegraf; systemctl start nvidia-dcgm");
    job.release().completes();
    assert!(node.is_active("telegraf") && node.is_active("nvidia-dcgm"));
    assert_eq!((node.has(LEASE), node.drain_reason()), (false, None));
}

#[test]
fn a_collector_that_was_already_crashing_drains_nothing() {
    let cluster = cluster(1, "");
    let node = cluster.node(1);
    node.sim(|state| state.services[3].crash_loops = true);
    let before = node.condition();
    cluster.sbatch("-C nvperf", "ncu").completes();
    assert_eq!(
        (node.condition(), node.has(LEASE), node.drain_reason()),
        (before, false, None)
    );
}

#[test]
fn a_collector_that_starts_nowhere_drains_within_the_budget_and_blocks_no_job() {
    let cluster = cluster(2, "[drain]\nmax_nodes = 1");
    let (n1, n2) = (cluster.node(1), cluster.node(2));
    let before = n1.condition();
    for node in [n1, n2] {
        node.plant("systemctl start telegraf", Effect::Fail);
        cluster
            .sbatch(&format!("-w {} -C nvperf", node.name), "ncu")
            .completes();
    }
    has(
        n1.drain_reason().unwrap(),
        "gpuwarden: not restored after job 1: telegraf.service does not start",
    );
    assert_eq!(n2.drain_reason(), None);
    has(
        n2.sh("gpuwarden status").out,
        "warn   telegraf.service has not started again",
    );

    n1.undrain();
    has(
        cluster.sbatch("-w n1 --gpus=1", PROFILE).completes(),
        CLOSED,
    );
    n1.health_check();
    assert_eq!(n1.drain_reason(), None);
    n1.clear_faults();
    n1.health_check();
    assert_eq!((n1.condition(), n1.has(LEASE)), (before, false));
}

#[test]
fn a_fabric_manager_that_does_not_return_drains_whatever_the_budget() {
    let cluster = cluster(1, "[drain]\nmax_nodes = 0\n[nvperf]\ntimeout = '4s'");
    let node = cluster.node(1);
    let job = cluster.sbatch("-C nvperf", "hold");
    job.wait_until_held();
    node.plant("systemctl start nvidia-fabricmanager", Effect::Fail);
    job.release().wait();
    has(
        node.wait_for_drain(),
        "nvidia-fabricmanager.service does not start",
    );
    has(node.condition(), "RmProfilingAdminOnly: 1");
}
