//! What can happen to a node, and what each thing changes in its record.

use std::collections::BTreeMap;

use super::events::{Event, EventKind};
use super::fault::{Fault, Origin, Sighting};
use super::note::Note;
use super::repair::Turn;
use super::retest::Loan;
use super::snooze::Snooze;
use super::{Context, Record};
use crate::config::DrainSettings;
use crate::finding::{Finding, Remedy, Verdict};
use crate::text::timestamp;

/// A kernel log can name any number of devices. Hard faults are kept first.
const MOST_FAULTS: usize = 100;

/// Seconds. When a whole cluster boots, slurmctld has enough to do.
const FIRST_ASK_AFTER: u64 = 600;

#[derive(Clone, Debug)]
pub enum Input {
    Passive(PassiveRun),
    /// An active check's result. The check has measured a failure twice by itself.
    Active {
        finding: Finding,
        /// A digest of the check's settings.
        settings: String,
        is_dry_run: bool,
    },
    /// A job's settings were not taken back.
    RestoreFailed(Finding),
    /// A later attempt has failed too. This opens no fault that an administrator has closed.
    RestoreFailedAgain(Finding),
    /// Failures that count as confirmed: a sweep's or a pre-flight's, those that a job's hook finds in
    /// the kernel log, or those of which `check` shows the outcome.
    Confirmed(Origin, Vec<Finding>),
    /// The node has passed a pre-flight's test with other nodes.
    PassedWithOthers,
    /// For the history: what a fault meant for a job.
    Job {
        name: String,
        text: String,
        finding: Finding,
    },
    /// A sweep on another machine may drain the node before this time.
    SweepMayDrain {
        until: u64,
    },
    /// Slurm was seen to have a drain of ours that the record lacks.
    Drained,
    /// On the machine that runs a retest.
    Loan(Loan),
    /// On the node: a retest has lifted this drain of ours, inside its reservation.
    Retest {
        reason: String,
        since: u64,
    },
    /// One that ends by now cancels an earlier one.
    Snooze(Snooze),
    Note(Note),
    /// `gpuwarden undrain`, with the findings of the checks that it ran.
    Undrain {
        findings: Vec<Finding>,
        force: bool,
    },
    Repair(Turn),
    /// The notifier has taken the event with this number.
    Notified(u64),
    /// Nothing has happened here, but others may have drained or returned the node.
    Refresh,
    /// Slurm's view, in answer to [`Action::Ask`](super::Action::Ask).
    Answer,
    /// The last step's actions have been carried out.
    Done,
    /// One of them has failed, for this reason.
    Failed(String),
}

/// One run of all the passive checks.
#[derive(Clone, Debug, Default)]
pub struct PassiveRun {
    pub findings: Vec<Finding>,
    /// Those of `findings` that rest on an earlier reading. They can raise a suspicion, but they
    /// neither confirm nor close a fault of their subject.
    pub cached: Vec<Finding>,
    /// The UUIDs of the GPUs that answered, by PCI address.
    pub gpus: BTreeMap<String, String>,
    /// The UUIDs of the GPUs that needed a reset at the last run, and have had it.
    pub reset_gpus: Vec<String>,
    /// The sources of the active checks that the config has.
    pub active_checks: Vec<String>,
    /// Without one, no event waits to be sent.
    pub has_notifier: bool,
}

impl Record {
    /// The finding as the site's config and the node's snoozes class it, with its GPU's UUID.
    pub fn classify(&self, finding: Finding, settings: &DrainSettings, now: u64) -> Finding {
        let mut finding = settings.reclassify(finding);
        if finding.gpu.is_none() && finding.verdict > Verdict::Pass {
            finding.gpu = self.gpu_in(&finding.subject);
        }
        let mut snoozes = self.snoozes.iter();
        match snoozes.find(|snooze| snooze.covers(&finding, now)) {
            Some(snooze) => snooze.silence(finding),
            None => finding,
        }
    }

    /// A subject gives a GPU by its PCI address, whichever check it comes from.
    pub(super) fn gpu_in(&self, subject: &str) -> Option<String> {
        let mut named = self
            .gpus
            .iter()
            .filter(|(address, _)| subject.contains(*address));
        named.next().map(|(_, uuid)| uuid.clone())
    }

    /// A check that has passed here with these settings, and now cannot run, has failed: users'
    /// jobs cannot run either. The passive checks' settings are the empty string.
    pub fn fail_if_it_worked_before(&self, mut finding: Finding, settings: &str) -> Finding {
        let has_passed = || {
            self.passed
                .get(&finding.source())
                .is_some_and(|own| own == settings)
        };
        if finding.verdict == Verdict::Error && finding.stops_jobs && has_passed() {
            finding.message += "; it worked here before";
            (finding.verdict, finding.hard) = (Verdict::Fail, false);
        }
        finding
    }

    /// In how many seconds the passive checks should run again, to confirm a failure.
    pub fn next_look_in(&self, settings: &DrainSettings, now: u64) -> Option<u64> {
        let waits = self
            .open_faults()
            .map(|fault| fault.next_look_in(settings, now));
        waits.flatten().max()
    }

