//! Repairs under a real systemd, and through a real `scontrol reboot`.

use crate::has;
use crate::node::{Node, on_node};

const CONFIG: &str = "/etc/gpuwarden/conf.d/repair.toml";
const REPAIR: &str = "repair.actions = ['reset', 'reboot']
notify.run = ['sh', '-c', 'cat >> /var/events']";

const WIPE: &str = "/etc/tmpfiles.d/diskless.conf";

fn allow_repair(node: &mut Node) {
    // A new notifier gets the events since the last check, which may include an earlier test's undrain.
    node.health_check();
    node.write(CONFIG, REPAIR);
}

/// Leaves the node as one that has never been repaired. Returns the kinds of the notifier's events.
fn events_to_return(node: &mut Node) -> String {
    node.wait_until("grep -qs '\"event\":\"return\"' /var/events");
    node.wait_for_checks();
    node.wait_until_idle();
    let events = node.ok(r#"grep -o '"event":"[a-z]*' /var/events | cut -d'"' -f4 | xargs"#);
    node.ok(&format!(
        "rm -rf {CONFIG} {WIPE} /var/events /var/lib/gpuwarden/{{health.json,bundles}}"
    ));
    events
}

#[test]
fn a_gpu_is_reset_with_its_clients_stopped_and_the_fabric_manager_left_running() {
    on_node(|node| {
        allow_repair(node);
        let manager = node.runs_of("nvidia-fabricmanager");
        node.sim(|state| state.health[1].uncorrectable.add(1));
        node.health_check();
        assert_eq!(events_to_return(node), "drain repair return");
        assert_eq!(node.runs_of("nvidia-fabricmanager"), manager);
    });
}

fn reboots_and_returns(is_diskless: bool) {
    const XID: &str = "Xid (PCI:0000:28:00): 79, pid=0, GPU has fallen off the bus.";
    on_node(|node| {
        allow_repair(node);
        if is_diskless {
            node.write(WIPE, "R! /var/lib/gpuwarden");
        }
        node.ok(&format!("echo '{XID}' > /sys/module/nvidia/parameters/log"));
        node.await_reboot_after("systemctl reset-failed slurmd; systemctl restart slurmd");
        node.wait_for_slurm();
        assert_eq!(
            node.sh("ls /var/lib/gpuwarden/bundles").code == 0,
            !is_diskless
        );
        if !is_diskless {
            let file = "tar -xzOf /var/lib/gpuwarden/bundles/* --wildcards";
            has(node.ok(&format!("{file} '*/kernel.log'")), XID);
            has(node.ok(&format!("{file} '*/kernel-around-fault.log'")), XID);
        }
        node.wait_until("[[ $(sinfo -h -N -O StateComplete:100) != *reboot* ]]");
        node.health_check();
        node.wait_for_log("bandwidth pass");
        assert_eq!(events_to_return(node), "drain repair return");
    });
}

#[test]
fn a_fault_that_needs_a_reboot_gets_it_and_the_node_returns() {
    reboots_and_returns(false);
}

#[test]
fn a_node_that_loses_its_record_at_the_reboot_returns_too() {
    reboots_and_returns(true);
}
