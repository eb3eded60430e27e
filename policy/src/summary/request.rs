//! What an administrator can ask of a node from elsewhere, and its answer.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::is_default;
use crate::config::Selector;
use crate::finding::{Check, Verdict};
use crate::record::{Note, Record, Snooze};
use crate::text::one_line;

/// How many requests may wait for one node.
pub const MOST_REQUESTS: usize = 8;

/// Seconds. By then whoever asked for a repair or a return no longer expects it.
const EXPIRES_AFTER: u64 = 24 * 3600;

/// The whole list. A request never names a program or a path.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum Action {
    Check {
        #[serde(default, skip_serializing_if = "is_default")]
        checks: Vec<Check>,
        passive: bool,
        apply: bool,
    },
    /// One that ends at 0 cancels an earlier one.
    Snooze {
        what: Selector,
        until: u64,
        note: String,
    },
    Undrain {
        force: bool,
    },
    Repair {
        apply: bool,
    },
    Bundle {
        bug_report: bool,
    },
    Note {
        text: String,
    },
    /// From a newer gpuwarden.
    #[serde(other)]
    Unknown,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub id: u32,
    pub at: u64,
    pub by: String,
    #[serde(flatten)]
    pub action: Action,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Answer {
    pub id: u32,
    /// The request in a word or two, such as `undrain --force`.
    pub to: String,
    /// It was a snooze or a note, whose effect shows in the summary.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_quick: bool,
    pub at: u64,
    /// `None` while the node is at work on it.
    pub verdict: Option<Verdict>,
    pub text: String,
}

impl Action {
    /// Whether it makes an earlier request pointless.
    pub fn replaces(&self, earlier: &Action) -> bool {
        match (self, earlier) {
            (Action::Note { .. }, Action::Note { .. }) => true,
            (Action::Snooze { what, .. }, Action::Snooze { what: other, .. }) => what == other,
            _ => self == earlier,
        }
    }
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Action::Check { apply: true, .. } => "check --apply",
            Action::Check { .. } => "check",
            Action::Snooze { what, until: 0, .. } => return write!(f, "snooze {what} --cancel"),
            Action::Snooze { what, .. } => return write!(f, "snooze {what}"),
            Action::Undrain { force: true } => "undrain --force",
            Action::Undrain { .. } => "undrain",
            Action::Repair { apply: true } => "repair --apply",
            Action::Repair { .. } => "repair",
            Action::Bundle { .. } => "bundle",
            Action::Note { .. } => "note",
            Action::Unknown => "an unknown request",
        })
    }
}

impl Request {
    /// It only changes the record, so it can be done while a benchmark or a repair is at work.
    pub fn is_quick(&self) -> bool {
        matches!(self.action, Action::Snooze { .. } | Action::Note { .. })
    }

    pub fn snooze(&self) -> Option<Snooze> {
        let Action::Snooze { what, until, note } = &self.action else {
            return None;
        };
        Some(Snooze {
            what: what.clone(),
            until: *until,
            note: one_line(note, 200),
        })
    }

    pub fn note(&self) -> Option<Note> {
        let Action::Note { text } = &self.action else {
            return None;
        };
        Some(Note::new(text, &self.by, self.at))
    }

    /// Why the node must not carry it out, now that it has waited.
    pub fn objection(&self, record: &Record, now: u64) -> Option<&'static str> {
        let has_new_fault = || record.evidence().any(|fault| fault.first_seen > self.at);
        match self.action {
            Action::Unknown => Some("this node's gpuwarden is too old to know it"),
            _ if self.is_quick() => None,
            _ if now.saturating_sub(self.at) > EXPIRES_AFTER => Some("it waited for over a day"),
            Action::Undrain { .. } if has_new_fault() => {
                Some("a fault was found after the request was made")
            }
            _ => None,
        }
    }

    pub fn answer(&self, verdict: Option<Verdict>, text: &str, now: u64) -> Answer {
        Answer {
            id: self.id,
            to: self.action.to_string(),
            is_quick: self.is_quick(),
            at: now,
            verdict,
            text: one_line(text, 400),
        }
    }
}
