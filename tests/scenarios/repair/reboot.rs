//! Rebooting through Slurm.

use gpuwarden_tests::sim::Benchmark::Busbw;
use gpuwarden_tests::sim::Effect;

use super::*;
use crate::health::{SLOW, measurements, will_measure};

const XID_79: &str = "NVRM: Xid (PCI:0000:28:00): 79, pid=0, GPU has fallen off the bus.";

fn wait_for_request(node: &Node) {
    wait_for("RebootProgram", || node.has("/run/reboot-asked"));
}

#[test]
fn a_failed_reset_leads_to_a_reboot_and_the_node_stays_out_until_it_has_passed() {
    let cluster = start(
        1,
        &format!("{REBOOT_PROGRAM}ResumeTimeout=600"),
        &config(BOTH),
    );
    let node = cluster.node(1);
    node.plant("nvidia-smi --id", Effect::Fail);
    add_ecc_error(node, 3);
    node.health_check();
    wait_for_request(node);
    node.clear_faults();
    has(reason(node), "gpuwarden: [rebooting] GPU 3");
    assert_eq!(json_of(node, "status")["stage"], "repairing");
    let job = cluster.sbatch("--gpus=1", "true");

    node.reboot_as_requested();
    assert_eq!(job.field("State"), "PENDING");
    node.health_check();
    assert_eq!(events_until(node, "return"), "drain repair repair return");
    assert_eq!(measurements(node), 1);
    job.completes();
}

#[test]
fn a_diskless_node_keeps_its_count_in_slurm_and_never_loops() {
    let cluster = start(
        1,
        &format!("{REBOOT_PROGRAM}ResumeTimeout=600"),
        &(config(BOTH) + "max_attempts = 2"),
    );
    let node = cluster.node(1);
    will_measure(node, &[SLOW]);
    node.health_check();
    for _ in 0..2 {
        wait_for_request(node);
        node.ok("rm -r /var/lib/gpuwarden/*");
        node.reboot_as_requested();
        node.health_check();
    }
    is_handed_over(node, "it has had 2 repair attempts");
    assert_eq!(
        events_until(node, "handover"),
        "drain repair repair handover"
    );
    assert!(!node.has("/run/reboot-asked"));

    // The handover outlasts the next boot too, though the node would now pass.
    will_measure(node, &[Busbw(476.0)]);
    node.ok("rm -r /var/lib/gpuwarden/*");
    node.reboot_as_requested();
    node.health_check();
    assert_eq!(json_of(node, "status")["stage"], "needs-person");
    node.ok("gpuwarden undrain");
}

fn slow_boot(return_to_service: u8) {
    let slurm_conf =
        format!("{REBOOT_PROGRAM}ResumeTimeout=1\nReturnToService={return_to_service}");
    let cluster = start(1, &slurm_conf, &config(BOTH));
    let node = cluster.node(1);
    node.log(0, XID_79);
    node.health_check();
    wait_for_request(node);
    let job = cluster.sbatch("--gpus=1", "true");
    wait_for("Slurm to give up", || {
        reason(node).contains("reboot timed out")
    });
    node.ok("rm -r /var/lib/gpuwarden/*");

    node.reboot_as_requested();
    let state = node.state();
    assert!(
        ["drain", "fail", "down"]
            .iter()
            .any(|word| state.contains(word)),
        "{state}"
    );
    assert_eq!(job.field("State"), "PENDING");
    node.health_check();
    assert_eq!(events_until(node, "return"), "drain repair return");
    assert_eq!(measurements(node), 1);
    job.completes();
}

#[test]
fn a_slow_boot_is_tested_before_its_return_where_slurm_returns_any_node() {
    slow_boot(2);
}

#[test]
fn a_slow_boot_is_tested_and_returned_where_slurm_leaves_it_down() {
    slow_boot(1);
}

#[test]
fn a_reboot_that_is_impossible_or_cancelled_is_handed_over() {
    let without = start(1, "", &config(BOTH));
    let node = without.node(1);
    has(
        node.sh("gpuwarden doctor").out,
        "fail   RebootProgram is not set",
    );
    has(
        node.sh("gpuwarden doctor").out,
        "warn   ResumeTimeout is 60 s",
    );
    node.log(0, XID_79);
    node.health_check();
    is_handed_over(
        node,
        "it needs a reboot, but slurm.conf has no RebootProgram",
    );
    node.ok("rm /usr/sbin/site-notify");
    has(node.sh("gpuwarden doctor").out, "notify.run");

    let cluster = start(
        1,
        &format!("{REBOOT_PROGRAM}ResumeTimeout=1"),
        &config(BOTH),
    );
    let node = cluster.node(1);
    node.log(0, XID_79);
    node.health_check();
    wait_for("Slurm to give up", || {
        reason(node).contains("reboot timed out")
    });
    node.configure(&(config(BOTH) + "patience = '0s'"));
    node.health_check();
    is_handed_over(node, "the node did not reboot");
    node.ok("gpuwarden undrain --force");
    lacks(node.state(), "down");
}

#[test]
fn a_sweeps_fault_needs_a_pair_test_and_a_reboot_that_did_not_help_is_not_the_end() {
    let config = format!(
        "notify.run = ['site-notify']\nrepair.actions = [{BOTH}]\nrepair.common_cause = 9\n{}rails = false",
        gpuwarden_tests::lab::FLEET
    );
    let cluster = start(4, &format!("{REBOOT_PROGRAM}ResumeTimeout=600"), &config);
    cluster
        .controller
        .write("/etc/gpuwarden/gpuwarden.toml", &config);
    let node = cluster.node(1);
    let set_rails =
        |rate: f64| node.sim(|state| state.compute.iter_mut().for_each(|gpu| gpu.rail = rate));
    let healthy = node.sim(|state| state.compute[0].rail);
    set_rails(20.0);
    assert_eq!(cluster.controller.sh("gpuwarden sweep --apply").code, 2);
    node.health_check();
    for rate in [20.0, healthy] {
        wait_for_request(node);
        set_rails(rate);
        node.reboot_as_requested();
        node.health_check();
    }
    node.wait_for_syslog("the pair test failed");
    assert_eq!(events_until(node, "return"), "drain repair repair return");
    has(
        events(node)[3]["text"].as_str().unwrap(),
        "after a repair and a pair test",
    );
    assert_eq!(
        (
            node.drain_reason(),
            node.ok("sinfo -h -T | grep -c gpuwarden || true")
        ),
        (None, "0".into())
    );
}

#[test]
fn a_drain_is_still_ours_after_an_administrators_second_reboot() {
    let cluster = start(
        1,
        &format!("{REBOOT_PROGRAM}ResumeTimeout=600"),
        &config(""),
    );
    let node = cluster.node(1);
    node.log(0, XID_79);
    node.health_check();
    let ours = reason(node);
    for _ in 0..2 {
        node.ok("scontrol reboot n1");
        wait_for_request(node);
        node.reboot_as_requested();
        node.health_check();
    }
    assert!(reason(node).starts_with(&ours), "{}", reason(node));
    node.ok("gpuwarden undrain");
}
