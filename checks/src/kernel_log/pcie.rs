//! PCIe errors, as reported by AER, by port containment and by the firmware.

use std::mem;
use std::sync::LazyLock;

use gpuwarden_policy::finding::{Advice, Remedy};
use regex::Regex;

use super::event::{Class, Event, Kind, group, pattern, split};

const FATAL: Kind = Kind {
    code: "pcie-fatal",
    class: Class::Fault,
    meaning: "fatal PCIe error",
    advice: Advice::hardware(
        Remedy::Reboot,
        "Reboot. If it recurs, have the card, its riser and its slot checked.",
    ),
};
const PORT_FATAL: Kind = Kind {
    code: "pcie-port-fatal",
    class: Class::Fault,
    meaning: "fatal PCIe error at a port",
    advice: Advice::hardware(
        Remedy::Reboot,
        "Everything behind the port was reset; lspci -tv shows what. Unless a device was pulled on purpose, reboot and have the link checked.",
    ),
};
const OTHER_FATAL: Kind = Kind {
    code: "pcie-other-fatal",
    class: Class::Notable,
    meaning: "fatal PCIe error on a device not known to be a GPU or fabric NIC",
    advice: Advice::hardware(
        Remedy::None,
        "See with lspci -s what the device is, and whether jobs need it.",
    ),
};
const NON_FATAL: Kind = Kind {
    code: "pcie-non-fatal",
    class: Class::Notable,
    meaning: "uncorrected, non-fatal PCIe error",
    advice: Advice::unknown(
        Remedy::None,
        "One transfer failed and the link still works. Software can cause it.",
    ),
};
const CORRECTED: Kind = Kind {
    code: "pcie-corrected",
    class: Class::Harmless,
    meaning: "corrected PCIe error",
    advice: Advice::hardware(
        Remedy::None,
        "No data was lost. Thousands a day point to a poorly seated card.",
    ),
};
const CONTAINED: Kind = Kind {
    code: "pcie-containment",
    class: Class::Notable,
    meaning: "PCIe port cut its link to contain an error",
    advice: Advice::hardware(
        Remedy::None,
        "See with lspci -tv what is behind the port, and whether it came back.",
    ),
};

pub const KINDS: [&Kind; 6] = [
    &FATAL,
    &PORT_FATAL,
    &OTHER_FATAL,
    &NON_FATAL,
    &CORRECTED,
    &CONTAINED,
];

static DEVICE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?<driver>[\w-]+) (?<device><pci>): (?:AER: )?"));

/// Older kernels say "Corrected" and "Uncorrected", newer ones "Correctable" and "Uncorrectable".
static ERROR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?:(?<own>PCIe Bus Error: severity=)|Multiple )?(?:Correct|Uncorrect)(?:ed|able)(?: \((?<severity>Fatal|Non-Fatal)\))?(?:,|$| error (?:message )?received(?:(?::| from) (?<source><pci>))?)",
    )
});

static FIRMWARE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?:\{\d+\})?\[Hardware Error\]: +(?:(?:event severity|Error \d+, type): (?<severity>\w+)|device_id: (?<device><pci>))",
    )
});

pub fn event(message: &str) -> Option<Event> {
    let (start, text) = split(&DEVICE, message)?;
    let reporter = group(&start, "device");
    if text.starts_with("DPC: containment event") {
        return Some(CONTAINED.on(reporter));
    }
    let error = ERROR.captures(text)?;
    let source = group(&error, "source");
    let is_own = error.name("own").is_some();
    let kind = match (group(&error, "severity"), group(&start, "driver")) {
        ("", _) => &CORRECTED,
        ("Non-Fatal", _) => &NON_FATAL,
        // A root port relays what any device below it reports, under its own driver's name.
        _ if !is_own && source != reporter => &OTHER_FATAL,
        (_, "nvidia" | "nvidia-nvswitch" | "mlx5_core" | "efa") => &FATAL,
        (_, "pcieport") => &PORT_FATAL,
        _ => &OTHER_FATAL,
    };
    let mut event = kind.on(if source.is_empty() { reporter } else { source });
    if !is_own {
        event.echo_of = &[FATAL.code, PORT_FATAL.code];
    }
    Some(event)
}

/// An APEI report gives the severity some lines before the address.
pub fn firmware_event(message: &str, is_fatal: &mut bool) -> Option<Event> {
    let line = FIRMWARE.captures(message)?;
    let device = group(&line, "device");
    if device.is_empty() {
        *is_fatal = group(&line, "severity") == "fatal";
        return None;
    }
    mem::take(is_fatal).then(|| OTHER_FATAL.on(device))
}
