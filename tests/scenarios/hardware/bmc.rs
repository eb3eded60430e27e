//! The real ipmitool on OpenIPMI's simulator.

use gpuwarden_tests::lab::{BmcSensor, Ran, wait_for};

use crate::*;

const fn sensor(name: &'static str, entity: (u8, u8), types: (u8, u8), reading: u16) -> BmcSensor {
    BmcSensor {
        name,
        entity,
        sensor_type: types.0,
        reading_type: types.1,
        reading: Some(reading),
    }
}

/// A healthy server, with an empty fan header of each kind, an empty bay and a warm CPU.
#[rustfmt::skip]
const SERVER: &[BmcSensor] = &[
    sensor("Fan1", (29, 1), (0x04, 0x01), 90),
    sensor("Fan2", (29, 2), (0x04, 0x01), 0),
    BmcSensor { reading: None, ..sensor("Fan3", (29, 3), (0x04, 0x01), 0) },
    sensor("Fan Redundancy", (7, 1), (0x04, 0x0b), 1),
    sensor("PS1 Status", (10, 1), (0x08, 0x6f), 1),
    sensor("PS2 Status", (10, 2), (0x08, 0x6f), 0),
    sensor("PS Redundancy", (21, 1), (0x09, 0x0b), 1),
    sensor("CPU1 Temp", (3, 1), (0x01, 0x01), 90),
    sensor("CPU1 Status", (3, 1), (0x07, 0x6f), 1 << 7 | 1 << 10),
    sensor("Dimm A1", (32, 1), (0x0c, 0x6f), 1 << 6 | 1),
    sensor("Drive 0", (4, 1), (0x0d, 0x6f), 1),
    sensor("Board 12V", (7, 1), (0x02, 0x01), 12),
    sensor("Power Good", (7, 1), (0x02, 0x03), 1 << 1),
    sensor("Battery", (7, 1), (0x29, 0x6f), 1 << 2),
    sensor("PCIe Bus", (7, 1), (0x13, 0x6f), 0),
    sensor("Riser 1", (16, 1), (0x21, 0x6f), 1 << 2),
    sensor("Mainboard", (7, 1), (0x15, 0x07), 1),
];
const EMPTY_HEADER: &str = "skip empty-slot Fan2 (BMC)";

fn config(more: &str) -> String {
    draining_for("'hardware'") + more + "\n[hardware]\ninterval = '0s'\n"
}

/// The part of a health check that slurmd waits for, with a pipe for its output as slurmd has.
fn as_slurmd(node: &Node, clock: &str) -> Ran {
    node.sh(&format!(
        "set -o pipefail; env -i {clock} SLURMD_NODENAME=n1 /usr/bin/gpuwarden-healthcheck 2>&1 | cat"
    ))
}

#[test]
fn each_kind_of_sensor_is_judged_by_its_type_and_state() {
    let cluster = cluster(1, &config(""));
    let node = cluster.node(1);
    let mut bmc = node.add_bmc(SERVER);
    assert_eq!(troubles(node, "check hardware"), [EMPTY_HEADER]);
    for (name, reading, found) in [
        ("Fan1", 6, "warn fan-slow"),
        ("Fan1", 4, "fail fan-failed"),
        ("Fan1", 0, "fail fan-failed"),
        ("Fan Redundancy", 1 << 1, "warn redundancy-lost"),
        ("PS1 Status", 0b0011, "fail psu-failed"),
        ("PS1 Status", 0b1011, "warn psu-input-lost"),
        ("PS1 Status", 0b0101, "warn power-fault"),
        ("PS1 Status", 0, "warn psu-missing"),
        ("PS Redundancy", 1 << 1 | 1 << 3, "warn redundancy-lost"),
        ("CPU1 Temp", 97, "warn too-hot"),
        ("CPU1 Status", 1 << 7 | 1 << 5, "warn cpu-fault"),
        ("CPU1 Status", 1 << 7 | 1 << 11, "warn machine-check-logged"),
        ("Dimm A1", 1 << 1, "warn machine-check-logged"),
        ("Dimm A1", 1 << 4, "warn dimm-fault"),
        ("Dimm A1", 1 << 5, "warn memory-errors"),
        ("Drive 0", 0b11, "warn drive-fault"),
        ("Drive 0", 1 << 5, "warn raid-degraded"),
        ("Board 12V", 9, "warn power-fault"),
        ("Battery", 1, "warn battery-low"),
        ("PCIe Bus", 1 << 7, "warn bus-error"),
        ("Riser 1", 1, "warn board-fault"),
        ("Mainboard", 1 << 3, "warn board-fault"),
    ] {
        bmc.set(name, reading);
        let mut seen = troubles(node, "check hardware");
        seen.retain(|it| it != EMPTY_HEADER);
        assert_eq!(seen, [format!("{found} {name} (BMC)")], "{reading:#b}");
        let healthy = SERVER.iter().find(|it| it.name == name).unwrap();
        bmc.set(name, healthy.reading.unwrap());
    }
    assert!(bmc.calls().iter().all(|it| it == "-I open -v sdr list"));

    // A check of everything takes the last reading, and gives its age.
    bmc.set("Fan1", 4);
    let calls = bmc.calls().len();
    node.ok("gpuwarden check hardware || true");
    has(
        node.sh("gpuwarden check").out,
        "400 RPM, Lower Critical (read ",
    );
    assert_eq!(bmc.calls().len(), calls + 1);
    node.configure(&(config("") + "ignore = ['FAN1', 'fan2']"));
    assert_eq!(troubles(node, "check hardware"), [""; 0]);
}

