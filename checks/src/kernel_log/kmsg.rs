//! The records of /dev/kmsg, from where the last run left off.

use std::time::Duration;

use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::kernel_record::Record;
use gpuwarden_policy::stay::GpuError;
use gpuwarden_policy::text::counted;
use serde::{Deserialize, Serialize};

use super::recognise::{Unfinished, recognise};
use super::tally::{Origin, Tally};
use super::{Settings, finding};

/// The most records that one run reads, so that a flood cannot keep it going. The next run continues.
const MOST_RECORDS: u64 = 500_000;

/// How far the log of this boot has been read.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Cursor {
    /// The sequence number of the first unread record.
    next: u64,
    /// The uptime in seconds at which the log was last read to its end.
    caught_up: Option<u64>,
    unfinished: Unfinished,
    /// The warnings that a job's hook has read, which the next health check reports.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    unreported: Vec<Finding>,
    /// The errors that may have ended a program, among the records that were read last.
    #[serde(skip)]
    pub gpu_errors: Vec<GpuError>,
}

impl Cursor {
    pub fn next(&self) -> u64 {
        self.next
    }

    /// Leaves warnings for the next reading to report, as it will not see their records.
    pub fn pass_on(&mut self, warnings: impl IntoIterator<Item = Finding>) {
        const MOST_WARNINGS: usize = 100;
        self.unreported = warnings.into_iter().take(MOST_WARNINGS).collect();
    }
}

/// One run's pass over the log.
pub struct Reading<'a> {
    cursor: &'a mut Cursor,
    tally: Tally<'a>,
    uptime: Duration,
    /// What was logged before this is older than `max_age`.
    horizon: Duration,
    records: u64,
    lost: u64,
}

impl<'a> Reading<'a> {
    pub fn new(settings: &'a Settings, cursor: &'a mut Cursor, uptime: Duration) -> Reading<'a> {
        let horizon = uptime.saturating_sub(settings.max_age.0);
        // The log's clock drifts from the uptime over months. So if the log was read to its end
        // within `max_age`, every new record is recent, whatever its timestamp.
        let is_all_recent = cursor.caught_up.is_some_and(|at| at >= horizon.as_secs());
        Reading {
            cursor,
            tally: Tally::new(settings),
            uptime,
            horizon: if is_all_recent {
                Duration::ZERO
            } else {
                horizon
            },
            records: 0,
            lost: 0,
        }
    }

    pub fn wants_more(&self) -> bool {
        self.records < MOST_RECORDS
    }

    pub fn push(&mut self, line: &[u8]) {
        let unread = |record: &Record| record.sequence >= self.cursor.next;
        let Some(record) = Record::parse(line).filter(unread) else {
            return;
        };
        // Records that were overwritten before the first run are not reported as lost.
        if self.cursor.next > 0 && record.sequence > self.cursor.next {
            self.lost += record.sequence - self.cursor.next;
            self.cursor.unfinished = Unfinished::default();
        }
        self.cursor.next = record.sequence + 1;
        self.records += 1;
        if !record.is_kernel {
            return;
        }
        let message = record.message();
        if let Some(event) = recognise(&message, &mut self.cursor.unfinished) {
            let origin = Origin {
                is_old: record.time < self.horizon,
                ..Origin::default()
            };
            self.tally.add(event, &message, origin);
        }
    }

    /// `failure` is why the log could not be read to its end. What came before it still counts.
    pub fn finish(self, failure: Option<String>) -> Vec<Finding> {
        if failure.is_none() && self.wants_more() {
            self.cursor.caught_up = Some(self.uptime.as_secs());
        }
        let all = self.tally.findings().map(|(finding, _)| finding);
        let (harmless, mut findings): (Vec<_>, Vec<_>) =
            all.partition(|finding| finding.verdict == Verdict::Pass);
        self.cursor.gpu_errors = self.tally.gpu_errors();
        let mut earlier = std::mem::take(&mut self.cursor.unreported);
        earlier.retain(|old| !findings.iter().any(|new| new.is_same_fault(old)));
        findings.splice(..0, earlier);
        if self.lost > 0 {
            let message = format!(
                "{} overwritten before being read",
                counted(self.lost, "kernel log record")
            );
            let advice = "A fault may be among them: run journalctl -k | gpuwarden kernel-log. Stop what floods the log, or boot with a larger log_buf_len.";
            findings.push(finding(Verdict::Warn, "records-lost", message).advise(advice));
        }
        findings.extend(failure.map(|failure| {
            finding(Verdict::Error, "unreadable", failure)
                .advise("Run as root. In a container, pass /dev/kmsg through and grant CAP_SYSLOG.")
        }));
        if findings.is_empty() {
            findings.push(all_clear(self.records, &harmless));
        }
        findings
    }
}

fn all_clear(records: u64, harmless: &[Finding]) -> Finding {
    let mut codes: Vec<&str> = harmless.iter().map(|found| &*found.code).collect();
    codes.sort_unstable();
    codes.dedup();
    let mut message = match records {
        0 => "nothing new in the kernel log".to_owned(),
        _ => format!("no fault in {}", counted(records, "new kernel log record")),
    };
    if !codes.is_empty() {
        message += &format!("; harmless: {}", codes.join(", "));
    }
    finding(Verdict::Pass, "no-faults", message)
}
