//! A job's stay on a node, and which of the node's faults it is told of.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::finding::{Cause, Check, Finding};
use crate::job::comment::{Entry, Kind};
use crate::job::{Job, JobRun};
use crate::record::{Fault, Origin};

/// A broken node can have a hundred faults, and the first few say all that a user needs.
const MOST_HITS: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stay {
    pub job: JobRun,
    /// Slurm's numbers for the GPUs that it holds here.
    pub gpus: BTreeSet<u32>,
    /// False for a job that the health check has found by asking Slurm.
    pub has_had_prolog: bool,
    /// When its epilog began. It is remembered until a health check has passed since.
    pub ended_at: Option<u64>,
    /// Its epilog has read the kernel log, so an event that is found later was not the job's.
    pub was_checked: bool,
    /// See [`Job::has_failed`].
    pub has_failed: bool,
    /// The prolog has requeued or refused it, so its script never ran here.
    pub is_kept_off: bool,
    /// Each fault that it has been told of, by its code and subject.
    pub hits: Vec<(String, Kind)>,
    /// The verdicts that Slurm has not taken yet.
    pub unsaved: Vec<Entry>,
}

/// The part of a node that a finding is about.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Part {
    Node,
    /// With Slurm's number for it.
    Gpu(u32),
    /// A GPU whose number is not known, with how many Slurm has here where that is.
    OneOf(Option<usize>),
}

/// A line of the kernel log that may have ended a program, whether or not it is a fault of the node.
#[derive(Clone, Debug, PartialEq)]
pub struct GpuError {
    pub finding: Finding,
    /// It is of a kind that programs cause.
    pub is_programs: bool,
}

impl Stay {
    pub const FORMAT: u32 = 1;

    pub fn new(job: JobRun, gpus: BTreeSet<u32>) -> Stay {
        Stay {
            job,
            gpus,
            has_had_prolog: false,
            ended_at: None,
            was_checked: false,
            has_failed: false,
            is_kept_off: false,
            hits: Vec::new(),
            unsaved: Vec::new(),
        }
    }

    pub fn of(job: &Job) -> Stay {
        Stay {
            has_had_prolog: true,
            ..Stay::new(job.run, job.gpu_numbers.clone())
        }
    }

    pub fn was_hit_by_hardware(&self) -> bool {
        self.hits.iter().any(|(_, kind)| *kind == Kind::Hardware)
    }

    /// Whether it holds the part. `None` if that is not known.
    fn holds(&self, part: &Part) -> Option<bool> {
        match part {
            Part::Node => Some(true),
            _ if self.gpus.is_empty() => Some(false),
            Part::Gpu(number) => Some(self.gpus.contains(number)),
            Part::OneOf(all) => (*all == Some(self.gpus.len())).then_some(true),
        }
    }

    /// What an open fault means for this job, unless the job has been told of it. `is_starting`
    /// says that the fault was there before the job.
    pub fn hit_by(&self, fault: &Fault, part: &Part, is_starting: bool) -> Option<Kind> {
        let is_later = self.ended_at.is_some_and(|end| end < fault.first_seen);
        let is_in_reach = match fault.origin {
            Origin::Passive => !(fault.finding.event && self.was_checked),
            // Only a benchmark finds these, so they are older than any job that is here.
            Origin::Active | Origin::Sweep => self.ended_at.is_none() && !self.gpus.is_empty(),
            Origin::Restore | Origin::PendingReset | Origin::Unknown => false,
        };
        let is_sure = fault.origin == Origin::Passive && !is_later && !is_starting;
        self.kind(&fault.finding, part, is_sure)
            .filter(|_| is_in_reach)
    }

    /// The same for an error in the kernel log. One that programs cause is no news after a fault,
    /// since a GPU that fails brings such errors with it.
    pub fn met(&self, error: &GpuError, part: &Part) -> Option<Kind> {
        let kind = self.kind(&error.finding, part, error.finding.cause == Cause::Hardware);
        let is_its_own =
            self.hits.is_empty() && *part != Part::Node && self.holds(part) == Some(true);
        match kind.filter(|_| self.ended_at.is_none())? {
            _ if error.is_programs => is_its_own.then_some(Kind::Program),
            kind => Some(kind),
        }
    }

    fn kind(&self, finding: &Finding, part: &Part, is_sure: bool) -> Option<Kind> {
        let is_known = self.hits.iter().any(|(own, _)| *own == key(finding));
        let kind = match (self.holds(part), finding.cause) {
            _ if is_known || self.is_kept_off => return None,
            (Some(false), _) => return None,
            (None, _) => Kind::Possible,
            _ if !is_sure => Kind::Possible,
            (_, Cause::Hardware) => Kind::Hardware,
            _ => Kind::Node,
        };
        let alike = self.hits.iter().filter(|(_, own)| *own >= kind);
        (alike.count() < MOST_HITS).then_some(kind)
    }

    pub fn note(&mut self, finding: &Finding, kind: Kind) {
        self.hits.push((key(finding), kind));
    }
}

fn key(finding: &Finding) -> String {
    format!("{}:{} {}", finding.check, finding.code, finding.subject)
}

/// The fault in a user's words. The kernel log gives only a GPU's PCI address.
pub fn describe(finding: &Finding, part: &Part) -> String {
    let Finding {
        subject, message, ..
    } = finding;
    match part {
        _ if finding.check != Check::KernelLog.name() || subject.is_empty() => finding.fact(),
        Part::Gpu(number) => format!("GPU {number} ({subject}), {message}"),
        Part::OneOf(_) => format!("GPU {subject}, {message}"),
        Part::Node => format!("{message}, at {subject}"),
    }
}
