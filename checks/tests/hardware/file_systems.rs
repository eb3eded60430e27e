//! File systems that have stopped, and those that only look so.

use gpuwarden_checks::hardware::file_systems::examine;

use crate::*;

const STOPPED: [&str; 1] = ["fail file-system-stopped /my data"];

/// `mounts` are "POINT OPTIONS - TYPE SOURCE OPTIONS", all of one file system. sda has no record of
/// errors, and the others have. Also returns the paths that were asked, which give `answer`.
fn judged(mounts: &[&str], answer: Option<bool>) -> (Vec<String>, Vec<String>) {
    let sys = tempfile::tempdir().unwrap();
    put(
        sys.path().join("class/block"),
        "sda/ro=0 sdb/ro=0 loop0/ro=0 dm-0/slaves/loop0/ro=0",
    );
    put(
        sys.path().join("fs/ext4"),
        "sda/errors_count=0 sdb/errors_count=2 loop0/errors_count=2 dm-0/errors_count=2",
    );
    let line = |(at, mount): (usize, &&str)| format!("{} 1 0:77 / {mount}\n", at + 2);
    let table =
        String::from_iter(mounts.iter().enumerate().map(line)) + "1 0 0:1 / / rw - tmpfs none rw\n";
    let mut asked = Vec::new();
    let examined = examine(sys.path(), &table, |paths| {
        asked = paths.to_vec();
        Ok(vec![answer; paths.len()])
    });
    (troubles(&examined.troubles), asked)
}

#[test]
fn every_kernels_way_of_showing_it_is_found() {
    for mount in [
        r"/my\040data rw shared:1 - ext4 /dev/sdb ro,errors=remount-ro",
        r"/my\040data rw - ext4 /dev/sda rw,emergency_ro",
        r"/my\040data rw - ext4 /dev/sda rw,shutdown",
        r"/my\040data rw - btrfs /dev/sda ro,subvol=/",
    ] {
        assert_eq!(judged(&[mount], None).0, STOPPED, "{mount}");
    }
    for mount in [
        r"/my\040data rw - ext4 /dev/sdb rw",
        r"/my\040data rw - xfs /dev/sda rw",
    ] {
        let (found, asked) = judged(&[mount, "/job rw - xfs /dev/sda rw"], Some(true));
        assert_eq!(
            (found, asked),
            (vec![STOPPED[0].into()], vec!["/my data".into()])
        );
    }
}

#[test]
fn one_that_still_works_has_not_stopped() {
    assert_eq!(judged(&["/a rw - xfs /dev/sda rw"], Some(false)).0, NOTHING);
    assert_eq!(
        judged(&["/a rw - xfs /dev/sda rw"], None).0,
        ["error cannot-tell /a"]
    );
    assert_eq!(
        judged(&["/a rw - ext4 /dev/sdb rw"], Some(false)).0,
        ["warn file-system-errors /a"]
    );
}

#[test]
fn look_alikes_are_quiet_and_start_no_child() {
    for mounts in [
        &["/a rw - ext4 /dev/sda rw,errors=remount-ro"][..],
        &["/a ro - ext4 /dev/sdb ro"],
        &["/a rw - ext4 /dev/sda rw", "/b ro - ext4 /dev/sda rw"],
        &["/a rw - ext4 /dev/sda ro"],
        &["/a rw - btrfs /dev/sda ro", "/b ro - btrfs /dev/sda ro"],
        &["/a rw - squashfs /dev/sda ro"],
        &["/a rw - fuse.ext4 /dev/sdb ro,emergency_ro"],
        &["/a rw - ext4 /dev/loop0 ro"],
        &["/a rw - ext4 /dev/dm-0 ro"],
        &["/a/b rw - xfs /dev/sda rw", "/a rw - fuse.mine x rw"],
    ] {
        assert_eq!(judged(mounts, Some(true)), (vec![], vec![]), "{mounts:?}");
    }
}
