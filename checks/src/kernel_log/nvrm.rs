//! What the GPU driver reports without an Xid.

use std::mem;
use std::sync::LazyLock;

use gpuwarden_policy::finding::{Advice, Remedy};
use regex::Regex;

use super::event::{Class, Event, Kind, group, pattern, split};
use super::xid_catalog::{LOST, REBOOT, RESET};

const FALLEN: Kind = Kind {
    code: "fallen-off-bus",
    class: Class::Fatal,
    meaning: "GPU has fallen off the bus",
    advice: LOST,
};
const RESET_REQUIRED: Kind = Kind {
    code: "reset-required",
    class: Class::Fault,
    meaning: "driver says that a GPU needs a reset",
    advice: RESET,
};
const REBOOT_REQUIRED: Kind = Kind {
    code: "reboot-required",
    class: Class::Fault,
    meaning: "driver says that the node needs a reboot",
    advice: REBOOT,
};
const GSP_ERRORS: Kind = Kind {
    code: "gsp-errors-suppressed",
    class: Class::Notable,
    meaning: "GSP errors are too many to log",
    advice: Advice::hardware(
        Remedy::ResetGpu,
        "The GPU probably needs a reset (nvidia-smi -r). Counts of its Xids are too low.",
    ),
};
const NVLINK_DETECTION: Kind = Kind {
    code: "nvlink-detection",
    class: Class::Notable,
    meaning: "driver could not detect a GPU's NVLinks",
    advice: Advice::hardware(
        Remedy::None,
        "Check nvidia-smi nvlink -s and the fabric manager.",
    ),
};
const INIT_FAILED: Kind = Kind {
    code: "gpu-init-failed",
    class: Class::Notable,
    meaning: "driver could not start the GPU",
    advice: Advice::unknown(
        Remedy::Reboot,
        "A shortage of memory can cause it. If nvidia-smi does not list the GPU, reboot.",
    ),
};

pub const KINDS: [&Kind; 6] = [
    &FALLEN,
    &RESET_REQUIRED,
    &REBOOT_REQUIRED,
    &GSP_ERRORS,
    &NVLINK_DETECTION,
    &INIT_FAILED,
];

/// Each is matched right after "NVRM: ".
#[rustfmt::skip]
const LINES: [(&str, &Kind); 7] = [
    (r"GPU (?:at )?(?:PCI:)?(?<device><pci>)(?:: GPU)? has fallen off the bus", &FALLEN),
    (r"nv(?:Assert|Check)OkFailed\w*: \w+ failed: Reset required \[NV_ERR_RESET_REQUIRED\]", &RESET_REQUIRED),
    (r"nvAssertFailed\w*: Assertion failed: GPU marked for reset", &RESET_REQUIRED),
    (r"(?:nvGpuOpsReportFatalError: )?uvm encountered global fatal error 0x\w+, requiring os reboot", &REBOOT_REQUIRED),
    (r"Rate limiting GSP RPC error prints for GPU at PCI:(?<device><pci>)", &GSP_ERRORS),
    (r"knvlink\w*PostRxDet\w*: (?:Getting peer\d+'s postRxDetLinkMask failed|Failed to update Rx Detect)", &NVLINK_DETECTION),
    (r"GPU (?<device><pci>): RmInitAdapter failed", &INIT_FAILED),
];

static PATTERNS: LazyLock<[(Regex, &Kind); 7]> =
    LazyLock::new(|| LINES.map(|(line, kind)| (pattern(&format!(r"^(?:GPU\d+ )?{line}")), kind)));

/// The first line of the three-line message on a GPU that has fallen off the bus. It also matches
/// the second line where all three came as one record.
static OPENING: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^The NVIDIA GPU (?<device><pci>)(?: +(?:NVRM: )?\(PCI ID: \w+:\w+\) +(?:NVRM: )?installed in this system has +(?:NVRM: )?)?",
    )
});

/// `named_gpu` holds the address from the first of three lines until the last comes.
pub fn event(mut text: &str, named_gpu: &mut String) -> Option<Event> {
    if let Some((opening, rest)) = split(&OPENING, text) {
        *named_gpu = group(&opening, "device").to_owned();
        text = rest;
    }
    let mut event = if text.starts_with("fallen off the bus") {
        FALLEN.on(&mem::take(named_gpu))
    } else {
        let found =
            |(line, kind): &(Regex, &Kind)| Some(kind.on(group(&line.captures(text)?, "device")));
        PATTERNS.iter().find_map(found)?
    };
    if event.code == FALLEN.code {
        event.echo_of = &["xid-79"];
    }
    Some(event)
}
