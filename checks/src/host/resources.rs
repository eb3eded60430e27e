//! Memory, CPUs and systemd units. `leased` is what running jobs have changed, which is not a fault.

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::lease::Changes;
use gpuwarden_policy::units::Size;
use gpuwarden_policy::values::UnitName;

use super::finding;

fn unreadable(subject: &str, file: &str) -> Finding {
    finding(
        Verdict::Error,
        "cannot-tell",
        format!("cannot be read from {file}"),
    )
    .advise("Check that /proc and /sys are mounted.")
    .about(subject)
}

pub fn total_memory(meminfo: &str) -> Option<Size> {
    meminfo.lines().find_map(|line| {
        let kib: u64 = line
            .strip_prefix("MemTotal:")?
            .strip_suffix("kB")?
            .trim()
            .parse()
            .ok()?;
        kib.checked_mul(1024).map(Size)
    })
}

pub fn judge_memory(meminfo: &str, least: Size) -> Finding {
    let Some(total) = total_memory(meminfo) else {
        return unreadable("memory", "/proc/meminfo");
    };
    let message = format!("is {total}, limit {least}");
    match total < least {
        true => finding(Verdict::Fail, "low-memory", message).diagnose(Advice::hardware(Remedy::Replace, "Look for a failed DIMM in the BMC's log. The kernel keeps a few percent for itself, so \
             host.min_memory must be below what is installed."),
        ),
        false => finding(Verdict::Pass, "enough-memory", message),
    }
    .about("memory")
}

/// `online` is a list like `0-55,112-167`.
pub fn online_cpus(online: &str) -> Option<usize> {
    let width = |range: &str| {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u16, u16) = (first.parse().ok()?, last.parse().ok()?);
        Some(usize::from(last.checked_sub(first)?) + 1)
    };
    online.trim().split(',').map(width).sum()
}

pub fn judge_cpus(online: &str, least: usize, leased: &Changes) -> Finding {
    let Some(count) = online_cpus(online) else {
        return unreadable("CPUs", "/sys/devices/system/cpu/online");
    };
    let switches_cpus =
        |path: &std::path::PathBuf| path.ends_with("smt/control") || path.ends_with("online");
    let message = format!("online: {count}, limit {least}");
    if count >= least {
        finding(Verdict::Pass, "enough-cpus", message)
    } else if !leased.commands.is_empty() || leased.files.keys().any(switches_cpus) {
        finding(
            Verdict::Skip,
            "leased",
            format!("{message}, while a job has changed the node's settings"),
        )
    } else {
        finding(Verdict::Fail, "few-cpus", message).diagnose(Advice::hardware(
            Remedy::None,
            "See lscpu: SMT may be off in the firmware, or a CPU offline after errors.",
        ))
    }
    .about("CPUs")
}

/// `state` is the word of `systemctl is-active`, or `not-found`.
pub fn judge_unit(unit: &UnitName, state: &str, leased: &Changes) -> Finding {
    match state {
        "active" | "reloading" | "refreshing" => finding(Verdict::Pass, "unit-active", "is active"),
        _ if leased.stop_units.contains(unit) => {
            finding(Verdict::Skip, "leased", "is stopped for a job")
        }
        "not-found" => finding(Verdict::Error, "unit-unknown", "is not installed").diagnose(
            Advice::config("Install it, or correct its name in host.units."),
        ),
        _ => finding(Verdict::Fail, "unit-down", format!("is {state}")).diagnose(Advice::software(
            Remedy::None,
            &format!("See `systemctl status {unit}`."),
        )),
    }
    .about(&**unit)
}
