//! The rest of the host: memory and CPUs, drives and file systems, and drivers that stall or do
//! not start.

use std::sync::LazyLock;

use gpuwarden_policy::finding::{Advice, Remedy};
use regex::Regex;

use super::event::{Class, Event, Kind, group, pattern};

const MACHINE_CHECK: Kind = Kind {
    code: "machine-check",
    class: Class::Fault,
    meaning: "uncorrected error in the host's memory or a CPU",
    advice: Advice::hardware(
        Remedy::Reboot,
        "Find the DIMM or CPU in the BMC's event log, and reboot. If it recurs, have the part replaced.",
    ),
};
const MACHINE_CHECK_LOGGED: Kind = Kind {
    code: "machine-check-logged",
    class: Class::Notable,
    meaning: "host has a record of an uncorrected error in its memory or a CPU",
    advice: Advice::hardware(
        Remedy::None,
        "It may be from before this boot, or in memory that nothing used. Read the BMC's event log.",
    ),
};
const DRIVE_DEAD: Kind = Kind {
    code: "drive-dead",
    class: Class::Fault,
    meaning: "kernel gave up on an NVMe drive",
    advice: Advice::hardware(
        Remedy::Replace,
        "Compare nvme list with other nodes, and have the drive reseated or replaced.",
    ),
};
const DRIVE_DOWN: Kind = Kind {
    code: "drive-down",
    class: Class::Notable,
    meaning: "drive stopped answering",
    advice: Advice::hardware(
        Remedy::None,
        "A reset or another path may have brought it back. Check lsblk and smartctl -a.",
    ),
};
const RAID_FAILED: Kind = Kind {
    code: "raid-failed",
    class: Class::Fault,
    meaning: "RAID array has failed",
    advice: Advice::hardware(
        Remedy::Replace,
        "Find the failed drives with mdadm --detail, replace them, and rebuild the array.",
    ),
};
const RAID_DEGRADED: Kind = Kind {
    code: "raid-degraded",
    class: Class::Notable,
    meaning: "RAID array has lost a drive",
    advice: Advice::hardware(
        Remedy::None,
        "Find the drive in /proc/mdstat, and replace it before another fails.",
    ),
};
const FILE_SYSTEM_STOPPED: Kind = Kind {
    code: "file-system-stopped",
    class: Class::Fault,
    meaning: "file system takes no more writes after an error",
    advice: Advice::unknown(
        Remedy::None,
        "Check the drive with smartctl -a, then repair the file system and mount it again.",
    ),
};
const LOCKUP: Kind = Kind {
    code: "cpu-lockup",
    class: Class::Notable,
    meaning: "CPU was stuck in the kernel",
    advice: Advice::unknown(
        Remedy::None,
        "The stack trace after the line names the driver. A paused virtual machine logs this too.",
    ),
};
const NIC_STUCK: Kind = Kind {
    code: "nic-stuck",
    class: Class::Notable,
    meaning: "NIC stopped sending",
    advice: Advice::hardware(
        Remedy::None,
        "The driver restarts the queue. If it recurs, read devlink health show and check the NIC's firmware.",
    ),
};
const NIC_PROBE: Kind = Kind {
    code: "nic-probe-failed",
    class: Class::Notable,
    meaning: "driver could not take the NIC",
    advice: Advice::unknown(
        Remedy::Reboot,
        "The lines before it give the cause. If ibv_devices does not list the NIC, power-cycle the node.",
    ),
};
const GPU_PROBE: Kind = Kind {
    code: "gpu-probe-failed",
    class: Class::Notable,
    meaning: "driver could not take the GPU or NVSwitch",
    advice: Advice::unknown(
        Remedy::Reboot,
        "The NVRM lines before it give the cause. An invalid BAR points to the firmware's PCI settings.",
    ),
};

pub const KINDS: [&Kind; 11] = [
    &MACHINE_CHECK,
    &MACHINE_CHECK_LOGGED,
    &DRIVE_DEAD,
    &DRIVE_DOWN,
    &RAID_FAILED,
    &RAID_DEGRADED,
    &FILE_SYSTEM_STOPPED,
    &LOCKUP,
    &NIC_STUCK,
    &NIC_PROBE,
    &GPU_PROBE,
];

