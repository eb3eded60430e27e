//! What a node publishes about itself through Slurm, and the requests that are left there for it.
//!
//! Slurm sends every node's fields to whoever runs sinfo, so a summary leaves out what is empty and
//! limits all the rest.

mod entry;
mod of_record;
mod request;
mod schedule;

use std::collections::BTreeMap;

pub use entry::{Content, Entry, Fields};
pub use request::{Action, Answer, MOST_REQUESTS, Request};
pub use schedule::{LONGEST_DELAY, Obstacle, Published, delay};
use serde::{Deserialize, Serialize};
use xxhash_rust::xxh3::xxh3_64;

use crate::finding::{Check, Finding, Verdict};
use crate::record::reason::Proof;
use crate::record::{Note, Stage};
use crate::repair_mark::fault_name;
use crate::text::one_line;

fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Summary {
    /// When it was published. Times are in seconds since 1970.
    pub at: u64,
    /// When the next is due, if nothing changes before.
    pub next: u64,
    /// The node looks for requests at every health check, and not only when it publishes.
    #[serde(skip_serializing_if = "is_default")]
    pub listens: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub stage: Stage,
    #[serde(skip_serializing_if = "is_default")]
    pub not_drained: Option<NotDrained>,
    /// The node stays drained until somebody acts.
    #[serde(skip_serializing_if = "is_default")]
    pub needs_person: bool,
    #[serde(skip_serializing_if = "is_default")]
    pub proof: Proof,
    /// Why the drain waits, or where the repair stands.
    #[serde(skip_serializing_if = "is_default")]
    pub progress: String,
    /// The worst first.
    #[serde(skip_serializing_if = "is_default")]
    pub problems: Vec<Problem>,
    /// How many more problems there are.
    #[serde(skip_serializing_if = "is_default")]
    pub more: usize,
    /// The checks that apply to the node and have never measured anything.
    #[serde(skip_serializing_if = "is_default")]
    pub unmeasured: Vec<String>,
    /// No check has measured anything.
    #[serde(skip_serializing_if = "is_default")]
    pub is_unchecked: bool,
    /// What is snoozed, and until when.
    #[serde(skip_serializing_if = "is_default")]
    pub snoozes: Vec<(String, u64)>,
    #[serde(skip_serializing_if = "is_default")]
    pub note: Option<Note>,
    /// The latest drains, oldest first.
    #[serde(skip_serializing_if = "is_default")]
    pub drains: Vec<PastDrain>,
    /// Its machine profile, or else its GPUs. Only nodes of one kind are compared.
    #[serde(skip_serializing_if = "is_default")]
    pub kind: String,
    /// Its versions and settings, by the keys of [`COMPARED`].
    #[serde(skip_serializing_if = "is_default")]
    pub has: BTreeMap<String, String>,
}

/// What nodes of one kind should have in common: a key, and its name in a sentence.
pub const COMPARED: [(&str, &str); 9] = [
    ("driver", "driver"),
    ("vbios", "VBIOS"),
    ("kernel", "kernel"),
    ("nccl", "NCCL"),
    ("fabric_manager", "fabric manager"),
    ("nic_firmware", "NIC firmware"),
    ("power_limit", "power limit"),
    ("gpuwarden", "gpuwarden"),
    ("config", "config"),
];

/// Why a node with a confirmed fault has not been drained.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NotDrained {
    DryRun,
    Withheld,
}

/// A fault, a warning or an error.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Problem {
    /// `CHECK:CODE`.
    pub fault: String,
    pub verdict: Verdict,
    /// Set where the subject makes it another problem, as a path does and a GPU's index does not.
    #[serde(default, skip_serializing_if = "is_default")]
    pub subject: String,
    pub text: String,
    #[serde(default, skip_serializing_if = "is_default")]
    pub advice: String,
    pub since: u64,
}

impl Problem {
    pub fn new(finding: &Finding, since: u64) -> Problem {
        let is_sites = [Check::Host, Check::Command].map(Check::name);
        Problem {
            fault: fault_name(&finding.check, &finding.code),
            verdict: finding.verdict,
            subject: match is_sites.contains(&&*finding.check) {
                true => one_line(&finding.subject, 60),
                false => String::new(),
            },
            text: one_line(&finding.fact(), 160),
            advice: one_line(&finding.advice, 200),
            since,
        }
    }

    pub fn is_same(&self, other: &Problem) -> bool {
        (&self.fault, &self.subject) == (&other.fault, &other.subject)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct PastDrain {
    pub at: u64,
    /// `None` while it lasts.
    #[serde(skip_serializing_if = "is_default")]
    pub until: Option<u64>,
    /// `CHECK:CODE`.
    #[serde(skip_serializing_if = "is_default")]
    pub fault: String,
    #[serde(skip_serializing_if = "is_default")]
    pub note: String,
}

impl Summary {
    /// It changes with whatever is worth publishing. Times and the figures in a text are not.
    pub fn digest(&self) -> u64 {
        let mut plain = Summary {
            at: 0,
            next: 0,
            listens: false,
            ..self.clone()
        };
        plain.progress.retain(|c| !c.is_ascii_digit());
        for problem in &mut plain.problems {
            (problem.text, problem.advice, problem.since) = Default::default();
        }
        xxh3_64(&serde_json::to_vec(&plain).expect("it is plain data"))
    }

    /// Keeps the time at which each problem was first published.
    pub fn continue_from(&mut self, earlier: &Summary) {
        for problem in &mut self.problems {
            let same = earlier.problems.iter().find(|old| old.is_same(problem));
            problem.since = same.map_or(problem.since, |old| old.since.min(problem.since));
        }
    }
}
