//! The GPU driver's Xid lines.

use std::sync::LazyLock;

use gpuwarden_policy::finding::{Advice, Remedy};
use regex::Regex;

use super::event::{Class, Event, group, pattern, split};
use super::xid_catalog::{self, LINK_NOISE, REBOOT, RESET};

type Judgement = (Class, &'static str, Advice<'static>);

static START: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^NVRM: Xid \((?:PCI:)?(?<device><pci>)(?: GPU-C?I:\d+)*\): (?<number>\d{1,4})(?:,|$)")
});

// These three patterns match after the process name, which a user chooses. A name cannot forge them:
// each is longer than a name can be, and cannot span the comma that follows the name.
static LINK_ERROR: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r" (?<severity>Fatal|Non-?fatal) +XC\d +i\d+ +Link +-?\d+(?: +\(0x(?<info>[[:xdigit:]]{8}))?",
    )
});
static ACTION: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"GPU recovery action changed from 0x\w+ \([^(),]*\) to 0x(?<action>\w+)")
});
static EARLIER: LazyLock<Regex> =
    LazyLock::new(|| pattern(r" caused by previous Xid (?<number>\d{1,4})$"));

pub fn event(message: &str) -> Option<Event> {
    let (start, text) = split(&START, message)?;
    let number = group(&start, "number").parse().ok()?;
    if number == 45
        && let Some(earlier) = earlier_error(group(&start, "device"), text)
    {
        return Some(earlier);
    }
    let (class, meaning, advice) = match number {
        144..=150 => link_error(number, text),
        154 => recovery_action(text),
        _ => xid_catalog::look_up(number),
    };
    let (code, meaning) = (format!("xid-{number}"), format!("Xid {number}: {meaning}"));
    Some(Event::new(
        code,
        group(&start, "device"),
        class,
        meaning,
        advice,
    ))
}

/// The error that a clean-up names as its cause, unless that is harmless. Its own line may be lost,
/// and with it the severity, so this only warns. Where that line is there, it outranks this.
fn earlier_error(device: &str, text: &str) -> Option<Event> {
    let number: u32 = group(&EARLIER.captures(text)?, "number").parse().ok()?;
    let advice = Advice::unknown(
        Remedy::None,
        "Look for that Xid earlier in the log, and read the recovery action in nvidia-smi -q.",
    );
    let meaning = format!("Xid {number}: named by Xid 45 as the cause of a clean-up");
    let event = Event::new(
        format!("xid-{number}"),
        device,
        Class::Notable,
        meaning,
        advice,
    );
    (xid_catalog::look_up(number).0 >= Class::Notable).then_some(Event {
        echo_of: &["xid-79"],
        ..event
    })
}

fn link_error(number: u32, text: &str) -> Judgement {
    let Some(error) = LINK_ERROR.captures(text) else {
        let advice = Advice::hardware(
            Remedy::None,
            "Read the line itself, and check nvidia-smi nvlink -s.",
        );
        return (Class::Notable, "NVLink error of unknown severity", advice);
    };
    let info = u32::from_str_radix(group(&error, "info"), 16).unwrap_or(0);
    if group(&error, "severity") != "Fatal" {
        (Class::Notable, "non-fatal NVLink error", LINK_NOISE)
    } else if number == 149 && is_down_by_software(info) {
        let advice = Advice::software(
            Remedy::None,
            "The GPU needs no reset. Find out what took the link down.",
        );
        (Class::Notable, "NVLink taken down by software", advice)
    } else {
        xid_catalog::look_up(number)
    }
}

/// Whether a fatal link-down has one of the two causes that NVIDIA's catalog says to ignore.
/// Drivers have used two encodings for a link-down in the low bits.
fn is_down_by_software(info: u32) -> bool {
    let is_link_down = info & 0x3ff == 0x1c6 || info & 0x7f == 0x11;
    is_link_down && matches!((info >> 20) & 0x3f, 0x26 | 0x28)
}

fn recovery_action(text: &str) -> Judgement {
    const PEERS: Advice = Advice::hardware(
        Remedy::None,
        "End the programs that use several GPUs, then read the recovery action in nvidia-smi -q again.",
    );
    const IMEX: Advice = Advice::peer("Check nvidia-imex on every node of the NVLink domain.");
    const UNKNOWN: Advice =
        Advice::unknown(Remedy::None, "Read the recovery action in nvidia-smi -q.");
    let change = ACTION.captures(text);
    match change.as_ref().map(|change| group(change, "action")) {
        Some("0") => (Class::Relief, "GPU needs no recovery any more", "".into()),
        Some("1" | "4" | "6") => (Class::Fatal, "driver asks for a GPU reset", RESET),
        Some("2" | "7") => (Class::Fatal, "driver asks for a reboot", REBOOT),
        Some("3") => (
            Class::Notable,
            "driver asks for peer traffic to stop",
            PEERS,
        ),
        Some("5") => (Class::Notable, "driver asks for IMEX recovery", IMEX),
        _ => (Class::Notable, "unknown recovery action", UNKNOWN),
    }
}
