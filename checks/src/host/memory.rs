//! Memory, swap and their sum: what the node has, and what is free.

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::lease::Changes;
use gpuwarden_policy::units::Size;

use super::{Settings, changed_by_a_job, finding, unreadable};

const DIMM: Advice = Advice::hardware(
    Remedy::Replace,
    "Look for a failed DIMM in the BMC's log. The kernel keeps a few percent for itself, so \
     host.min_memory must be below what is installed.",
);
const SWAP: Advice = Advice::software(
    Remedy::None,
    "Compare `free -h` and `swapon --show` with the limits in [host].",
);
const SURPLUS: Advice = Advice::config(
    "Compare `free -h` with the limits in [host]: this node may belong in another section.",
);
const IN_USE: Advice = Advice::software(
    Remedy::None,
    "If no job is using it, look for leftover processes and for files in /dev/shm.",
);

fn sum_of(meminfo: &str, fields: &[&str]) -> Option<Size> {
    let bytes = |field: &&str| {
        let line = meminfo.lines().find_map(|line| line.strip_prefix(field))?;
        let kib: u64 = line.strip_suffix("kB")?.trim().parse().ok()?;
        kib.checked_mul(1024)
    };
    let add = |sum: u64, field| sum.checked_add(bytes(field)?);
    fields.iter().try_fold(0, add).map(Size)
}

pub fn total_memory(meminfo: &str) -> Option<Size> {
    sum_of(meminfo, &["MemTotal:"])
}

/// One finding for each amount that has a limit.
pub fn judge_memory(meminfo: &str, settings: &Settings, leased: &Changes) -> Vec<Finding> {
    let total = |subject, fields: &[&str], least: Option<Size>, most: Option<Size>| {
        let limit = least.or(most)?;
        let Some(total) = sum_of(meminfo, fields) else {
            return Some(unreadable(subject, "/proc/meminfo"));
        };
        let has_swap = fields.contains(&"SwapTotal:");
        let (limit, code, advice) = match (least, most) {
            (Some(least), _) if total < least && has_swap => (least, "wrong-memory", SWAP),
            (Some(least), _) if total < least => (least, "low-memory", DIMM),
            (_, Some(most)) if total > most => (most, "wrong-memory", SURPLUS),
            _ => {
                let message = format!("is {total}, limit {limit}");
                return Some(finding(Verdict::Pass, "enough-memory", message).about(subject));
            }
        };
        let message = format!("is {total}, limit {limit}");
        // A constraint's command may be swapoff or swapon.
        let found = match has_swap && !leased.commands.is_empty() {
            true => changed_by_a_job(&message),
            false => finding(Verdict::Fail, code, message).diagnose(advice),
        };
        Some(found.about(subject))
    };
    let free = |subject, fields: &[&str], least: Option<Size>| {
        let least = least?;
        let Some(free) = sum_of(meminfo, fields) else {
            return Some(unreadable(subject, "/proc/meminfo"));
        };
        let message = format!("is {free}, limit {least}");
        let found = if free >= least {
            finding(Verdict::Pass, "enough-memory", message)
        } else if fields == ["SwapFree:"] && !leased.commands.is_empty() {
            changed_by_a_job(&message)
        } else {
            finding(Verdict::Warn, "low-free-memory", message).diagnose(IN_USE)
        };
        Some(found.about(subject))
    };
    let own = settings;
    let findings = [
        total("memory", &["MemTotal:"], own.min_memory, own.max_memory),
        total("swap", &["SwapTotal:"], own.min_swap, own.max_swap),
        total(
            "memory and swap",
            &["MemTotal:", "SwapTotal:"],
            own.min_memory_and_swap,
            own.max_memory_and_swap,
        ),
        free("free memory", &["MemAvailable:"], own.min_free_memory),
        free("free swap", &["SwapFree:"], own.min_free_swap),
        free(
            "free memory and swap",
            &["MemAvailable:", "SwapFree:"],
            own.min_free_memory_and_swap,
        ),
    ];
    findings.into_iter().flatten().collect()
}
