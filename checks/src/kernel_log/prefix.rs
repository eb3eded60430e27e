//! What dmesg, journalctl and syslog put before a message.

use std::sync::LazyLock;

use regex::Regex;

use super::event::pattern;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Speaker {
    Kernel,
    Program,
    /// The line has no prefix.
    Unknown,
}

pub struct Line<'a> {
    pub speaker: Speaker,
    pub host: Option<&'a str>,
    pub time: Option<&'a str>,
    pub message: &'a str,
}

/// `dmesg -r` and `dmesg -x`.
static FACILITY: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^(?:<\d{1,4}>(?:1 )?|[a-z\d]+ *:(?:emerg|alert|crit|err|warn|notice|info|debug) *: )")
});

/// Seconds since boot or since the last line, a date in any language, or dmesg's ISO form with
/// its comma. Some kernels add the calling thread.
static KERNEL_TIME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?:\[[ <+]*\d+\.\d{3,9}[ <>.\d]*\]|\[[^\[\]]{1,24} \d\d:\d\d(?::\d\d \d{4})?[ <>.\d]*\]|\d{4}-\d\d-\d\dT[\d:]{8},\d+[+-][\d:]+)(?: ?\[ *[TC]\d+\])?",
    )
});

/// RFC 3164 with a month in any language, journalctl's short-full, ISO 8601, and seconds since 1970.
static SYSLOG_TIME: LazyLock<Regex> = LazyLock::new(|| {
    pattern(
        r"^(?:(?:[^ \d\[:]{2,16}(?: \d\d?)?|\d\d?[^ \d\[:]{1,3}) +\d\d? (?:\d{4} )?[\d:]{8}(?:\.\d+)?|\w{3} \d{4}-\d\d-\d\d [\d:.]{8,} [\w+-]+|\d{4}-\d\d-\d\d[T ][\d:.]{8,}(?:Z|[+-][\d:]+)?|\d{10}\.\d+) ",
    )
});

/// The host, if any, and the kernel's tag, also as RFC 5424 writes it.
static KERNEL_TAG: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(?:\w[\w.-]{0,252} )?kernel(?:: | - - - )"));

/// What a container runtime puts before each line of a pod's output.
static CONTAINER_LOG: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^\d{4}-\d\d-\d\dT[\d:.+Z-]{9,} std(?:out|err) [FP] "));

/// grep's file name, line number or both.
static GREP: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[\w./-]{1,255}:(?:\d+:)?"));

/// Removes a match from the start of `text`, with the spaces after it.
fn take<'a>(start: &Regex, text: &mut &'a str) -> Option<&'a str> {
    let (taken, rest) = text.split_at(start.find(text)?.end());
    *text = rest.trim_start();
    Some(taken)
}

pub fn parse(mut text: &str) -> Line<'_> {
    take(&CONTAINER_LOG, &mut text);
    let line = parse_unlabelled(text);
    if line.speaker != Speaker::Unknown {
        return line;
    }
    // pdsh and clush put the host first.
    let is_host = |word: &str| {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
        word.len() < 254 && word.chars().all(allowed)
    };
    let labelled = text.split_once(": ").filter(|(host, _)| is_host(host));
    match labelled.map(|(host, rest)| (host, parse_unlabelled(rest))) {
        Some((host, inner)) if inner.time.is_some() => Line {
            host: inner.host.or(Some(host)),
            ..inner
        },
        _ => take(&GREP, &mut text)
            .map(|_| parse_unlabelled(text))
            .filter(|inner| inner.time.is_some())
            .unwrap_or(line),
    }
}

fn parse_unlabelled(mut text: &str) -> Line<'_> {
    let facility = take(&FACILITY, &mut text);
    let kernel_time = take(&KERNEL_TIME, &mut text);
    let time = kernel_time.or_else(|| take(&SYSLOG_TIME, &mut text));
    let tag = take(&KERNEL_TAG, &mut text);
    let inner_time = tag.and_then(|_| take(&KERNEL_TIME, &mut text));
    let speaker = match facility {
        Some(facility) if !is_kernel_facility(facility) => Speaker::Program,
        _ if tag.is_some() || kernel_time.is_some() => Speaker::Kernel,
        _ if time.is_some() => Speaker::Program,
        Some(_) => Speaker::Kernel,
        None => Speaker::Unknown,
    };
    let host = tag.and_then(|tag| tag.rsplit_once(" kernel"));
    Line {
        speaker,
        host: host.map(|(host, _)| host),
        time: time.or(inner_time).map(|time| {
            let first = time.split(']').next().unwrap_or(time);
            first.trim_matches(['[', ' '])
        }),
        message: text,
    }
}

fn is_kernel_facility(prefix: &str) -> bool {
    match prefix
        .strip_prefix('<')
        .and_then(|rest| rest.split_once('>'))
    {
        Some((priority, _)) => priority.parse().is_ok_and(|priority: u32| priority < 8),
        None => prefix.starts_with("kern"),
    }
}
