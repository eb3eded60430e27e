//! The NVSwitch driver's SXid lines, classed as in NVIDIA's Fabric Manager guide.

use std::sync::LazyLock;

use gpuwarden_policy::finding::{Advice, Remedy};
use regex::Regex;

use super::event::Class::{Fatal, Fault, Harmless, Notable};
use super::event::{Class, Event, group, pattern, split};

const RESET: Advice = Advice::hardware(
    Remedy::ResetGpu,
    "Reset all GPUs and NVSwitches (nvidia-smi -r) and restart the fabric manager, or reboot. If it recurs, call the vendor.",
);
const WATCH: Advice = Advice::hardware(
    Remedy::None,
    "The fabric goes on working. If this recurs or jobs fail, read the fabric manager's log.",
);
const COOLING: Advice = Advice::hardware(Remedy::None, "Check the node's fans and airflow.");
const NOTHING: Advice = Advice::unknown(Remedy::None, "The node needs nothing.");
const UNKNOWN: Advice = Advice::unknown(
    Remedy::None,
    "Look it up in NVIDIA's Fabric Manager guide, and give it a verdict under [kernel_log] codes.",
);

#[rustfmt::skip]
const CATALOG: &[(&[u32], Class, &str, Advice)] = &[
    (&[11012, 11021, 11022, 11023, 12021, 12023, 15008, 15011, 19049, 19055, 19057, 19059, 19062,
       19065, 19068, 19071, 24001, 24002, 24003], Harmless, "corrected NVSwitch memory error", NOTHING),
    (&[10005], Harmless, "NVSwitch has cooled down", NOTHING),

    (&[10001, 10002], Notable, "NVSwitch register access failed", WATCH),
    (&[10004], Notable, "NVSwitch is too hot", COOLING),
    (&[11004], Notable, "NVSwitch refused a route", WATCH),
    (&[12028], Notable, "NVSwitch refused an access", WATCH),
    (&[19084], Notable, "NVLink heartbeat timed out", WATCH),
    (&[20001, 20009], Notable, "transmission errors on an NVLink", WATCH),
    (&[20012], Notable, "unsteady NVLink connection", WATCH),
    (&[22013], Notable, "NVSwitch link controller request failed", WATCH),

    // The driver's source treats the next two as fatal, though the guide does not.
    (&[10003], Fault, "unhandled NVSwitch interrupt", RESET),
    (&[10006], Fault, "NVSwitch shut down by heat", COOLING),

    (&[11001, 11009, 12001, 12002, 12025, 12026, 12027, 12032, 15001, 15006],
        Fatal, "fatal packet error on an NVSwitch port", RESET),
    (&[11013, 11018, 11019, 12022, 12024, 15009, 15012, 19047, 19048, 19054, 19056, 19058, 19060,
       19061, 19063, 19064, 19066, 19067, 19069, 19070, 24004, 24005, 24006],
        Fatal, "double-bit ECC error in an NVSwitch", RESET),
    (&[11020, 12030, 12031, 15010, 15013], Fatal, "parity error in an NVSwitch", RESET),
    (&[14017, 24007], Fatal, "fatal timeout in an NVSwitch", RESET),
    (&[20034], Fatal, "NVLink went down at the NVSwitch", RESET),
    (&[22012], Fatal, "NVSwitch link controller error", RESET),
];

static START: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:nvidia-nvswitch\d+: )?SXid \(PCI:(?<device><pci>)\): (?<number>\d{5}), ")
});

/// How the lines that follow an event's first begin.
const DETAILS: [&str; 4] = [
    "Severity ",
    "Data {",
    "SOE HALT data",
    "NVSWITCH Temperature",
];

pub fn event(message: &str) -> Option<Event> {
    let (start, text) = split(&START, message)?;
    if DETAILS.iter().any(|detail| text.starts_with(detail)) {
        return None;
    }
    let number = group(&start, "number").parse().ok()?;
    let (class, meaning, advice) = judge(number, text.split(',').next()?);
    let (code, meaning) = (
        format!("sxid-{number}"),
        format!("SXid {number}: {meaning}"),
    );
    Some(Event::new(
        code,
        group(&start, "device"),
        class,
        meaning,
        advice,
    ))
}

/// Some codes are always fatal. Any other drains only if the severity that the driver logged does
/// not contradict the catalog.
fn judge(number: u32, severity: &str) -> (Class, &'static str, Advice<'static>) {
    if matches!(number, 12020 | 22003 | 22011 | 23001..=23017) {
        return (Fatal, "error fatal to the whole NVSwitch fabric", RESET);
    }
    let row = CATALOG.iter().find(|row| row.0.contains(&number));
    match (row, severity) {
        (Some((_, Fault | Fatal, ..)), "Non-fatal" | "Correctable") => {
            (Notable, "non-fatal NVSwitch error", WATCH)
        }
        (None | Some((_, Harmless | Notable, ..)), "Fatal") => (
            Notable,
            "NVSwitch error that only the driver calls fatal",
            UNKNOWN,
        ),
        (Some(&(_, class, meaning, advice)), _) => (class, meaning, advice),
        (None, _) => (Notable, "a code with no known action", UNKNOWN),
    }
}
