//! Leaving users' data and secrets out of what goes to a vendor.

use std::sync::LazyLock;

use gpuwarden_policy::finding::{Check, Finding};
use gpuwarden_policy::lease;
use regex::Regex;

const REMOVED: &str = "[removed]";

fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("patterns are constants")
}

/// A kernel message, as dmesg, syslog and the journal show it. The group is its text.
static KERNEL_LINE: LazyLock<Regex> = LazyLock::new(|| {
    regex(r"^(?:.{0,100}? kernel: (?:\[ *[0-9.]+\] )?|(?:<[0-9]+>)?\[ *[0-9]+\.[0-9]+\] )(.*)")
});

/// The start of a message from a driver of GPUs, switches, NICs, PCIe, drives or memory. Other messages
/// name users' programs and files.
static OF_HARDWARE: LazyLock<Regex> = LazyLock::new(|| {
    regex(
        r"^(?:NVRM: |nvidia(?:[-_][a-z_]+)?[0-9]*(?: [0-9a-f:.]+)?: |mlx5_core |infiniband |efa |pcieport |pci |nvme nvme[0-9]+: |md/raid|EDAC |mce: |(?:\{[0-9]+\})?\[Hardware Error\]: |DMAR: |AMD-Vi: )",
    )
});

/// In each, the first group stays and the rest of the match goes.
static PRIVATE: LazyLock<[Regex; 7]> = LazyLock::new(|| {
    [
        // A process's name in an Xid. It may hold a comma, and is at most 15 bytes long.
        r"(\bname=)(?:.{0,15},|.*)",
        r"(<process_name>).*",
        r"(\bclient ').{0,15}'",
        r"^( {8,}Name +: ).*",
        r"(/(?:home|users|scratch)/)\S+",
        r#"(?i-u:([a-z_.-]*(?:password|passwd|secret|token|credential|_key|-key|apikey)[a-z_.-]*"? *[=:] *))\S.*"#,
        r"(://)[^/\s@]+@",
    ]
    .map(regex)
});

/// Keeps only the hardware's kernel messages, and removes process names, users' paths and secrets.
pub fn text(text: &str) -> String {
    let mut kept = String::new();
    for line in text.lines() {
        let message = KERNEL_LINE.captures(line).and_then(|found| found.get(1));
        if message.is_some_and(|message| !OF_HARDWARE.is_match(message.as_str())) {
            continue;
        }
        let remove = |line: String, pattern: &Regex| {
            pattern
                .replace_all(&line, format!("${{1}}{REMOVED}"))
                .into_owned()
        };
        kept += &PRIVATE.iter().fold(line.to_owned(), remove);
        kept.push('\n');
    }
    kept
}

/// Whether the words of such a finding may come from a site's program, or name a user or a job.
pub fn may_be_private(check: &str, code: &str) -> bool {
    check == Check::Command.name()
        || has_private_subject(check, code)
        || check == lease::CHECK
        || PRIVATE_CODES.contains(&code)
}

/// The host check's other findings are about the site's paths and units.
pub fn has_private_subject(check: &str, code: &str) -> bool {
    check == Check::Host.name() && !["low-memory", "few-cpus"].contains(&code)
}

const PRIVATE_CODES: [&str; 8] = [
    "not-tested",
    "leftover-process",
    "root-process",
    "unconfirmed-process",
    "busy",
    "no-process-list",
    "no-record",
    "hands-off",
];

pub fn finding(mut finding: Finding) -> Finding {
    if may_be_private(&finding.check, &finding.code) {
        (finding.message, finding.advice) = (REMOVED.to_owned(), String::new());
    }
    if has_private_subject(&finding.check, &finding.code) {
        finding.subject.clear();
    }
    for words in [&mut finding.message, &mut finding.advice] {
        *words = text(words).trim_end().to_owned();
    }
    // NCCL's variables may name hosts and files, and `file` is of no use elsewhere.
    finding
        .conditions
        .retain(|name, _| !name.starts_with("NCCL_"));
    finding.file = None;
    finding
}
