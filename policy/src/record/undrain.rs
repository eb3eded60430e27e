//! When a drained node may return, by itself or at an administrator's command.

use super::action::{Action, RepairCall, Scope};
use super::decision::Decision;
use super::events::{Event, EventKind};
use super::fault::{Fault, Origin, Sighting};
use super::{Context, Record, Request};
use crate::config::DrainSettings;
use crate::finding::{Finding, Verdict};
use crate::node_state::NodeState;
use crate::text::counted;

/// Whether a drained node returns by itself.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum AutoUndrain {
    Never { because: String },
    After { passes: u32 },
}

/// Why `gpuwarden undrain` refuses.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Objection {
    CheckFails,
    NotRestored,
    /// The check that found a fault cannot tell whether it is gone.
    CannotTell,
    /// An event has not been followed by the reset or reboot that it calls for.
    RemedyMissing,
    /// Only a test with other nodes can clear it.
    FailedSweep,
}

impl Record {
    pub fn auto_undrain(&self, settings: &DrainSettings) -> AutoUndrain {
        let never = |because: &str| AutoUndrain::Never {
            because: because.to_owned(),
        };
        let has = |is: fn(&Fault) -> bool| self.evidence().any(is);
        let Some(drain) = self
            .own_drain()
            .filter(|_| !has(|fault| fault.origin == Origin::Unknown))
        else {
            return never("this node's health check has no record of draining it");
        };
        // Counted up to the drain, so that a repeat offender does not get out by waiting.
        let drains = self.drains_in(settings.repeat_window, drain.since);
        if self.has_failed_sweep() {
            never("it failed a sweep")
        } else if has(|fault| fault.origin == Origin::Restore) {
            never("a job's settings were not taken back")
        } else if has(|fault| fault.finding.hard) {
            never("the fault is a hard one")
        } else if has(|fault| fault.finding.event) {
            never("no check can show that the fault is gone")
        } else if drains >= settings.repeat_limit.get() as usize {
            let (times, window) = (counted(drains, "time"), settings.repeat_window);
            never(&format!(
                "it was drained {times} in {window} (drain.repeat_limit)"
            ))
        } else if !settings.auto_undrain {
            never("drain.auto_undrain is off")
        } else if settings.dry_run {
            never("drain.dry_run is on")
        } else {
            let fewest = self.evidence().map(|fault| fault.passes).min().unwrap_or(0);
            AutoUndrain::After {
                passes: settings.undrain_passes.get().saturating_sub(fewest),
            }
        }
    }

    /// Whether more passes of this check would bring the node back.
    pub fn awaits_passes(&self, source: &str, settings: &DrainSettings) -> bool {
        let lacks_passes = |fault: &Fault| {
            fault.finding.source() == source && fault.passes < settings.undrain_passes.get()
        };
        matches!(self.auto_undrain(settings), AutoUndrain::After { .. })
            && self.evidence().any(lacks_passes)
    }

    /// Whether `undrain` must run this active check. With no record of the fault it runs them all.
    pub fn must_retest(&self, source: &str) -> bool {
        self.evidence().any(|fault| {
            matches!(fault.origin, Origin::Unknown | Origin::Restore)
                || fault.finding.source() == source
        })
    }

    pub fn has_failed_sweep(&self) -> bool {
        self.evidence().any(|fault| fault.origin == Origin::Sweep)
    }

    /// The open events. Where one calls for no reset or reboot, it is enough that the reason told of it.
    pub fn faults_without_remedy(&self) -> impl Iterator<Item = &Fault> {
        self.open_faults().filter(|fault| fault.lacks_remedy())
    }

    /// The first that applies. `findings` are those of the checks that were run for the return, and
    /// the record has taken in the passive ones.
    pub fn objection(
        &self,
        findings: &[Finding],
        force: bool,
        is_restored: bool,
    ) -> Option<Objection> {
        let cannot_tell = |fault: &Fault| {
            let old = &fault.finding;
            let covers = |new: &&Finding| {
                new.source() == old.source()
                    && (fault.origin == Origin::Active
                        || new.subject.is_empty()
                        || new.subject == old.subject)
            };
            let covering = || findings.iter().filter(covers);
            // A snoozed failure is a skip too, but keeps its code.
            let is_snoozed = findings.iter().any(|new| new.is_same_fault(old));
            let was_skipped = covering().next().is_some() && !covering().any(Finding::is_result);
            covering().any(|new| new.verdict == Verdict::Error) || (was_skipped && !is_snoozed)
        };
        let objections = [
            (
                findings
                    .iter()
                    .any(|new| new.verdict == Verdict::Fail && !new.event),
                Objection::CheckFails,
            ),
            (!is_restored, Objection::NotRestored),
            (
                !force && self.faults_without_remedy().next().is_some(),
                Objection::RemedyMissing,
            ),
            (self.evidence().any(cannot_tell), Objection::CannotTell),
            (self.has_failed_sweep(), Objection::FailedSweep),
        ];
        objections
            .into_iter()
            .find_map(|(applies, objection)| applies.then_some(objection))
    }

