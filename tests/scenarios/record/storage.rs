//! Full disks, and state that is damaged, newer or gone.

use super::*;

const RECORD: &str = "/var/lib/gpuwarden/health.json";

#[test]
fn with_either_disk_full_an_old_xid_does_not_drain_again_and_a_soft_fault_is_confirmed() {
    for (folder, subject) in [
        ("/run", "/run/gpuwarden-public"),
        ("/var/lib/gpuwarden", "/var/lib/gpuwarden"),
    ] {
        let cluster = watching("'kernel-log', 'host'");
        let node = cluster.node(1);
        node.configure(&(draining_for("'kernel-log', 'host'") + "[host.files.'/var/ok']"));
        node.ok(&format!("touch /var/ok; mount -o remount,size=1m {folder}; cat /dev/zero > {folder}/filler || true"));
        node.log(0, XID_48);
        node.health_check();
        shows_drain(node);
        node.undrain();
        for _ in 0..3 {
            assert_eq!(
                (node.health_check().code, node.drain_reason()),
                (1, None),
                "{folder}"
            );
        }
        assert_eq!(
            troubles(node, "check"),
            [format!("warn disk-full {subject}")]
        );
        has(node.ok("gpuwarden metrics"), "code=\"disk-full\"");

        node.ok("rm /var/ok");
        node.health_check();
        has(node.drain_reason().unwrap(), "/var/ok does not exist");
        node.ok(&format!(
            "rm {folder}/filler; touch /var/ok; gpuwarden undrain"
        ));
        assert_eq!(node.health_check().code, 0);
        assert_eq!(
            node.ok("find /run /var/lib/gpuwarden -name '*.spare.json'"),
            ""
        );
        assert_eq!(
            history(node, ""),
            "fault drained cleared returned fault drained cleared returned"
        );
    }
}

#[test]
fn a_record_that_is_newer_or_damaged_is_kept_aside_and_the_checks_go_on() {
    let cluster = watching("'kernel-log'");
    let node = cluster.node(1);
    for text in [
        "{\"format\": 99, \"faults\": \"of a later kind\"}",
        "{\"format\": 2, \"fau",
    ] {
        node.write(RECORD, text);
        has(
            node.sh("gpuwarden status").out,
            "cannot read /var/lib/gpuwarden/health.json",
        );
        assert_eq!(node.health_check().code, 1);
        assert_eq!(node.ok(&format!("cat {RECORD}.unreadable-*")), text);
        node.log(0, XID_48);
        node.health_check();
        has(
            node.sh("gpuwarden status").out,
            "was damaged, or written by a newer gpuwarden",
        );
        shows_drain(node);
        node.ok(&format!(
            "rm {RECORD}.unreadable-*; gpuwarden undrain --force"
        ));
        assert_eq!(node.health_check().code, 0);
    }
}

#[test]
fn a_diskless_node_learns_from_slurm_that_it_is_drained() {
    let cluster = watching("'kernel-log', 'bandwidth'");
    let node = cluster.node(1);
    node.log(0, XID_48);
    node.health_check();
    node.ok("rm -r /var/lib/gpuwarden/*");
    node.reboot();
    node.health_check();
    shows_drain(node);
    node.ok("gpuwarden undrain");
    assert_eq!(node.drain_reason(), None);
}
