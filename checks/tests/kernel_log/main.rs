//! The kernel-log check, from records and saved text to findings.

mod cursor;
mod formats;
mod gpu;
mod host;
mod pcie_and_nic;
mod settings;
mod untrusted_text;

use std::time::Duration;

use gpuwarden_checks::kernel_log::{Cursor, Reading, SavedLog, Settings};
use gpuwarden_policy::finding::Finding;

const GPU: &str = "0000:4d:00";
const CLEAR: [&str; 1] = ["pass no-faults"];

fn xid(number: u32, text: &str) -> String {
    format!("NVRM: Xid (PCI:{GPU}): {number}, {text}")
}

fn lost_gpu() -> String {
    xid(79, "GPU has fallen off the bus.")
}

/// A record of /dev/kmsg, escaped as the kernel does it.
fn record(sequence: usize, seconds: u64, message: &str) -> String {
    let escape = |byte: u8| match byte {
        b' '..=b'~' if byte != b'\\' => char::from(byte).to_string(),
        _ => format!("\\x{byte:02x}"),
    };
    let text: String = message.bytes().map(escape).collect();
    format!("4,{sequence},{},-;{text}\n", seconds * 1_000_000)
}

fn records(messages: &[impl AsRef<str>]) -> String {
    let numbered = messages.iter().enumerate();
    numbered
        .map(|(n, text)| record(n, 1, text.as_ref()))
        .collect()
}

/// One run of the live check.
fn run(config: &str, cursor: &mut Cursor, uptime: u64, log: &str) -> Vec<Finding> {
    let settings: Settings = toml::from_str(config).unwrap();
    let mut reading = Reading::new(&settings, cursor, Duration::from_secs(uptime));
    log.lines().for_each(|line| reading.push(line.as_bytes()));
    reading.finish(None)
}

fn live(config: &str, messages: &[impl AsRef<str>]) -> Vec<Finding> {
    run(config, &mut Cursor::default(), 2, &records(messages))
}

fn saved(text: &str) -> Vec<Finding> {
    let settings = Settings::default();
    let mut log = SavedLog::new(&settings);
    text.lines().for_each(|line| log.push(line));
    log.findings().map(|(finding, _)| finding).collect()
}

/// "VERDICT CODE", with "hard" for a failure that bypasses the budget.
fn brief(findings: &[Finding]) -> Vec<String> {
    let brief = |finding: &Finding| {
        let verdict = finding.verdict.to_string();
        assert_eq!(finding.event, verdict == "fail", "{finding:?}");
        assert!(finding.event || !finding.hard, "{finding:?}");
        let verdict = if finding.hard { "hard" } else { &verdict };
        format!("{verdict} {}", finding.code)
    };
    findings.iter().map(brief).collect()
}

/// `expected` is the findings joined by ", ", or empty for none.
#[track_caller]
fn reads(messages: &[impl AsRef<str>], expected: &str) -> Vec<Finding> {
    let lines: Vec<_> = messages
        .iter()
        .map(|text| format!("[ 7.000000] {}", text.as_ref()))
        .collect();
    let findings = saved(&lines.join("\n"));
    let expected = if expected.is_empty() {
        CLEAR[0]
    } else {
        expected
    };
    assert_eq!(brief(&findings).join(", "), expected, "{lines:?}");
    findings
}
