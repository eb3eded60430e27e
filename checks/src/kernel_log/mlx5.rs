//! The driver of ConnectX and BlueField NICs.

use std::sync::LazyLock;

use gpuwarden_policy::finding::{Advice, Remedy};
use regex::Regex;

use super::event::{Class, Event, Kind, group, pattern, split};

const HEALTH: Kind = Kind {
    code: "mlx5-health",
    class: Class::Fault,
    meaning: "NIC firmware stopped working",
    advice: Advice::hardware(
        Remedy::Reboot,
        "Read devlink health show. Unless the NIC has recovered, reboot; if it recurs, update its firmware or replace it.",
    ),
};
const MODULE_HOT: Kind = Kind {
    code: "mlx5-module-overheated",
    class: Class::Fault,
    meaning: "NIC transceiver overheated",
    advice: Advice::hardware(
        Remedy::None,
        "Check the airflow and the transceiver (mlxlink -m).",
    ),
};
const MODULE_ERROR: Kind = Kind {
    code: "mlx5-module-error",
    class: Class::Notable,
    meaning: "NIC cannot use a cable or transceiver",
    advice: Advice::hardware(
        Remedy::None,
        "If the port is in use, reseat or replace the cable (mlxlink -m).",
    ),
};
const REPORT: Kind = Kind {
    code: "mlx5-health-report",
    class: Class::Notable,
    meaning: "NIC firmware reported a problem",
    advice: Advice::hardware(Remedy::None, "Read devlink health show."),
};
const HOT: Kind = Kind {
    code: "mlx5-temperature",
    class: Class::Notable,
    meaning: "NIC is too hot",
    advice: Advice::hardware(Remedy::None, "Check the node's fans and airflow."),
};
const POWER: Kind = Kind {
    code: "mlx5-power",
    class: Class::Notable,
    meaning: "NIC's slot offers too little power",
    advice: Advice::hardware(
        Remedy::None,
        "Many boards understate it. If the NIC's links drop, check the slot's rating.",
    ),
};
const TIMEOUT: Kind = Kind {
    code: "mlx5-command-timeout",
    class: Class::Notable,
    meaning: "NIC firmware did not answer a command",
    advice: Advice::hardware(Remedy::None, "Read devlink health show."),
};
const REGISTER: Kind = Kind {
    code: "mlx5-command-error",
    class: Class::Notable,
    meaning: "NIC firmware refused a register access",
    advice: Advice::software(
        Remedy::None,
        "A monitoring program that asks for what the NIC lacks is the usual cause.",
    ),
};
const LINK_LIMITED: Kind = Kind {
    code: "pcie-link-limited",
    class: Class::Notable,
    meaning: "NIC has less PCIe bandwidth than it can use",
    advice: Advice::hardware(
        Remedy::None,
        "Compare LnkSta with LnkCap in lspci -vv, and with other nodes. If this one differs, reseat the card.",
    ),
};

pub const KINDS: [&Kind; 9] = [
    &HEALTH,
    &MODULE_HOT,
    &MODULE_ERROR,
    &REPORT,
    &HOT,
    &POWER,
    &TIMEOUT,
    &REGISTER,
    &LINK_LIMITED,
];

/// The first that matches counts. Other failed commands are left out, since a user's program can
/// send bad ones.
#[rustfmt::skip]
const LINES: [(&str, &Kind); 9] = [
    (r"device's health compromised|Fatal error \d+ detected|health recovery (?:failed|flow aborted|(?<recovered>succeeded))", &HEALTH),
    (r"Port module event\[error\]: module \d+, Cable error, High Temperature", &MODULE_HOT),
    (r"Port module event\[error\]", &MODULE_ERROR),
    (r"Health issue observed", &REPORT),
    (r"High temperature on sensors", &HOT),
    (r"Detected insufficient power on the PCIe slot", &POWER),
    (r"\w+\(0x\w+\) timeout\. Will cause a leak", &TIMEOUT),
    (r"ACCESS_REG\(0x\w+\) op_mod\(0x\w+\) failed", &REGISTER),
    (r"[\d.]+ Gb/s available PCIe bandwidth, limited by", &LINK_LIMITED),
];

static PATTERNS: LazyLock<[(Regex, &Kind); 9]> =
    LazyLock::new(|| LINES.map(|(line, kind)| (pattern(&format!("^(?:{line})")), kind)));

/// The start of a message: the PCI address, the kernel function that logged it, or both.
static START: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:mlx5_core (?<device><pci>): )?(?:\w+:\d+:\(pid \d+\): )?"));

pub fn event(message: &str) -> Option<Event> {
    let (start, text) = split(&START, message)?;
    PATTERNS.iter().find_map(|(line, kind)| {
        let recovered = line.captures(text)?.name("recovered").is_some();
        let event = kind.on(group(&start, "device"));
        Some(Event { recovered, ..event })
    })
}
