//! The number of CPUs, and systemd units. `leased` is what running jobs have changed, which is not a fault.

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::lease::Changes;
use gpuwarden_policy::values::UnitName;

use super::{changed_by_a_job, finding, unreadable};

/// The CPUs of a list like `0-55,112-167`.
pub(super) fn cpu_list(list: &str) -> Option<Vec<u16>> {
    let mut cpus = Vec::new();
    for range in list.trim().split(',') {
        let (first, last) = range.split_once('-').unwrap_or((range, range));
        let (first, last): (u16, u16) = (first.parse().ok()?, last.parse().ok()?);
        last.checked_sub(first)?;
        cpus.extend(first..=last);
    }
    Some(cpus)
}

pub fn online_cpus(online: &str) -> Option<usize> {
    cpu_list(online).map(|cpus| cpus.len())
}

pub(super) fn switches_cpus(leased: &Changes) -> bool {
    let is_switch =
        |path: &std::path::PathBuf| path.ends_with("smt/control") || path.ends_with("online");
    !leased.commands.is_empty() || leased.files.keys().any(is_switch)
}

pub fn judge_cpus(online: &str, least: usize, leased: &Changes) -> Finding {
    let Some(count) = online_cpus(online) else {
        return unreadable("CPUs", "/sys/devices/system/cpu/online");
    };
    let message = format!("online: {count}, limit {least}");
    if count >= least {
        finding(Verdict::Pass, "enough-cpus", message)
    } else if switches_cpus(leased) {
        changed_by_a_job(&message)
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
