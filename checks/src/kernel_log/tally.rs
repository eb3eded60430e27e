//! Counts events by host, device and code, so that a flood of one event takes a single entry.

use std::collections::BTreeMap;

use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::stay::GpuError;
use gpuwarden_policy::text::{counted, one_line};
use serde::Serialize;

use super::event::{Class, Event};
use super::xid_catalog::ENDS_A_PROGRAM;
use super::{Settings, finding};

/// The most entries for each verdict, so that harmless events cannot crowd out a fault.
const MOST_ENTRIES: usize = 10_000;

/// Where and when a message was logged.
#[derive(Clone, Copy, Default)]
pub struct Origin<'a> {
    pub host: Option<&'a str>,
    pub line: Option<u64>,
    pub time: Option<&'a str>,
    /// Older than `max_age`.
    pub is_old: bool,
}

/// The evidence for a finding: the first of its messages, and their number.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Occurrence {
    pub count: u64,
    pub line: Option<u64>,
    /// As the log wrote it.
    pub time: Option<String>,
    pub text: String,
}

struct Entry {
    event: Event,
    /// The verdict under the site's config, before `excuse` lowers it.
    verdict: Verdict,
    /// Why a fault only warns.
    excuse: Option<String>,
    first: Occurrence,
    order: u64,
}

/// Host, device and code.
type Key = (Option<String>, String, String);

pub struct Tally<'a> {
    settings: &'a Settings,
    entries: BTreeMap<Key, Entry>,
    opened: BTreeMap<Verdict, usize>,
    events: u64,
    left_out: u64,
}

impl<'a> Tally<'a> {
    pub fn new(settings: &'a Settings) -> Tally<'a> {
        Tally {
            settings,
            entries: BTreeMap::new(),
            opened: BTreeMap::new(),
            events: 0,
            left_out: 0,
        }
    }

    /// Only the most severe form of a code is counted: one fatal error among many mild ones counts
    /// as 1.
    pub fn add(&mut self, event: Event, text: &str, origin: Origin) {
        let host = origin.host.map(str::to_owned);
        let key = (host, event.device.clone(), event.code.clone());
        if event.recovered {
            if let Some(entry) = self.entries.get_mut(&key) {
                entry.excuse = Some("since recovered".to_owned());
            }
            return;
        }
        self.events += 1;
        let verdict = self.settings.verdict(&event);
        let is_excused = origin.is_old && verdict == Verdict::Fail;
        let mut new = Entry {
            event,
            verdict,
            excuse: is_excused.then(|| format!("more than {} ago", self.settings.max_age)),
            first: Occurrence {
                count: 1,
                line: origin.line,
                time: None,
                text: String::new(),
            },
            order: self.events,
        };
        match self.entries.get_mut(&key) {
            Some(old) if new.rank() <= old.rank() => {
                old.first.count += u64::from(new.rank() == old.rank());
                return;
            }
            Some(_) => {}
            None => {
                let opened = self.opened.entry(new.verdict()).or_default();
                if *opened == MOST_ENTRIES {
                    self.left_out += 1;
                    return;
                }
                *opened += 1;
            }
        }
        new.first.time = origin.time.map(|time| one_line(time, 60));
        new.first.text = one_line(text, 240);
        self.entries.insert(key, new);
    }

    /// In the order of the log.
    pub fn findings(&self) -> impl Iterator<Item = (Finding, Option<&Occurrence>)> {
        let shown = |(key, entry): &(&Key, &Entry)| !self.is_echo(key, entry);
        let mut entries: Vec<_> = self.entries.iter().filter(shown).collect();
        entries.sort_by_key(|(_, entry)| entry.order);
        let overflow = (self.left_out > 0).then(|| {
            let message = format!(
                "too many to list: {} left out",
                counted(self.left_out, "event")
            );
            let finding = finding(Verdict::Warn, "too-many-events", message);
            (finding.advise("Split the log by host or by time."), None)
        });
        let listed = entries.into_iter();
        let listed = listed.map(|((host, ..), entry)| (entry.finding(host), Some(&entry.first)));
        listed.chain(overflow)
    }

    /// The errors that may have ended a program, in the order of the log. Those that are too old,
    /// and those that the site ignores, are left out.
    pub fn gpu_errors(&self) -> Vec<GpuError> {
        let counts = |(key, entry): &(&Key, &Entry)| {
            let is_grave =
                entry.event.class >= Class::Fault || ENDS_A_PROGRAM.contains(&&*entry.event.code);
            let is_told = is_grave && entry.verdict > Verdict::Pass && !self.is_echo(key, entry);
            entry.excuse.is_none() && (is_told || entry.event.class == Class::Program)
        };
        let mut entries: Vec<_> = self.entries.iter().filter(counts).collect();
        entries.sort_by_key(|(_, entry)| entry.order);
        let error = |((host, ..), entry): (&Key, &Entry)| GpuError {
            finding: entry.finding(host),
            is_programs: entry.event.class == Class::Program,
        };
        entries.into_iter().map(error).collect()
    }

    fn is_echo(&self, (host, device, _): &Key, echo: &Entry) -> bool {
        // An Xid's PCI address has no function number, so try the address without one too.
        let devices = [device, device.split('.').next().unwrap_or_default()];
        let told = |code: &str, device: &str| {
            let key = (host.clone(), device.to_owned(), code.to_owned());
            self.entries.get(&key).is_some_and(|other| {
                other.order != echo.order
                    && (other.excuse.is_none() || echo.verdict() < Verdict::Fail)
            })
        };
        let mut codes = echo.event.echo_of.iter();
        codes.any(|code| devices.iter().any(|device| told(code, device)))
    }
}

impl Entry {
    fn verdict(&self) -> Verdict {
        match self.excuse {
            Some(_) => self.verdict.min(Verdict::Warn),
            None => self.verdict,
        }
    }

    /// An event that only repeats another (see `echo_of`) ranks lower, so that the two count once.
    fn rank(&self) -> (Verdict, Class, bool) {
        (
            self.verdict(),
            self.event.class,
            self.event.echo_of.is_empty(),
        )
    }

    fn finding(&self, host: &Option<String>) -> Finding {
        let Entry { event, first, .. } = self;
        let is_reclassified = self.verdict != event.class.verdict();
        let place = if first.count > 1 {
            "first at line"
        } else {
            "line"
        };
        let notes = [
            (first.count > 1).then(|| counted(first.count, "time")),
            first.line.map(|line| format!("{place} {line}")),
            first.time.clone(),
            self.excuse.clone(),
            is_reclassified.then(|| "as the config classes it".to_owned()),
        ];
        let notes: Vec<String> = notes.into_iter().flatten().collect();
        let message = match notes.join(", ") {
            notes if notes.is_empty() => event.meaning.clone(),
            notes => format!("{} ({notes})", event.meaning),
        };
        let mut finding = finding(self.verdict(), &event.code, message)
            .about(&event.device)
            .diagnose(event.advice);
        finding.node = host.clone();
        match (finding.verdict, event.class) {
            (Verdict::Fail, Class::Fatal) => finding.event().hard(),
            (Verdict::Fail, _) => finding.event(),
            _ => finding,
        }
    }
}
