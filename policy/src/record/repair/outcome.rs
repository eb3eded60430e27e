//! What the outcome of a piece of work changes in the record.

use super::{Outcome, Phase, Turn, TurnState};
use crate::finding::{Check, Finding, Remedy, Verdict};
use crate::record::events::{Event, EventKind};
use crate::record::{Context, Fault, Objection, Origin, Record};

impl Record {
    pub(in crate::record) fn take_turn(&mut self, turn: Turn, context: &Context) {
        let mut state = TurnState {
            settings: turn.settings,
            by_administrator: turn.by_administrator,
            facts: None,
            is_ready_to_reboot: false,
            proof: None,
            last_call: None,
        };
        let now = context.now;
        match (turn.outcome, self.phase().cloned()) {
            (Some(Outcome::Examined(facts)), _) => state.facts = Some(facts),
            (Some(Outcome::ReadyToReboot(facts)), _) => {
                (state.facts, state.is_ready_to_reboot) = (Some(facts), true);
            }
            (Some(Outcome::Bundled(Ok(path))), Some(_)) => {
                self.progress().bundles.push(path);
                self.progress().bundle_tries = 0;
            }
            (Some(Outcome::Reset(Ok(()))), Some(Phase::Resetting { gpus })) => {
                self.note_reset(&gpus, now)
            }
            (Some(Outcome::Reset(Err(why))), Some(Phase::Resetting { .. })) => {
                self.note_failed_step(format!("the reset failed: {why}"), now);
            }
            (_, Some(Phase::Resetting { .. })) => {
                self.note_failed_step("the reset was interrupted".to_owned(), now);
            }
            (Some(Outcome::Retested { passive, active }), Some(Phase::Retesting { .. })) => {
                state.proof = self.judge_retest(passive, active, context);
            }
            (Some(Outcome::PairTested { has_failed, why }), Some(Phase::Retesting { .. })) => {
                self.progress().phase = Phase::Retesting {
                    is_in_pair_test: false,
                };
                match has_failed {
                    true => self.note_failed_step(format!("the pair test failed: {why}"), now),
                    false => {
                        state.proof = Some(Err(format!("the pair test did not clear it: {why}")))
                    }
                }
            }
            _ => {}
        }
        self.repairs.turn = Some(state);
    }

    fn note_reset(&mut self, gpus: &[String], now: u64) {
        for fault in &mut self.faults {
            let Finding {
                event, remedy, gpu, ..
            } = &fault.finding;
            let was_reset = gpus.is_empty() || gpu.as_ref().is_some_and(|gpu| gpus.contains(gpu));
            if *event && *remedy == Remedy::ResetGpu && was_reset {
                fault.close("the GPU has been reset", now, &mut self.events);
            }
        }
        self.begin_retest(now);
    }

    /// What was seen before the step says nothing of the node now, and counters start again.
    pub(super) fn begin_retest(&mut self, now: u64) {
        for fault in &mut self.faults {
            (fault.unbroken_since, fault.has_lasted) = (None, false);
        }
        self.has_returned = true;
        self.progress().enter(
            Phase::Retesting {
                is_in_pair_test: false,
            },
            now,
        );
    }

    /// The nodes in repair are counted again, since a retest after a lost record took no place.
    fn note_failed_step(&mut self, why: String, now: u64) {
        let event = Event::new(now, EventKind::RepairFailed, &why);
        self.announce(event, self.main_finding());
        self.progress().last_failure = Some(why);
        self.progress()
            .enter(Phase::Starting { is_counted: false }, now);
    }

    /// The open faults that a retest on the node itself must close.
    pub fn faults_to_disprove(&self) -> impl Iterator<Item = &Fault> {
        self.open_faults()
            .filter(|fault| fault.origin != Origin::Sweep && !fault.is_dry_run)
    }

    /// `None` if a fault has been confirmed again, so that the ladder goes on.
    fn judge_retest(
        &mut self,
        passive: Vec<Finding>,
        active: Option<Vec<Finding>>,
        context: &Context,
    ) -> Option<Result<(), String>> {
        if self
            .faults
            .iter()
            .any(|fault| fault.origin == Origin::PendingReset)
        {
            self.open_pending_resets(context);
        }
        let again = self.faults_to_disprove().find(|fault| fault.still_stands());
        if let Some(fact) = again.map(|fault| fault.finding.fact()) {
            self.note_failed_step(format!("the retest failed: {fact}"), context.now);
            return None;
        }
        let is_snoozed = |finding: &Finding| {
            let mut snoozes = self.snoozes.iter();
            snoozes.any(|snooze| context.now < snooze.until && snooze.what.matches(finding))
        };
        let unmeasured = active
            .iter()
            .flatten()
            .find(|it| !it.is_result() && !is_snoozed(it));
        let is_in_the_way = |it: &&Finding| {
            it.verdict == Verdict::Fail
                || (it.verdict == Verdict::Error && it.check == Check::Gpu.name())
        };
        let all = [&passive[..], active.as_deref().unwrap_or_default()].concat();
        let objection = self.objection(&all, true, context.is_restored);
        Some(
            if let Some(finding) = all.iter().find(is_in_the_way).or(unmeasured) {
                Err(format!(
                    "the {} check has not passed: {}",
                    finding.check,
                    finding.fact()
                ))
            } else if objection == Some(Objection::NotRestored) {
                Err("a unit or a setting has not been restored".to_owned())
            } else if objection == Some(Objection::CannotTell)
                || self.faults_to_disprove().next().is_some()
            {
                Err("the check that found the fault cannot tell whether it is gone".to_owned())
            } else if active.is_none() {
                Err("the active checks have not run".to_owned())
            } else {
                Ok(())
            },
        )
    }
}