    pub(super) fn take_undrain(&mut self, findings: &[Finding], force: bool, context: &Context) {
        if self
            .objection(findings, force, context.is_restored)
            .is_some()
        {
            return;
        }
        self.is_undrain_wanted = true;
        for fault in self.faults.iter_mut().filter(|fault| fault.is_open) {
            if fault.lacks_remedy() {
                let text = format!(
                    "undrain --force, with no remedy seen: {}",
                    fault.finding.fact()
                );
                let event = Event::new(context.now, EventKind::Forced, text);
                event.about(&fault.finding).add_to(&mut self.events);
            }
            fault.close(
                "an administrator has run undrain",
                context.now,
                &mut self.events,
            );
        }
    }

    pub(super) fn may_return(&self, context: &Context) -> bool {
        let has_passed = self.auto_undrain(context.settings) == AutoUndrain::After { passes: 0 }
            && !self.is_held_by_repair();
        (has_passed || self.is_undrain_wanted)
            && context.is_restored
            && self.open_faults().next().is_none()
    }

    pub(super) fn request_return(
        &mut self,
        by_administrator: bool,
        state: &NodeState,
    ) -> Vec<Action> {
        self.request = Some(Request::Undrain { by_administrator });
        match state.is_down() || state.is_failed() {
            true => vec![Action::Repair(RepairCall::Resume)],
            false => vec![Action::Undrain],
        }
    }

    /// Our own undrain has been carried out.
    pub(super) fn note_undrain(&mut self, context: &Context) -> Vec<Action> {
        let how = match self.request.take() {
            Some(Request::Undrain {
                by_administrator: true,
            }) => "by gpuwarden undrain",
            _ if self.attempts_in_this_drain() > 0 => "after a repair and a retest",
            _ if self.is_held_by_repair() => "after a retest, as its fault had gone",
            _ => "by itself (drain.auto_undrain)",
        };
        let reason = self
            .drain
            .as_ref()
            .map(|drain| drain.reason.clone())
            .unwrap_or_default();
        // A fault that came after the request is one that nobody has been told of.
        self.faults
            .iter_mut()
            .for_each(|fault| fault.is_shown = false);
        self.note_return(how, context.now);
        let report = Action::Report(Decision::Undrain { reason });
        let ask = self.open_faults().next().map(|_| Action::Ask(Scope::Node));
        [report].into_iter().chain(ask).collect()
    }

    /// The node is in service again. That closes the faults that its reason told of.
    pub(super) fn note_return(&mut self, how: &str, now: u64) {
        let finding = self.main_finding();
        self.note = None;
        // One incident leaves several faults on a GPU, not all in the same run.
        let shown = self.open_faults().filter(|fault| fault.is_shown);
        let shown_gpus: Vec<String> = shown
            .filter_map(|fault| fault.finding.gpu.clone())
            .collect();
        for fault in self.faults.iter_mut().filter(|fault| fault.is_open) {
            let is_on_shown_gpu = fault
                .finding
                .gpu
                .as_ref()
                .is_some_and(|gpu| shown_gpus.contains(gpu));
            let was_shown = std::mem::take(&mut fault.is_shown) || is_on_shown_gpu;
            // Slurm does not say when the node returned. More log lines of a known fault that are
            // read only now probably predate the repair, but a measurement is new evidence.
            if was_shown && (fault.finding.event || fault.sighting == Sighting::NotSeen) {
                fault.close("the node was returned to service", now, &mut self.events);
            } else if fault.origin == Origin::Passive && !fault.finding.hard && !fault.finding.event
            {
                // It must last for the whole time again, counted from the return.
                let is_seen = fault.sighting != Sighting::NotSeen;
                (fault.unbroken_since, fault.has_lasted) = (is_seen.then_some(now), false);
                if is_seen {
                    fault.sighting = Sighting::Seen;
                    fault.is_confirmed &= !was_shown;
                }
            }
        }
        self.announce(
            Event::new(now, EventKind::Returned, format!("back in service, {how}")),
            finding,
        );
        self.end_repair();
        (self.drain, self.has_returned) = (None, true);
        self.drop_closed_faults();
    }
}
