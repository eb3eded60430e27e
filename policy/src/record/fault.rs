//! One fault, from the finding that opens it to whatever closes it.

use serde::{Deserialize, Serialize};

use super::events::{Event, EventKind};
use crate::config::DrainSettings;
use crate::finding::{Finding, Remedy, Verdict};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fault {
    /// The last finding that showed it.
    pub finding: Finding,
    pub origin: Origin,
    pub first_seen: u64,
    pub is_open: bool,
    /// Until a second measurement agrees, a soft failure may be noise.
    pub is_confirmed: bool,
    /// It was open when we last wrote our reason, so whoever returns the node has been told of it.
    pub is_shown: bool,
    /// Its check has a dry run of its own.
    pub is_dry_run: bool,
    /// A snooze or `drain.warn_only` has closed it, so it may well still be there.
    #[serde(default)]
    pub(super) is_set_aside: bool,
    /// How many measurements in a row have found it gone.
    pub passes: u32,
    /// Since when every run in this boot has seen it.
    pub(super) unbroken_since: Option<u64>,
    /// Those runs were enough to confirm it.
    pub(super) has_lasted: bool,
    #[serde(skip)]
    pub(super) sighting: Sighting,
}

/// What tells a fault from the others, and from a later one like it.
pub(super) type Key = (String, String, String, u64);

/// What found a fault, and so what can show that it is gone.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    Passive,
    Active,
    /// A job's settings could not be taken back.
    Restore,
    Sweep,
    /// A warning that a reset is due, which `repair.reset_pending` has made a fault.
    PendingReset,
    /// Slurm has a drain of ours, and the record of it is lost.
    Unknown,
}

/// What the present input says of a fault. It is never stored, so it cannot go stale.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) enum Sighting {
    #[default]
    NotSeen,
    Seen,
    Confirmed,
}

/// What one run of a check says of a fault that it did not find.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Absence {
    Passed,
    /// The check looked and found something else, or no longer looks there.
    NotFound,
    CannotTell,
}

impl Fault {
    pub fn new(finding: Finding, origin: Origin, now: u64) -> Fault {
        Fault {
            finding,
            origin,
            first_seen: now,
            is_open: true,
            is_confirmed: false,
            is_shown: false,
            is_dry_run: false,
            is_set_aside: false,
            passes: 0,
            unbroken_since: None,
            has_lasted: false,
            sighting: Sighting::NotSeen,
        }
    }

    pub(super) fn key(&self) -> Key {
        let Finding {
            check,
            code,
            subject,
            ..
        } = &self.finding;
        (
            check.clone(),
            code.clone(),
            subject.clone(),
            self.first_seen,
        )
    }

    /// A soft fault drains only together with the measurement that confirms it. An event cannot be
    /// measured again, and a hard fault need not be until the node has rebooted.
    pub(super) fn has_fresh_evidence(&self) -> bool {
        self.sighting == Sighting::Confirmed
            || self.finding.event
            || (self.finding.hard && self.unbroken_since.is_some())
    }

    /// False for a fault that its check has not confirmed since the last reset or reboot.
    pub(super) fn still_stands(&self) -> bool {
        self.finding.event
            || !matches!(self.origin, Origin::Passive | Origin::Active)
            || (self.has_lasted && self.unbroken_since.is_some())
    }

    pub(super) fn lacks_remedy(&self) -> bool {
        self.finding.event && (self.finding.remedy != Remedy::None || !self.is_shown)
    }

    /// The dry run is for checks. After a failed restore it is we who changed the node.
    pub fn is_only_reported(&self, settings: &DrainSettings) -> bool {
        self.origin != Origin::Restore && (settings.dry_run || self.is_dry_run)
    }

    /// Takes in a finding that shows it. All but the passive checks have measured twice by then.
    pub(super) fn see(
        &mut self,
        finding: &Finding,
        is_confirmed: bool,
        (settings, now): (&DrainSettings, u64),
        log: &mut Vec<Event>,
    ) {
        let was_known = self.is_confirmed && self.is_open;
        if finding.hard || !self.finding.hard {
            // The reason gave no hint of a hard fault, nor of an event that came after the remedy.
            self.is_shown &= finding.hard == self.finding.hard && (self.is_open || !finding.event);
            self.finding = finding.clone();
        }
        let wait = settings.confirmation_time(finding.cause).0.as_secs();
        let since = self.unbroken_since.filter(|since| *since <= now);
        let has_lasted = since.is_some_and(|since| now - since >= wait);
        self.unbroken_since = since.or(Some(now));
        (self.is_open, self.is_set_aside, self.passes) = (true, false, 0);
        self.has_lasted = is_confirmed || finding.hard || finding.event || has_lasted;
        if !self.has_lasted {
            self.sighting = Sighting::Seen;
            return;
        }
        (self.sighting, self.is_confirmed) = (Sighting::Confirmed, true);
        if !was_known {
            let event = Event::new(now, EventKind::Fault, finding.fact());
            event.about(finding).add_to(log);
        }
    }

    /// `findings` are those of one run of its check.
    pub(super) fn absence_in(&self, findings: &[Finding]) -> Absence {
        let subject = &self.finding.subject;
        // An active check has one finding, whose subject narrows to the GPU that it blames.
        let is_about = |new: &Finding| self.origin == Origin::Active || new.subject == *subject;
        let covering = || {
            findings
                .iter()
                .filter(|new| is_about(new) || new.subject.is_empty())
        };
        let is_bad = |new: &Finding| matches!(new.verdict, Verdict::Warn | Verdict::Fail);
        if covering().any(|new| new.verdict == Verdict::Error || new.stops_jobs) {
            Absence::CannotTell
        } else if covering().any(|new| is_about(new) && is_bad(new)) {
            Absence::NotFound
        } else if covering().any(|new| new.verdict == Verdict::Pass) {
            Absence::Passed
        } else if covering().any(|new| !new.is_result()) || Verdict::of(findings) > Verdict::Warn {
            Absence::CannotTell
        } else {
            Absence::NotFound
        }
    }

    pub(super) fn miss(&mut self, absence: Absence, now: u64, log: &mut Vec<Event>) {
        match absence {
            Absence::Passed => {
                // The bound keeps a node that stays drained from writing its record for good.
                self.passes = (self.passes + 1).min(1000);
                self.close("its check passes", now, log);
            }
            Absence::NotFound => {
                self.passes = 0;
                self.close("its check no longer finds it", now, log);
            }
            Absence::CannotTell if !self.is_confirmed => self.is_open = false,
            Absence::CannotTell if !self.finding.hard => self.unbroken_since = None,
            Absence::CannotTell => {}
        }
    }

    pub(super) fn close(&mut self, why: &str, now: u64, log: &mut Vec<Event>) {
        if self.is_open && self.is_confirmed {
            let text = format!("{why}: {}", self.finding.fact());
            let event = Event::new(now, EventKind::Cleared, text);
            event.about(&self.finding).add_to(log);
        }
        (self.is_open, self.unbroken_since) = (false, None);
    }

    /// In how many seconds another run should look at a failure that is only suspected. The second
    /// look comes after `confirm_after` in any case, and a longer wait is left to later health checks.
    pub(super) fn next_look_in(&self, settings: &DrainSettings, now: u64) -> Option<u64> {
        let age = now.saturating_sub(self.unbroken_since.filter(|_| !self.has_lasted)?);
        let usual = settings.confirm_after.0.as_secs();
        let wait = settings.confirmation_time(self.finding.cause).0.as_secs();
        let left = if age < usual { wait.min(usual) } else { wait }.saturating_sub(age);
        (left <= usual).then_some(left)
    }
}
