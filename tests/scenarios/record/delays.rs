//! Whatever keeps a fault from draining the node only delays the drain.

use gpuwarden_tests::lab::wait_for;

use super::*;

#[test]
fn an_xid_during_a_maintenance_reservation_drains_when_that_ends() {
    let cluster = watching("'kernel-log'");
    let node = cluster.node(1);
    node.ok("scontrol create reservation ReservationName=m StartTime=now Duration=60 Users=root Flags=MAINT Nodes=n1");
    wait_for("the maintenance", || node.state().contains("maint"));
    node.log(0, XID_48);
    node.health_check();
    node.health_check();
    assert_eq!(node.drain_reason(), None);
    has(
        node.sh("gpuwarden status").out,
        "would drain: gpuwarden: Xid 48",
    );
    node.ok("scontrol delete ReservationName=m");
    node.health_check();
    has(node.drain_reason().unwrap(), "Xid 48");
    assert_eq!(history(node, ""), "fault withheld drained");
}

#[test]
fn an_ecc_error_under_an_administrators_drain_drains_after_their_undrain_and_only_once() {
    let cluster = watching("'gpu'");
    let node = cluster.node(1);
    node.ok("scontrol update nodename=n1 state=drain reason='new fan'");
    node.sim(|state| state.health[3].uncorrectable.add(1));
    node.health_check();
    assert_eq!(node.drain_reason().unwrap(), "new fan");
    node.undrain();
    node.health_check();
    has(node.drain_reason().unwrap(), "uncorrectable ECC");
    node.undrain();
    assert_eq!((node.health_check().code, node.drain_reason()), (0, None));
}

#[test]
fn an_xid_in_a_dry_run_stays_open_until_a_reboot_or_an_administrator_closes_it() {
    let cluster = cluster(1, "checks = ['kernel-log']");
    let node = cluster.node(1);
    let is_open = || {
        node.health_check();
        node.ok("gpuwarden metrics")
            .contains("gpuwarden_fault_start_timestamp_seconds{")
    };
    node.log(0, XID_48);
    assert!(is_open() && is_open());
    node.reboot();
    assert!(!is_open());
    node.log(0, XID_48);
    has(
        node.sh("gpuwarden check --apply; gpuwarden undrain --force")
            .out,
        "its open faults are closed",
    );
    assert!(!is_open());
    node.log(0, XID_48);
    assert!(is_open());
    node.configure(&draining_for("'kernel-log'"));
    node.health_check();
    has(node.drain_reason().unwrap(), "Xid 48");
}

#[test]
fn undrain_refuses_an_ecc_error_until_the_gpu_is_reset_or_it_is_forced() {
    let cluster = watching("'gpu', 'kernel-log'");
    let node = cluster.node(1);
    let has_error = |gpu: usize| {
        node.sim(|state| state.health[gpu].uncorrectable.add(1));
        node.health_check();
        let refused = node.sh("gpuwarden undrain");
        assert_eq!((refused.code, node.drain_reason().is_some()), (2, true));
        has(
            refused.out,
            "no reset of the GPU and no reboot has been seen since  [n1]\n       Reset the GPU",
        );
    };
    node.log(0, XID_48);
    has_error(3);
    node.sim(|state| state.health[3].uncorrectable.volatile = 0);
    node.ok("gpuwarden undrain");
    assert_eq!((node.health_check().code, node.drain_reason()), (0, None));

    has_error(5);
    node.ok("gpuwarden undrain --force");
    assert_eq!((node.health_check().code, node.drain_reason()), (0, None));
    node.wait_for_syslog("undrain --force, with no remedy seen: GPU 5");

    let uuid = node.ok(r#"gpuwarden metrics | grep -m1 'gpu="5"' | grep -o 'GPU-[^"]*'"#);
    assert_eq!(
        history(node, &format!("--gpu {}", uuid.to_uppercase())),
        "fault drained forced cleared returned"
    );
    assert_eq!(
        history(node, "--since 1h"),
        "fault fault drained cleared cleared returned fault drained forced cleared returned"
    );
    has(
        node.sh_as("alice", "gpuwarden history").out,
        &format!("[gpu:ecc-uncorrectable, {uuid}]"),
    );
}

fn with_power_control() -> Cluster {
    let programs = ["Reboot", "Suspend", "Resume"].map(|name| format!("{name}Program=/bin/true\n"));
    Cluster::start(Setup {
        slurm_conf: programs.concat() + "SuspendTime=3600\nSuspendTimeout=1\nResumeTimeout=600",
        config: draining_for("'kernel-log'"),
        ..Setup::default()
    })
}

#[track_caller]
fn drains_in(node: &Node, state: &str) -> String {
    wait_for(state, || node.state().contains(state));
    node.log(0, kernel_log::LOST);
    node.health_check();
    let reason = node.drain_reason().expect(state);
    has(&reason, "Xid 79");
    // For a node that has not registered, Slurm lifts the drain and yet reports an error.
    node.sh("scontrol update nodename=n1 state=undrain");
    node.health_check();
    assert_eq!(node.drain_reason(), None);
    reason
}

#[test]
fn a_busy_node_that_waits_to_reboot_or_power_down_is_drained() {
    let cluster = with_power_control();
    let node = cluster.node(1);
    cluster.sbatch("", "hold").wait_until_held();
    node.ok("scontrol reboot reason='new kernel' n1");
    has(
        drains_in(node, "reboot_requested"),
        "at 0000:48:00 : new kernel",
    );
    node.ok("scontrol cancel_reboot n1; scontrol update nodename=n1 state=power_down");
    drains_in(node, "power_down");
}

#[test]
fn a_node_whose_slurmd_is_about_to_register_is_drained() {
    let cluster = with_power_control();
    let node = cluster.node(1);
    node.ok("kill -KILL $(cat /run/slurmd.pid)");
    node.ok("scontrol update nodename=n1 state=power_down_force");
    wait_for("it to be off", || node.state().contains("powered_down"));
    node.ok("scontrol update nodename=n1 state=power_up");
    drains_in(node, "powering_up");

    cluster.stop_controller();
    cluster.forget_node_states();
    cluster.start_controller();
    drains_in(node, "unknown");
}

#[test]
fn a_node_that_we_drained_is_still_ours_after_slurm_has_rebooted_it() {
    let cluster = with_power_control();
    let node = cluster.node(1);
    node.configure(
        &(draining_for("'host'")
            + "auto_undrain = true\nundrain_passes = 2\n[host.files.'/var/ok']"),
    );
    node.health_check();
    let since = json_of(node, "status")["drain"]["since"].clone();
    node.ok("touch /var/ok; scontrol reboot n1");
    wait_for("the reboot's start", || {
        node.state().contains("reboot_issued")
    });
    node.reboot_as_requested();
    wait_for("its end", || node.state() == "idle+drain");
    has(node.drain_reason().unwrap(), " : reboot issued");
    node.health_check();
    shows_drain(node);
    assert_eq!(json_of(node, "status")["drain"]["since"], since);
    node.health_check();
    assert_eq!(node.drain_reason(), None);
}

#[test]
fn a_failed_restores_drain_shows_everywhere() {
    let cluster = cluster(1, IMPATIENT);
    let node = cluster.node(1);
    node.run_hook("", "prolog", 7, "nvperf");
    node.hold("/dev/nvidiactl", "nvtop");
    node.run_hook("", "epilog", 7, "nvperf");
    shows_drain(node);
    assert_eq!(
        json_of(node, "status")["evidence"][0]["finding"]["code"],
        "not-restored"
    );
}
