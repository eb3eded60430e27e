//! What the kernel tells of the hardware.

use crate::*;

fn put(node: &Node, folder: &str, files: &[(&str, &str)]) {
    for (file, text) in files {
        node.write(&format!("{folder}/{file}"), format!("{text}\n"));
    }
}

#[test]
fn a_dead_drive_drains_and_is_not_forgotten_when_it_vanishes() {
    let config = draining_for("'hardware'") + "auto_undrain = true\nundrain_passes = 1";
    let cluster = cluster(1, &config);
    let node = cluster.node(1);
    let drive = |name: &str, state| {
        let files = [
            ("transport", "pcie"),
            ("address", "0000:5e:00.0"),
            ("serial", "S6X1"),
            ("state", state),
        ];
        put(node, &format!("/sys/class/nvme/{name}"), &files);
    };
    drive("nvme1", "live");
    assert_eq!(node.health_check().code, 0);
    drive("nvme1", "dead");
    node.health_check();
    assert_eq!(
        node.drain_reason().unwrap(),
        "gpuwarden: NVMe drive (0000:5e:00.0) is dead (nvme1, serial S6X1)"
    );
    node.ok("rm -r /sys/class/nvme/nvme1");
    node.reboot();
    node.health_check();
    assert_eq!(
        troubles(node, "check"),
        ["warn part-gone NVMe drive (0000:5e:00.0)"]
    );
    assert!(node.drain_reason().is_some());
    drive("nvme0", "live");
    assert_eq!((node.health_check().code, node.drain_reason()), (0, None));
}

#[test]
fn a_chip_that_hangs_hides_no_other_and_memory_errors_name_their_dimm() {
    let cluster = cluster(1, "checks = ['hardware']\nhardware.timeout = '2s'");
    let node = cluster.node(1);
    let (fans, drive) = ("/sys/class/hwmon/hwmon0", "/sys/class/hwmon/hwmon1");
    put(
        node,
        fans,
        &[
            ("name", "max31790"),
            ("fan1_input", "9000"),
            ("fan1_fault", "0"),
        ],
    );
    put(
        node,
        drive,
        &[
            ("name", "nvme"),
            ("temp1_crit", "84850"),
            ("temp1_input", "40850"),
        ],
    );
    let mc = "/sys/bus/edac/devices/mc/mc0";
    put(
        node,
        mc,
        &[("ue_count", "0"), ("dimm2/dimm_label", "CPU0_C1")],
    );
    assert_eq!(troubles(node, "check hardware"), [""; 0]);

    put(node, fans, &[("fan1_input", "0"), ("fan1_fault", "1")]);
    put(node, mc, &[("ue_count", "1"), ("dimm2/dimm_ue_count", "1")]);
    node.ok(&format!(
        "rm {drive}/temp1_input; mkfifo {drive}/temp1_input"
    ));
    assert_eq!(
        troubles(node, "check hardware"),
        [
            "fail fan-failed max31790-hwmon0/fan1 (hwmon)",
            "warn sensors-incomplete hwmon",
            "warn memory-uncorrected CPU0_C1 (mc0/dimm2)"
        ]
    );
}

#[test]
fn a_dimm_that_drained_the_node_is_not_cured_by_the_reboot_that_clears_its_count() {
    let config = draining_for("'hardware'").replace(
        "[drain]\n",
        "[drain]\nauto_undrain = true\nundrain_passes = 1\n",
    );
    assert!(config.contains("auto_undrain"));
    let cluster = cluster(1, &config);
    let node = cluster.node(1);
    let after = |count: &str| {
        let files = [
            ("ue_count", count),
            ("dimm0/dimm_label", "A1"),
            ("dimm0/dimm_ue_count", count),
        ];
        put(node, "/sys/bus/edac/devices/mc/mc0", &files);
        node.health_check();
        node.health_check();
        node.drain_reason()
    };
    assert_eq!(after("0"), None);
    has(after("2").unwrap(), "uncorrected");
    after("0");
    node.reboot();
    assert!(after("0").is_some());
    node.ok("gpuwarden undrain");
    assert_eq!((after("0"), node.health_check().code), (None, 0));
}

/// The file system and its error are real. It lies on a loop device, which /sys passes off as a drive.
#[test]
fn an_ext4_that_has_stopped_drains_unless_it_is_on_a_loop_device() {
    let cluster = cluster(1, &draining_for("'hardware'"));
    let node = cluster.node(1);
    let number = node.ok("mknod /dev/loop-control c 10 237
         free=$(losetup --find); free=${free%% *}
         for n in $(seq 0 $((${free#/dev/loop} + 16))); do mknod /dev/loop$n b 7 $n; done
         mke2fs -q -t ext4 /run/disk.img 8M > /dev/null
         mkdir /var/scratch; mount -o loop,errors=remount-ro /run/disk.img /var/scratch
         mountpoint -d /var/scratch");
    let real = node.ok(&format!("basename $(readlink /sys/dev/block/{number})"));
    let call_it = |name: &str| {
        node.ok(&format!(
            "mkdir -p /sys/class/block/{name}; ln -sfn ../../class/block/{name} /sys/dev/block/{number}
             ln -sfn /run/ext4 /sys/fs/ext4/{name}"
        ))
    };
    node.ok(&format!(
        "mkdir /run/ext4; mount --bind /sys/fs/ext4/{real} /run/ext4
         mount -t tmpfs none /sys/fs/ext4; mount -t tmpfs none /sys/dev/block"
    ));
    call_it("nvme0n1");
    has(
        node.ok("gpuwarden check hardware"),
        "no fault in 1 file system",
    );
    node.ok("mkdir /var/view; mount --bind /var/scratch /var/view; mount -o remount,ro /var/view");
    assert_eq!(node.health_check().code, 0);

    node.ok("mount -o remount,rw /var/view; umount /var/view; mount -o remount,abort /var/scratch || true");
    assert_ne!(node.sh("touch /var/scratch/file").code, 0);
    call_it(&real);
    assert_eq!(node.health_check().code, 0);
    call_it("nvme0n1");
    node.health_check();
    assert_eq!(
        node.drain_reason().unwrap(),
        "gpuwarden: /var/scratch takes no more writes after an error (ext4 on nvme0n1)"
    );

    // XFS and some kernels' ext4 show nothing in the mount table, and only this question finds them
    // out. The ioctl shuts the file system down as an error does there.
    let ask = |path: &str| node.ok(&format!(r#"gpuwarden --child file-systems '"{path}"'"#));
    node.ok(
        "mke2fs -q -t ext4 /run/other.img 8M > /dev/null; mount -o loop /run/other.img /var/view",
    );
    assert_eq!(ask("/var/view"), "[0,false]");
    node.ok(r#"mountpoint -q /var/view
        perl -e 'open(F, "<", "/var/view"); $how = pack("L", 2); ioctl(F, 0x8004587D, $how) or die $!'"#);
    assert_eq!(ask("/var/view"), "[0,true]");
}