/// Loop devices are left out: a user can have a damaged container image mounted on one.
const DISK: &str = r"(?<device>(?:sd|vd|xvd|nvme|md|dm-)\w{1,24})";

/// A machine check's status opens with the bits valid, overflow, uncorrected and enabled.
const UNCORRECTED: &str = "[abef][[:xdigit:]]{15}";

/// The first that matches counts. Only an exception shows that a program met the error: at boot
/// the kernel also prints what the CPU's banks still hold, as healthy machines' often do.
#[rustfmt::skip]
const LINES: &[(&str, &Kind)] = &[
    (r"mce: \[Hardware Error\]: CPU \d+: Machine Check Exception: \w+ Bank \d+: <uncorrected>", &MACHINE_CHECK),
    (r"Memory failure: 0x\w+: (?:Sending SIGBUS to|Killing) ", &MACHINE_CHECK),
    (r"mce: \[Hardware Error\]: CPU \d+: Machine Check: \w+ Bank \d+: <uncorrected>", &MACHINE_CHECK_LOGGED),
    (r"EDAC MC\d+: \d+ UE (?:\w+ )*on ", &MACHINE_CHECK_LOGGED),
    (r"nvme (?<device>nvme\d+): (?:Removing after probe failure|Disabling device after reset failure)", &DRIVE_DEAD),
    (r"nvme (?<device>nvme\d+): controller is down", &DRIVE_DOWN),
    (r"sd (?<device>[\d:]{7,20}): Device offlined - not ready", &DRIVE_DOWN),
    (r"md/raid\d*:?(?<device>md\w{1,24}): (?:Cannot continue operation|Disk failure on \w+ detected, failing array)", &RAID_FAILED),
    (r"md/raid\d*:(?<device>md\w{1,24}): Disk failure on ", &RAID_DEGRADED),
    (r"EXT4-fs \(<disk>\): Remounting filesystem read-only", &FILE_SYSTEM_STOPPED),
    (r"XFS \(<disk>\): (?:(?:Metadata |Log )?I/O Error|Corruption of (?:in-memory data|on-disk metadata))(?: \(0x\w+\))? [Dd]etected", &FILE_SYSTEM_STOPPED),
    (r"XFS \(<disk>\): Filesystem has been shut down due to log error", &FILE_SYSTEM_STOPPED),
    (r"BTRFS info \(device <disk>(?::? state \w+)?\): forced readonly", &FILE_SYSTEM_STOPPED),
    (r"(?:NMI )?watchdog: (?:CPU\d+: )?(?:BUG: soft lockup - CPU#|Watchdog detected hard LOCKUP)", &LOCKUP),
    (r"\w+ (?<device><pci>) [\w.-]{1,15}: (?:TX timeout detected|NETDEV WATCHDOG: )", &NIC_STUCK),
    (r"NETDEV WATCHDOG: (?<device>[\w.-]{1,15}) \(\w+\): transmit queue", &NIC_STUCK),
    (r"(?:mlx5_core|efa): probe of (?<device><pci>) failed", &NIC_PROBE),
    (r"(?:mlx5_core|efa) (?<device><pci>): probe with driver \w+ failed", &NIC_PROBE),
    (r"nvidia(?:-nvswitch)?: probe of (?<device><pci>) failed", &GPU_PROBE),
    (r"nvidia(?:-nvswitch)? (?<device><pci>): probe with driver [\w-]+ failed", &GPU_PROBE),
];

static PATTERNS: LazyLock<Vec<(Regex, &Kind)>> = LazyLock::new(|| {
    let compile = |(line, kind): &(&str, &'static Kind)| {
        let line = line
            .replace("<disk>", DISK)
            .replace("<uncorrected>", UNCORRECTED);
        (pattern(&format!("^{line}")), *kind)
    };
    LINES.iter().map(compile).collect()
});

pub fn event(message: &str) -> Option<Event> {
    let found =
        |(line, kind): &(Regex, &Kind)| Some(kind.on(group(&line.captures(message)?, "device")));
    let mut event = PATTERNS.iter().find_map(found)?;
    if event.code == MACHINE_CHECK_LOGGED.code {
        event.echo_of = &[MACHINE_CHECK.code];
    }
    Some(event)
}