#[test]
fn a_failed_fan_drains_and_only_a_new_reading_returns_the_node() {
    let cluster = cluster(1, &config("auto_undrain = true\nundrain_passes = 1"));
    let node = cluster.node(1);
    let mut bmc = node.add_bmc(SERVER);
    assert_eq!(node.health_check().code, 0);
    bmc.wait_for_readers();
    bmc.set("Fan1", 0);
    node.health_check();
    bmc.wait_for_readers();
    assert_eq!(node.drain_reason(), None);
    as_slurmd(node, "");
    assert_eq!(
        node.wait_for_drain(),
        "gpuwarden: Fan1 (BMC) has failed: 0 RPM, Lower Non-Recoverable"
    );

    // After a reboot the fan has never turned, and is still no empty header.
    node.reboot();
    bmc.start();
    assert_eq!(node.health_check().code, 2);
    bmc.wait_for_readers();

    // The last reading is good, but the BMC has stopped answering since.
    bmc.set("Fan1", 90);
    node.ok("gpuwarden check hardware");
    node.configure(&(config("auto_undrain = true\nundrain_passes = 1") + "timeout = '1s'"));
    bmc.hang();
    node.health_check();
    has(node.sh("gpuwarden undrain").out, "has no reading now");
    assert!(node.drain_reason().is_some());

    bmc.wait_for_readers();
    bmc.resume();
    node.configure(&config("auto_undrain = true\nundrain_passes = 1"));
    wait_for("the node's return", || {
        node.health_check();
        node.drain_reason().is_none()
    });
}

#[test]
fn one_bad_reading_does_not_confirm_itself() {
    let cluster = cluster(1, &config(""));
    let node = cluster.node(1);
    let mut bmc = node.add_bmc(SERVER);
    node.configure(&draining_for("'hardware'"));
    bmc.set("PS1 Status", 0b11);
    assert_eq!(node.sh("gpuwarden check hardware").code, 2);
    bmc.set("PS1 Status", 0b01);
    assert_eq!((node.health_check().code, node.drain_reason()), (0, None));
    node.wait_for_syslog("fail (psu-failed): PS1 Status (BMC) has failed");

    bmc.set("PS1 Status", 0b11);
    node.sh("gpuwarden check hardware");
    node.health_check();
    has(node.drain_reason().unwrap(), "PS1 Status (BMC) has failed");
    assert_ne!(node.sh("gpuwarden undrain").code, 0);
    bmc.set("PS1 Status", 0b01);
    node.ok("gpuwarden undrain");
    assert_eq!((node.health_check().code, node.drain_reason()), (0, None));
}

#[test]
fn a_hung_bmc_delays_no_health_check_piles_nothing_up_and_is_reported() {
    let cluster = cluster(1, &(config("") + "timeout = '10m'"));
    let node = cluster.node(1);
    let bmc = node.add_bmc(SERVER);
    node.ok("gpuwarden check hardware");
    bmc.hang();
    // Each would be killed long before the timeout, if it waited. They run a minute later, as a
    // reading from the same second would count as their answer.
    for _ in 0..4 {
        assert_eq!(as_slurmd(node, &node.clock_at("+1m")).code, 0);
    }
    wait_for("one reader", || {
        (bmc.readers(), bmc.calls().len()) == (1, 2)
    });

    let late = as_slurmd(node, &node.clock_at("+20m"));
    assert_eq!((late.code, node.drain_reason()), (3, None));
    has(late.out, "BMC cannot be read, and was last read 20 min ago");
}

#[test]
fn a_bmc_that_cannot_be_read_says_why_and_a_node_without_one_is_quiet() {
    let cluster = cluster(1, &(config("") + "timeout = '1s'"));
    let node = cluster.node(1);
    assert_eq!(node.health_check().code, 0);
    assert_eq!(node.health_check_at("+3d").code, 0);
    lacks(
        node.sh(&format!("{} gpuwarden status", node.clock_at("+3d")))
            .out,
        "has had no result",
    );
    assert_eq!(troubles(node, "check hardware"), ["skip nothing-to-check"]);

    node.write("/sys/bus/platform/devices/dmi-ipmi-si.0/modalias", "");
    assert_eq!(
        troubles(node, "check hardware"),
        ["warn no-ipmi-driver BMC"]
    );
    node.add_bmc(SERVER).hang();
    has(
        node.sh("gpuwarden check hardware").out,
        "ipmitool did not finish in 1s",
    );
    assert_eq!(
        troubles(node, "check hardware"),
        ["error sensors-unread BMC"]
    );
    node.ok("rm /usr/{bin,sbin}/ipmitool");
    assert_eq!(troubles(node, "check hardware"), ["warn no-ipmitool BMC"]);
    node.configure(&(config("") + "bmc = false"));
    assert_eq!(node.health_check().code, 0);
}
