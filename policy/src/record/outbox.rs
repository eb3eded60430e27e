//! The events that wait for the site's notifier.

use serde::{Deserialize, Serialize};

use super::events::{Event, EventKind};
use super::{Decision, Record};
use crate::finding::Finding;

/// With a notifier that stays broken, the oldest are dropped. The history keeps them.
const MOST_WAITING: usize = 100;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Outbox {
    /// Oldest first.
    pub waiting: Vec<Notification>,
    last_number: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Notification {
    pub number: u64,
    pub time: u64,
    pub event: NotificationKind,
    pub text: String,
    pub finding: Option<Finding>,
    /// The paths of this drain's bundles.
    pub bundles: Vec<String>,
    /// Why a drain is withheld.
    pub decision: Option<Decision>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum NotificationKind {
    Drain,
    Withheld,
    Repair,
    Return,
    Handover,
}

impl Record {
    /// Adds an event to the history, and to the outbox if it is of a kind that is sent.
    pub(super) fn announce(&mut self, mut event: Event, finding: Option<Finding>) {
        if let Some(finding) = &finding {
            event = event.about(finding);
        }
        let kind = match event.kind {
            EventKind::Drained => Some(NotificationKind::Drain),
            EventKind::Withheld => Some(NotificationKind::Withheld),
            EventKind::Repair => Some(NotificationKind::Repair),
            EventKind::Returned => Some(NotificationKind::Return),
            EventKind::Handover => Some(NotificationKind::Handover),
            _ => None,
        };
        if let Some(kind) = kind {
            let bundles = self.bundles().to_vec();
            let decision = self
                .waiting
                .clone()
                .filter(|_| kind == NotificationKind::Withheld);
            let Outbox {
                waiting,
                last_number,
            } = &mut self.outbox;
            *last_number += 1;
            waiting.push(Notification {
                number: *last_number,
                time: event.time,
                event: kind,
                text: event.text.clone(),
                finding,
                bundles,
                decision,
            });
            waiting.drain(..waiting.len().saturating_sub(MOST_WAITING));
        }
        event.add_to(&mut self.events);
    }

    /// The finding that a person should see first: an open one with the gravest remedy.
    pub fn main_finding(&self) -> Option<Finding> {
        let rank =
            |fault: &&super::Fault| (!fault.is_open, std::cmp::Reverse(fault.finding.remedy));
        self.evidence()
            .min_by_key(rank)
            .map(|fault| fault.finding.clone())
    }
}
