//! A node's record: its open faults, its drain and its history.
//!
//! Everything that can take a node out of service, or bring it back, is an [`Input`] to [`step`].
//! That returns actions and performs none; [`apply`] performs them.

mod action;
mod apply;
mod decision;
mod describe;
mod drain;
mod events;
mod fault;
mod follow;
mod input;
mod note;
mod outbox;
pub mod reason;
mod repair;
mod results;
mod retest;
mod sightings;
mod snooze;
mod step;
mod undrain;
pub mod version_1;

use std::collections::BTreeMap;

pub use action::{Action, RepairCall, Scope, View};
pub use apply::{Effects, apply, preview, refreshed};
pub use decision::{Decision, Work};
pub use events::{Event, EventKind};
pub use fault::{Fault, Origin};
pub use input::{Input, PassiveRun};
pub use note::{LONGEST_NOTE, Note};
pub use outbox::{Notification, NotificationKind, Outbox};
pub use repair::{Attempt, Facts, Outcome, Plan, Repairs, Turn};
pub use results::{Latest, Stall};
pub use retest::Loan;
use serde::{Deserialize, Serialize};
pub use snooze::Snooze;
pub use step::step;
pub use undrain::{AutoUndrain, Objection};

use crate::config::DrainSettings;
use crate::units::Span;

/// What a step needs to know besides its input.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub node: &'a str,
    pub boot_id: &'a str,
    /// Seconds since 1970.
    pub now: u64,
    pub settings: &'a DrainSettings,
    /// No job's settings are left on the node, and every unit that a job stopped runs again.
    pub is_restored: bool,
    /// Without it the input is only noted, as for `gpuwarden check` without `--apply`.
    pub may_act: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    /// The boot of the last input. It is empty in a new record.
    boot_id: String,
    /// The open faults. While the node is drained, closed ones stay too, as the evidence.
    pub faults: Vec<Fault>,
    pub drain: Option<Drain>,
    /// It is stored before Slurm is told, so that a kill in between loses nothing.
    request: Option<Request>,
    /// Why a fault that calls for a drain has not had it.
    pub waiting: Option<Decision>,
    /// Nothing holds that drain back but the age of its evidence.
    needs_measurement: bool,
    /// A sweep may drain the node, so Slurm is asked at every run until this time.
    ask_until: Option<u64>,
    /// The record is new, so Slurm may have a drain from before it. It is asked once, from this time on.
    ask_from: Option<u64>,
    /// When we drained the node and why, oldest first.
    pub drains: Vec<(u64, String)>,
    pub snoozes: Vec<Snooze>,
    /// It lasts until the node returns to service.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<Note>,
    /// The active checks' last results, by [`Finding::source`](crate::finding::Finding::source).
    pub active: BTreeMap<String, Latest>,
    /// The passive checks' last results. They change with every run, so they are stored in /run.
    #[serde(skip)]
    pub passive: BTreeMap<String, Latest>,
    /// The settings with which each check last passed here.
    passed: BTreeMap<String, String>,
    /// The UUID of the GPU that was last seen at each PCI address.
    gpus: BTreeMap<String, String>,
    /// The node has returned to service, and the checks have yet to restart their counts.
    pub has_returned: bool,
    /// Oldest first.
    pub events: Vec<Event>,
    pub repairs: Repairs,
    pub outbox: Outbox,
    /// The present input is an administrator's `undrain`, and nothing objects to it.
    #[serde(skip)]
    is_undrain_wanted: bool,
    /// The present input, if it is one.
    #[serde(skip)]
    loan: Option<Loan>,
}

