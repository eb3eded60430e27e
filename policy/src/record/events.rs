//! A node's history: a bounded log of what happened to it.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::finding::{Cause, Finding, Remedy};
use crate::text::one_line;

const MOST_EVENTS: usize = 500;
/// A node whose drain is withheld can take any number of jobs.
const MOST_JOBS: usize = 100;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Event {
    /// Seconds since 1970.
    pub time: u64,
    pub kind: EventKind,
    pub text: String,
    /// The UUID of the GPU that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fault: Option<FaultSummary>,
    /// The job that it is about, such as `12` or `12_3`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub job: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum EventKind {
    /// A fault was confirmed.
    Fault,
    /// A fault was closed.
    Cleared,
    Drained,
    /// A drain was called for, and has to wait.
    Withheld,
    Returned,
    /// An administrator closed a fault whose remedy had not been seen.
    Forced,
    Snoozed,
    /// The node rebooted while it was drained or had an open fault.
    Rebooted,
    /// Another GPU has taken its place.
    Replaced,
    /// A reset or a reboot has begun.
    Repair,
    /// It did not cure the fault.
    RepairFailed,
    /// gpuwarden can do no more, and the node needs a person.
    Handover,
    /// A fault hit a job, or a job was kept off the node because of one.
    Job,
    /// An administrator attached a note, or removed one.
    Note,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FaultSummary {
    pub check: String,
    pub code: String,
    pub subject: String,
    pub cause: Cause,
    pub remedy: Remedy,
}

impl EventKind {
    pub fn name(self) -> &'static str {
        match self {
            EventKind::Fault => "fault",
            EventKind::Cleared => "cleared",
            EventKind::Drained => "drained",
            EventKind::Withheld => "withheld",
            EventKind::Returned => "returned",
            EventKind::Forced => "forced",
            EventKind::Snoozed => "snoozed",
            EventKind::Rebooted => "rebooted",
            EventKind::Replaced => "replaced",
            EventKind::Repair => "repair",
            EventKind::RepairFailed => "repair-failed",
            EventKind::Handover => "handover",
            EventKind::Job => "job",
            EventKind::Note => "note",
        }
    }
}

impl Event {
    pub(super) fn new(time: u64, kind: EventKind, text: impl AsRef<str>) -> Event {
        Event {
            time,
            kind,
            text: one_line(text.as_ref(), 400),
            gpu: None,
            fault: None,
            job: None,
        }
    }

    pub(super) fn about(mut self, finding: &Finding) -> Event {
        self.gpu = finding.gpu.clone();
        self.fault = Some(FaultSummary {
            check: finding.check.clone(),
            code: finding.code.clone(),
            subject: finding.subject.clone(),
            cause: finding.cause,
            remedy: finding.remedy,
        });
        self
    }

    /// A full log drops the oldest event of whichever has the most: the node itself, or one GPU.
    /// So a mount that keeps failing cannot push out a GPU's history.
    pub(super) fn add_to(self, log: &mut Vec<Event>) {
        log.push(self);
        let mut jobs = (0..log.len()).filter(|at| log[*at].kind == EventKind::Job);
        if let Some(oldest) = jobs.nth_back(MOST_JOBS) {
            log.remove(oldest);
        }
        if log.len() <= MOST_EVENTS {
            return;
        }
        let mut counts = BTreeMap::<_, (usize, usize)>::new();
        for (at, event) in log.iter().enumerate() {
            counts.entry(&event.gpu).or_insert((0, at)).0 += 1;
        }
        let fullest = counts
            .into_values()
            .max_by_key(|(count, oldest)| (*count, !oldest));
        log.remove(fullest.map_or(0, |(_, oldest)| oldest));
    }
}
