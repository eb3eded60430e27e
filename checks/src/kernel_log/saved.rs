//! A kernel log that was saved as text.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::time::{Duration, UNIX_EPOCH};

use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::kernel_record::Record;
use gpuwarden_policy::text::{counted, one_line};
use regex::Regex;
use serde::Deserialize;

use super::event::pattern;
use super::prefix::Speaker;
use super::recognise::{Unfinished, recognise};
use super::tally::{Occurrence, Origin, Tally};
use super::{Settings, finding, prefix};

/// The most hosts for which a message of several lines is tracked at once.
const MOST_UNFINISHED: usize = 10_000;

/// dmesg and journalctl indent a message's later lines by the width of its prefix. A smaller indent
/// than this is taken to come from pasting.
const SHORTEST_PREFIX: usize = 10;

/// Line starts that identify text with no prefixes, such as `dmesg -t` prints, as a kernel log.
const KERNEL_WORDS: [&str; 7] = [
    "Linux version ",
    "NVRM: ",
    "nvidia-nv",
    "mlx5_",
    "pci 0",
    "pcieport 0",
    "nvidia 0",
];

static COLOUR: LazyLock<Regex> = LazyLock::new(|| pattern(r"\x1b\[[\d;]*m"));

/// A line of `journalctl -o json`.
#[derive(Deserialize)]
struct JournalEntry {
    #[serde(rename = "_TRANSPORT")]
    transport: String,
    #[serde(rename = "SYSLOG_FACILITY")]
    facility: Option<String>,
    #[serde(rename = "_HOSTNAME")]
    host: Option<String>,
    #[serde(rename = "__REALTIME_TIMESTAMP")]
    microseconds: Option<String>,
    #[serde(rename = "MESSAGE")]
    message: String,
}

/// What continuation lines need to know about the last line that had a prefix.
struct Opening {
    indent: usize,
    speaker: Speaker,
    host: Option<String>,
    /// Continuation lines are read only for the message on a lost GPU. In other messages they may
    /// be a user's file name.
    names_a_gpu: bool,
}

pub struct SavedLog<'a> {
    tally: Tally<'a>,
    unfinished: BTreeMap<String, Unfinished>,
    opening: Option<Opening>,
    lines: u64,
    kernel_lines: u64,
}

impl<'a> SavedLog<'a> {
    pub fn new(settings: &'a Settings) -> SavedLog<'a> {
        SavedLog {
            tally: Tally::new(settings),
            unfinished: BTreeMap::new(),
            opening: None,
            lines: 0,
            kernel_lines: 0,
        }
    }

    pub fn push(&mut self, line: &str) {
        self.lines += 1;
        // A log pasted from a ticket or a mail has no-break spaces.
        let line = COLOUR.replace_all(line, "").replace('\u{a0}', " ");
        // Joined files have a byte order mark in the middle.
        let line = line.trim_start_matches('\u{feff}').trim_end();
        let text = line.trim_start();
        let indent = line.len() - text.len();
        match &self.opening {
            Some(opening) if indent >= opening.indent + SHORTEST_PREFIX => {
                if opening.names_a_gpu {
                    self.message(text, opening.host.clone().as_deref(), None);
                }
            }
            _ if text.starts_with("{\"") => self.journal_entry(text),
            _ => match Record::parse(text.as_bytes()) {
                Some(record) => self.record(&record, indent),
                None => self.text_line(text, indent),
            },
        }
    }

    fn record(&mut self, record: &Record, indent: usize) {
        self.opening = Some(Opening {
            indent,
            speaker: Speaker::Kernel,
            host: None,
            names_a_gpu: false,
        });
        if record.is_kernel {
            self.kernel_lines += 1;
            let time = format!("{:.6}", record.time.as_secs_f64());
            self.message(&record.message(), None, Some(&time));
        }
    }

    fn journal_entry(&mut self, text: &str) {
        let Ok(entry) = serde_json::from_str::<JournalEntry>(text) else {
            return;
        };
        if entry.transport != "kernel" || entry.facility.is_some_and(|number| number != "0") {
            return;
        }
        self.kernel_lines += 1;
        let seconds = entry
            .microseconds
            .and_then(|text| u32::try_from(text.parse::<u64>().ok()? / 1_000_000).ok());
        let time = seconds.map(|seconds| UNIX_EPOCH + Duration::from_secs(seconds.into()));
        let time = time.map(|time| humantime::format_rfc3339(time).to_string());
        let host = entry.host.map(|host| one_line(&host, 253));
        self.message(
            &entry.message.replace('\n', " "),
            host.as_deref(),
            time.as_deref(),
        );
    }

    fn text_line(&mut self, text: &str, indent: usize) {
        let line = prefix::parse(text);
        let is_kernel = line.speaker == Speaker::Kernel;
        if line.speaker != Speaker::Unknown {
            self.opening = Some(Opening {
                indent,
                speaker: line.speaker,
                host: line.host.map(str::to_owned),
                names_a_gpu: is_kernel && line.message.starts_with("NVRM: The NVIDIA GPU "),
            });
        }
        // A line with no prefix has the same source and host as the last line that had one.
        let host = match &self.opening {
            Some(opening) if opening.speaker == Speaker::Program => return,
            opening => opening.as_ref().and_then(|opening| opening.host.clone()),
        };
        let sounds_like_it = || KERNEL_WORDS.iter().any(|word| text.starts_with(word));
        self.kernel_lines += u64::from(is_kernel || sounds_like_it());
        // rsyslog's escape for a newline, and the kernel's.
        let message = line.message.replace("#012", " ").replace(r"\x0a", " ");
        self.message(&message, host.as_deref(), line.time);
    }

    fn message(&mut self, message: &str, host: Option<&str>, time: Option<&str>) {
        let name = host.unwrap_or_default();
        let mut unfinished = self.unfinished.remove(name).unwrap_or_default();
        if let Some(event) = recognise(message, &mut unfinished) {
            let origin = Origin {
                host,
                line: Some(self.lines),
                time,
                is_old: false,
            };
            self.tally.add(event, message, origin);
        }
        if unfinished != Unfinished::default() && self.unfinished.len() < MOST_UNFINISHED {
            self.unfinished.insert(name.to_owned(), unfinished);
        }
    }

    /// At least one finding, each with its evidence if it is of an event.
    pub fn findings(&self) -> impl Iterator<Item = (Finding, Option<&Occurrence>)> {
        let mut findings = self.tally.findings().peekable();
        let summary = findings.peek().is_none().then(|| (self.summary(), None));
        findings.chain(summary)
    }

    fn summary(&self) -> Finding {
        if self.kernel_lines == 0 {
            let message = format!("no kernel message in {}", counted(self.lines, "line"));
            return finding(Verdict::Error, "no-kernel-messages", message).advise(
                "Give the uncompressed output of dmesg or journalctl -k (a short format or json), or a syslog file with kernel: lines.",
            );
        }
        let message = format!(
            "no fault in {}",
            counted(self.kernel_lines, "kernel message")
        );
        finding(Verdict::Pass, "no-faults", message)
    }
}