/// A drain of ours. It lasts until the node is seen in service again.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Drain {
    pub since: u64,
    /// As we wrote it. Slurm and administrators may have appended to it.
    pub reason: String,
    /// Somebody has put a reason of their own in its place.
    pub is_taken_over: bool,
    /// A reboot was pending when we drained, and with `nextstate=RESUME` that lifts any drain.
    had_reboot_pending: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Request {
    Drain(DrainRequest),
    Undrain { by_administrator: bool },
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
struct DrainRequest {
    reason: String,
    /// The most drains that we may own afterwards. `None` for a hard fault.
    budget: Option<usize>,
    /// How the reasons of other nodes begin if they suffer from the same server.
    shared_reason: Option<String>,
    had_reboot_pending: bool,
    /// Slurm has taken it, and only the second count is missing.
    is_accepted: bool,
    is_stepping_back: bool,
    /// The one that the reason names, then those that it counts.
    faults: Vec<fault::Key>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    #[default]
    InService,
    /// It has an open fault, which is not confirmed yet or whose drain has to wait.
    Suspect,
    Drained,
    /// It is being reset or rebooted.
    Repairing,
    Retesting,
    NeedsPerson,
}

impl Stage {
    pub const ALL: [Stage; 6] = [
        Stage::InService,
        Stage::Suspect,
        Stage::Drained,
        Stage::Repairing,
        Stage::Retesting,
        Stage::NeedsPerson,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Stage::InService => "in-service",
            Stage::Suspect => "suspect",
            Stage::Drained => "drained",
            Stage::Repairing => "repairing",
            Stage::Retesting => "retesting",
            Stage::NeedsPerson => "needs-person",
        }
    }

    /// gpuwarden holds the node drained.
    pub fn is_drained(self) -> bool {
        !matches!(self, Stage::InService | Stage::Suspect)
    }
}

impl Record {
    pub const FORMAT: u32 = 2;

    pub fn stage(&self) -> Stage {
        let is_accepted = matches!(&self.request, Some(Request::Drain(it)) if it.is_accepted);
        if is_accepted || self.own_drain().is_some() {
            self.repair_stage()
        } else if self.open_faults().next().is_some() {
            Stage::Suspect
        } else {
            Stage::InService
        }
    }

    pub fn own_drain(&self) -> Option<&Drain> {
        self.drain.as_ref().filter(|drain| !drain.is_taken_over)
    }

    pub fn open_faults(&self) -> impl Iterator<Item = &Fault> {
        self.faults.iter().filter(|fault| fault.is_open)
    }

    /// The confirmed faults: the open ones, and all that were found during the present drain.
    pub fn evidence(&self) -> impl Iterator<Item = &Fault> {
        self.faults.iter().filter(|fault| fault.is_confirmed)
    }

    /// The faults that keep a job off the node, or that a job must be told of.
    pub fn confirmed_faults(&self) -> impl Iterator<Item = &Fault> {
        self.open_faults().filter(|fault| fault.is_confirmed)
    }

    /// The gravest of them that no user can have caused. One user must not get another's job requeued.
    pub fn fault_that_keeps_jobs_off(&self) -> Option<&Fault> {
        let is_nodes_own = |fault: &&Fault| {
            fault.origin != Origin::Restore && !fault.finding.may_be_a_users_doing()
        };
        self.confirmed_faults()
            .filter(is_nodes_own)
            .min_by_key(|fault| std::cmp::Reverse(fault.finding.remedy))
    }

    /// Whether a job's hook has cause to ask Slurm: it may find the node drained for a fault, or
    /// have to drain it. A fault that must first be measured again is left to the health check.
    pub fn may_keep_jobs_off(&self, settings: &DrainSettings) -> bool {
        let is_drained = self.drain.is_some() || self.request.is_some();
        self.confirmed_faults().any(|fault| {
            is_drained || (fault.has_fresh_evidence() && !fault.is_only_reported(settings))
        })
    }

    /// Every check's last result.
    pub fn results(&self) -> impl Iterator<Item = (&String, &Latest)> {
        self.active.iter().chain(&self.passive)
    }

    /// How many drains came within `window` before `end`.
    pub fn drains_in(&self, window: Span, end: u64) -> usize {
        let is_recent = |at: u64| end.saturating_sub(at) < window.0.as_secs();
        self.drains.iter().filter(|(at, _)| is_recent(*at)).count()
    }
}
