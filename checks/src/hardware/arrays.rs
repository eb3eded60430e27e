//! The kernel's software RAID arrays.

use std::path::Path;

use gpuwarden_host::node::{attribute, entries, last_name};
use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::text::counted;

use super::{Examined, finding};

const FAILED: Advice = Advice::hardware(
    Remedy::Replace,
    "Find the failed drives with mdadm --detail, replace them, and rebuild the array.",
);
const DEGRADED: Advice = Advice::hardware(
    Remedy::None,
    "Find the drive in /proc/mdstat, and replace it before another fails.",
);
const REBUILDING: Advice = Advice::hardware(
    Remedy::None,
    "It is slower until the rebuild ends, which /proc/mdstat shows.",
);
const INACTIVE: Advice = Advice::unknown(
    Remedy::None,
    "A drive may be missing; see mdadm --detail. If the array is a leftover, stop it and wipe its drives.",
);

pub fn examine(sys: &Path) -> Examined {
    let mut examined = Examined::default();
    for device in entries(sys.join("class/block")) {
        let (name, md) = (last_name(&device), device.join("md"));
        if !name.starts_with("md") {
            continue;
        }
        let read = |file: &str| attribute(md.join(file));
        // A partition has no state, and a clear array has no drives.
        let state = read("array_state");
        if !["", "clear"].contains(&&*state) {
            let trouble = judge(&state, read).map(|it| it.about(&name));
            examined.troubles.extend(trouble);
            examined.parts.push(name);
        }
    }
    examined
}

/// After a reboot, an array that has failed comes up as one that was not started.
pub fn keep_failed(found: Finding, known: &[Finding]) -> Finding {
    let has_failed =
        |fault: &&Finding| fault.code == "raid-failed" && fault.subject == found.subject;
    let fault = known
        .iter()
        .find(has_failed)
        .filter(|_| found.code == "raid-inactive");
    fault.cloned().unwrap_or(found)
}

fn judge(state: &str, read: impl Fn(&str) -> String) -> Option<Finding> {
    if state == "inactive" {
        // The container of a firmware's RAID is always inactive. Its arrays are "external:/md127/0".
        let metadata = read("metadata_version");
        let is_container = ["external:imsm", "external:ddf"].contains(&&*metadata);
        let inactive = finding(Verdict::Warn, "raid-inactive", "has not been started");
        return (!is_container).then(|| inactive.diagnose(INACTIVE));
    }
    // During a reshape, `raid_disks` is "5 (4)".
    let number = |file| read(file).split(' ').next()?.parse::<u64>().ok();
    let lost = number("degraded").unwrap_or(0);
    if lost == 0 && state != "broken" {
        return None;
    }
    let (level, drives) = (read("level"), number("raid_disks").unwrap_or(u64::MAX));
    // What RAID 10 survives depends on which drives are lost, so only the kernel can tell.
    let survives = match &*level {
        "raid4" | "raid5" => 1,
        "raid6" => 2,
        _ => drives.saturating_sub(1),
    };
    let lacks = format!("lacks {} ({level})", counted(lost, "drive"));
    let (verdict, code, message, advice) = if state == "broken" || lost > survives {
        let message = format!("has failed ({level})");
        (Verdict::Fail, "raid-failed", message, FAILED)
    } else if read("sync_action") == "recover" {
        let message = format!("{lacks}, and is being rebuilt");
        (Verdict::Warn, "raid-degraded", message, REBUILDING)
    } else {
        (Verdict::Warn, "raid-degraded", lacks, DEGRADED)
    };
    Some(finding(verdict, code, message).diagnose(advice))
}
