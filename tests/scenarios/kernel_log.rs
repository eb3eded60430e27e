//! The kernel's log on a running node.

use crate::*;

pub const LOST: &str =
    "NVRM: Xid (PCI:0000:48:00): 79, pid=1, name=python3, GPU has fallen off the bus.";

#[test]
fn a_fatal_xid_drains_past_the_budget_once_and_again_after_a_reboot_only_if_it_recurs() {
    let cluster = cluster(1, &(draining_for("'kernel-log'") + "max_nodes = 0"));
    let node = cluster.node(1);
    node.log(0, LOST);
    // A look by hand must not use the record up.
    assert_eq!(troubles(node, "check"), ["fail xid-79 0000:48:00"]);
    assert_eq!(node.health_check().code, 2);
    has(node.drain_reason().unwrap(), "Xid 79");

    node.undrain();
    assert_eq!((node.health_check().code, node.drain_reason()), (0, None));
    node.reboot();
    cluster.sbatch("", "true").completes();
    node.log(0, LOST);
    node.health_check();
    assert!(node.drain_reason().is_some());
}

#[test]
fn neither_a_users_program_nor_a_record_from_user_space_drains() {
    let cluster = cluster(1, &draining_for("'kernel-log'"));
    let node = cluster.node(1);
    node.log(1, LOST);
    node.log(
        0,
        "NVRM: Xid (PCI:0000:48:00): 31, pid=7, name=): 79, Fatal, MMU Fault: ENGINE GRAPHICS",
    );
    assert_eq!((node.health_check().code, node.drain_reason()), (0, None));
}

#[test]
fn a_site_can_reclassify_a_code_and_its_failure_keeps_to_the_budget() {
    let codes = "\n[kernel_log.codes]\nxid-79 = 'warn'\nxid-94 = 'fail'";
    let cluster = cluster(1, &(draining_for("'kernel-log'") + "max_nodes = 0" + codes));
    let node = cluster.node(1);
    node.log(0, LOST);
    assert_eq!(node.health_check().code, 1);
    node.log(
        0,
        "NVRM: Xid (PCI:0000:48:00): 94, pid=7, name=a, Contained: SM (0x1). RST: No, D-RST: No",
    );
    assert_eq!((node.health_check().code, node.drain_reason()), (2, None));
    node.configure(&(draining_for("'kernel-log'") + codes));
    node.health_check();
    has(node.drain_reason().unwrap(), "Xid 94");
}