    pub(super) fn take_in(&mut self, input: Input, context: &Context) {
        let now = context.now;
        (self.is_undrain_wanted, self.loan) = (false, None);
        self.end_turn();
        // A pending remap that could not drain the node while it was idle must not do so later.
        if self.drain.is_none() && self.request.is_none() {
            self.faults
                .retain(|fault| fault.origin != Origin::PendingReset);
        }
        self.faults
            .iter_mut()
            .for_each(|fault| fault.sighting = Sighting::NotSeen);
        self.note_boot(context);
        match input {
            Input::Passive(run) => self.take_passive(run, context),
            Input::Active {
                finding,
                settings,
                is_dry_run,
            } => self.take_active(finding, &settings, is_dry_run, context),
            Input::RestoreFailed(finding) => _ = self.see(&finding, Origin::Restore, true, context),
            Input::RestoreFailedAgain(finding) => {
                if self
                    .open_faults()
                    .any(|fault| fault.origin == Origin::Restore)
                {
                    self.see(&finding, Origin::Restore, true, context);
                }
            }
            Input::Confirmed(origin, findings) => {
                for finding in findings {
                    let finding = self.classify(finding, context.settings, now);
                    if finding.verdict == Verdict::Fail {
                        self.see(&finding, origin, true, context);
                    }
                }
            }
            Input::PassedWithOthers => {
                // A node that is drained for such a fault returns only by a retest.
                let is_in_service = self.drain.is_none() && self.request.is_none();
                let is_its = |fault: &&mut Fault| is_in_service && fault.origin == Origin::Sweep;
                for fault in self.faults.iter_mut().filter(is_its) {
                    fault.close("it has passed a pre-flight", now, &mut self.events);
                }
            }
            Input::Job {
                name,
                text,
                finding,
            } => {
                let mut event = Event::new(now, EventKind::Job, format!("job {name} {text}"));
                event.job = Some(name);
                event.about(&finding).add_to(&mut self.events);
            }
            Input::SweepMayDrain { until } => self.ask_until = self.ask_until.max(Some(until)),
            Input::Drained => self.ask_from = Some(now),
            Input::Loan(loan) => self.loan = Some(loan),
            Input::Retest { reason, since } => self.adopt(&reason, since.min(now), None),
            Input::Snooze(snooze) => self.take_snooze(snooze, now),
            Input::Note(note) => self.take_note(note),
            Input::Undrain { findings, force } => self.take_undrain(&findings, force, context),
            Input::Repair(turn) => self.take_turn(turn, context),
            Input::Notified(number) => self.outbox.waiting.retain(|it| it.number != number),
            Input::Refresh | Input::Answer | Input::Done | Input::Failed(_) => {}
        }
        self.close_what_is_set_aside(context);
        self.faults.sort_by_key(|fault| !fault.finding.hard);
        self.drop_closed_faults();
        self.faults.truncate(MOST_FAULTS);
    }

    pub(super) fn drop_closed_faults(&mut self) {
        let is_drained = self.drain.is_some() || self.request.is_some();
        self.faults
            .retain(|fault| fault.is_open || (is_drained && fault.is_confirmed));
    }

    fn note_boot(&mut self, context: &Context) {
        let earlier = std::mem::replace(&mut self.boot_id, context.boot_id.to_owned());
        if earlier.is_empty() {
            // A diskless node forgets its record at every boot, but Slurm keeps its drain.
            self.ask_from = Some(context.now + FIRST_ASK_AFTER);
        } else if earlier != context.boot_id {
            self.note_reboot(context.now);
        }
    }

    fn note_reboot(&mut self, now: u64) {
        if self.drain.is_some() || self.evidence().next().is_some() {
            Event::new(now, EventKind::Rebooted, "the node has rebooted").add_to(&mut self.events);
        }
        let was_pending = |drain: &mut super::Drain| std::mem::take(&mut drain.had_reboot_pending);
        let may_be_lifted_unseen = self.drain.as_mut().is_some_and(was_pending);
        for fault in &mut self.faults {
            fault.unbroken_since = None;
            fault.is_shown &=
                !may_be_lifted_unseen || matches!(fault.origin, Origin::Sweep | Origin::Unknown);
            let is_cured = fault.finding.event && fault.finding.remedy != Remedy::Replace;
            if is_cured || fault.origin == Origin::Restore {
                fault.close("the node has rebooted", now, &mut self.events);
            }
        }
    }

    fn take_snooze(&mut self, snooze: Snooze, now: u64) {
        let text = match now < snooze.until {
            true => format!(
                "{} until {} {}",
                snooze.what,
                timestamp(snooze.until),
                snooze.note
            ),
            false => format!("{} is no longer snoozed", snooze.what),
        };
        Event::new(now, EventKind::Snoozed, text).add_to(&mut self.events);
        self.snoozes.retain(|own| own.what != snooze.what);
        self.snoozes.push(snooze);
        self.snoozes.retain(|snooze| now < snooze.until);
    }

    /// A snooze or `drain.warn_only` is the site's word that such a finding is no reason to drain.
    fn close_what_is_set_aside(&mut self, context: &Context) {
        for at in 0..self.faults.len() {
            let finding = self.faults[at].finding.clone();
            if self
                .classify(finding, context.settings, context.now)
                .verdict
                != Verdict::Fail
            {
                let was_open = self.faults[at].is_open;
                self.faults[at].is_set_aside |= was_open;
                self.faults[at].close(
                    "an administrator has set it aside",
                    context.now,
                    &mut self.events,
                );
            }
        }
    }
}
