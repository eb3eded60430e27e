//! Faults of the host's memory, drives and drivers, each beside what looks like it.

use crate::*;

fn machine_check(exception: &str, status: &str) -> String {
    format!("mce: [Hardware Error]: CPU 7: Machine Check{exception}: 5 Bank 13: {status}")
}

#[test]
fn only_an_uncorrected_error_that_a_program_met_drains() {
    let met = machine_check(" Exception", "bd80000000100134");
    let killed =
        "Memory failure: 0x1f00a: Sending SIGBUS to a.out:77 due to hardware memory corruption";
    let decoded = "EDAC MC2: 1 UE memory read error on CPU_SrcID#1_MC#0_Chan#1_DIMM#0 (channel:1)";
    reads(&[&met], "fail machine-check");
    reads(&[killed], "fail machine-check");
    reads(&[&met, decoded, killed], "fail machine-check");
    reads(&[decoded], "warn machine-check-logged");
    let left_from_before_boot = machine_check("", "ee2000000040110a");
    reads(&[left_from_before_boot], "warn machine-check-logged");
    reads(&[machine_check("", "8c00004000010090")], "");
    reads(&[decoded.replace(" UE ", " CE ")], "");
    reads(&["mce: [Hardware Error]: Machine check events logged"], "");
}

#[test]
fn drives_drivers_and_lockups_are_named_with_their_device() {
    #[rustfmt::skip]
    let cases = [
        ("nvme nvme3: Removing after probe failure status: -19", "fail drive-dead", "nvme3"),
        ("nvme nvme3: Disabling device after reset failure: -19", "fail drive-dead", "nvme3"),
        ("nvme nvme3: controller is down; will reset: CSTS=0xffffffff", "warn drive-down", "nvme3"),
        ("sd 2:0:1:0: Device offlined - not ready after error recovery", "warn drive-down", "2:0:1:0"),
        ("md/raid:md1: Cannot continue operation (2/4 failed).", "fail raid-failed", "md1"),
        ("md/raid0md127: Disk failure on nvme2n1 detected, failing array.", "fail raid-failed", "md127"),
        ("md/raid1:md0: Disk failure on sdb1, disabling device.", "warn raid-degraded", "md0"),
        ("EXT4-fs (dm-2): Remounting filesystem read-only", "fail file-system-stopped", "dm-2"),
        ("XFS (md0): Metadata I/O Error (0x1) detected at f+0x1/0x2 (a.c:1).  Shutting down filesystem.", "fail file-system-stopped", "md0"),
        ("XFS (sda2): Log I/O Error Detected.  Shutting down filesystem", "fail file-system-stopped", "sda2"),
        ("XFS (sda2): Filesystem has been shut down due to log error (0x2).", "fail file-system-stopped", "sda2"),
        ("BTRFS info (device nvme0n1p2: state EA): forced readonly", "fail file-system-stopped", "nvme0n1p2"),
        ("watchdog: BUG: soft lockup - CPU#3 stuck for 22s! [a.out:77]", "warn cpu-lockup", ""),
        ("NMI watchdog: Watchdog detected hard LOCKUP on cpu 9", "warn cpu-lockup", ""),
        ("mlx5_core 0000:a1:00.0 ens3np0: TX timeout detected", "warn nic-stuck", "0000:a1:00.0"),
        ("ice 0000:a1:00.1 eno2: NETDEV WATCHDOG: CPU: 4: transmit queue 9 timed out 5100 ms", "warn nic-stuck", "0000:a1:00.1"),
        ("NETDEV WATCHDOG: eno1 (igb): transmit queue 0 timed out", "warn nic-stuck", "eno1"),
        ("mlx5_core: probe of 0000:a1:00.0 failed with error -110", "warn nic-probe-failed", "0000:a1:00.0"),
        ("efa 0000:a1:00.0: probe with driver efa failed with error -22", "warn nic-probe-failed", "0000:a1:00.0"),
        ("nvidia: probe of 0000:4d:00.0 failed with error -1", "warn gpu-probe-failed", "0000:4d:00.0"),
        ("nvidia 0000:4d:00.0: probe with driver nvidia failed with error -1", "warn gpu-probe-failed", "0000:4d:00.0"),
    ];
    for (message, expected, device) in cases {
        assert_eq!(reads(&[message], expected)[0].subject, device);
        assert_eq!(brief(&live("", &[message])), [expected]);
    }
}

#[test]
fn a_users_image_or_names_and_other_devices_are_no_fault() {
    for message in [
        "EXT4-fs (loop3): Remounting filesystem read-only",
        "XFS (loop0): Log I/O Error Detected.  Shutting down filesystem",
        "XFS (sda): [7]: segfault at 0 ip 1 sp 2 error 4 in I/O Error Detected. Shutting down filesystem[1+1]",
        "EXT4-fs (sda1): re-mounted. Opts: errors=remount-ro",
        "md/raid1:md0: active with 2 out of 2 mirrors",
        "i8042: probe of i8042 failed with error -5",
        "pcieport: probe of 0000:00:01.0 failed with error -22",
    ] {
        reads(&[message], "");
    }
}

#[test]
fn a_site_can_class_these_codes() {
    let dead = ["nvme nvme0: Removing after probe failure status: -19"];
    let found = live("codes.drive-dead = 'warn'", &dead);
    assert_eq!(brief(&found), ["warn drive-dead"]);
}
