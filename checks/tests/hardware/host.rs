//! Memory, drives and arrays in /sys.

use gpuwarden_checks::hardware::{arrays, dimms, drives};

use crate::*;

/// The findings after one run for each of `changes`, five minutes apart.
fn memory(changes: &[&str]) -> Vec<String> {
    let (sys, mut memory) = (tempfile::tempdir().unwrap(), dimms::Memory::default());
    let mc = sys.path().join("bus/edac/devices/mc/mc0");
    put(
        &mc,
        "ce_count=0 ue_count=0 dimm0/dimm_label=A1 dimm1/dimm_label=A2 power/control=auto",
    );
    let mut last = Vec::new();
    for (files, run) in changes.iter().zip(1..) {
        put(&mc, files);
        let read = dimms::read(sys.path(), false);
        last = dimms::judge(&read, &Settings::default(), &mut memory, run * 300).troubles;
    }
    troubles(&last)
}

const CLEAN: &str = "ce_count=0";

#[test]
fn a_storm_of_corrected_errors_names_its_dimm_and_an_old_count_is_none() {
    let storm = "ce_count=5000 dimm1/dimm_ce_count=5000";
    assert_eq!(
        memory(&[CLEAN, storm]),
        ["warn memory-errors A2 (mc0/dimm1)"]
    );
    assert_eq!(memory(&[storm, storm]), NOTHING);
    assert_eq!(
        memory(&[CLEAN, "ce_count=100 dimm1/dimm_ce_count=100"]),
        NOTHING
    );
    assert_eq!(memory(&[&[CLEAN][..], &[storm; 13]].concat()), NOTHING);
    assert_eq!(
        memory(&[CLEAN, "ce_noinfo_count=101"]),
        ["warn memory-errors an unknown DIMM (mc0)"]
    );
}

#[test]
fn uncorrected_errors_fail_only_when_they_recur_in_this_boot() {
    let count = |count: u32| format!("ue_count={count} dimm0/dimm_ue_count={count}");
    let [warn, fail] =
        ["warn", "fail"].map(|it| [format!("{it} memory-uncorrected A1 (mc0/dimm0)")]);
    assert_eq!(memory(&[CLEAN, &count(1)]), warn);
    assert_eq!(memory(&[CLEAN, &count(1), &count(2), CLEAN]), fail);
    assert_eq!(memory(&[&count(4), &count(5)]), warn);
    assert_eq!(memory(&[&count(4), &count(6)]), fail);
}

#[test]
fn an_array_that_failed_and_then_does_not_start_has_still_failed() {
    use gpuwarden_checks::hardware::finding;
    use gpuwarden_policy::finding::Verdict;
    let known = [finding(Verdict::Fail, "raid-failed", "").about("md0")];
    let verdict = |code, array| {
        arrays::keep_failed(finding(Verdict::Warn, code, "").about(array), &known).verdict
    };
    assert_eq!(verdict("raid-inactive", "md0"), Verdict::Fail);
    assert_eq!(verdict("raid-inactive", "md1"), Verdict::Warn);
    assert_eq!(verdict("raid-degraded", "md0"), Verdict::Warn);
}

#[test]
fn drives_are_judged_by_the_kernels_state() {
    let sys = tempfile::tempdir().unwrap();
    let (class, mut seen) = (sys.path().join("class"), Default::default());
    put(
        class.join("nvme/nvme0"),
        "transport=pcie address=0000:5e:00.0 state=live",
    );
    put(
        class.join("nvme/nvme1"),
        "transport=rdma address=traddr state=dead",
    );
    let disk = class.join("scsi_disk/0:0:1:0/device");
    put(&disk, "state=running block/sda/removable=0");
    let mut found = || troubles(&drives::examine(sys.path(), &mut seen).troubles);
    for (state, expected) in [
        ("live", ""),
        ("new", ""),
        ("resetting", "warn drive-down"),
        ("dead", "fail drive-dead"),
    ] {
        put(class.join("nvme/nvme0"), &format!("state={state}"));
        assert_eq!(
            found().concat().replace(" NVMe drive (0000:5e:00.0)", ""),
            expected
        );
    }
    fs::remove_dir_all(class.join("nvme")).unwrap();
    let missing = "warn drive-missing NVMe drive (0000:5e:00.0)";
    put(&disk, "state=blocked");
    assert_eq!(found(), [missing]);
    put(&disk, "state=offline");
    assert_eq!(found(), [missing, "warn drive-down SCSI disk (0:0:1:0)"]);
    put(&disk, "block/sda/removable=1");
    assert_eq!(found(), [missing]);
}

#[test]
fn an_array_fails_when_it_has_lost_more_than_it_survives() {
    let (degraded, failed) = ("warn raid-degraded md0", "fail raid-failed md0");
    for (files, expected) in [
        ("level=raid0", ""),
        ("level=raid0 array_state=broken", failed),
        ("level=raid1 degraded=0 sync_action=resync", ""),
        ("level=raid5 degraded=0 sync_action=check", ""),
        ("level=raid1 degraded=0 array_state=read-auto", ""),
        ("level=raid1 degraded=3", degraded),
        ("level=raid5 degraded=1 sync_action=recover", degraded),
        ("level=raid5 degraded=2 array_state=active", failed),
        ("level=raid6 degraded=2 raid_disks=5~(4)", degraded),
        ("level=raid6 degraded=3", failed),
        ("level=raid10 degraded=2", degraded),
        (
            "array_state=inactive metadata_version=1.2",
            "warn raid-inactive md0",
        ),
        ("array_state=inactive metadata_version=external:imsm", ""),
        ("array_state=clear", ""),
    ] {
        let sys = tempfile::tempdir().unwrap();
        let blocks = sys.path().join("class/block");
        put(
            &blocks,
            "md0p1/partition=1 md0/md/array_state=clean md0/md/raid_disks=4",
        );
        put(blocks.join("md0/md"), files);
        assert_eq!(
            troubles(&arrays::examine(sys.path()).troubles).concat(),
            expected,
            "{files}"
        );
    }
}
