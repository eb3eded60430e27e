//! From one phase of a repair to the next.

use super::ladder::{Plan, name_of};
use super::{Attempt, BUNDLE_TRIES, Facts, Phase, TurnState, limits};
use crate::config::RepairStep;
use crate::finding::Finding;
use crate::node_state::{Cluster, NodeState};
use crate::record::events::{Event, EventKind};
use crate::record::{AutoUndrain, Context, Origin, Record, Work};

const MOST_ATTEMPTS: usize = 100;

/// What a turn comes to.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Next {
    Nothing,
    /// The phase has changed, so decide again.
    Again,
    AskForCluster,
    /// Count the nodes in repair once the others can see this one.
    Recount,
    /// Too many nodes began at once.
    StepBack,
    Work(Work),
    Reboot,
    Return,
}

/// What a turn knows.
pub(super) struct Situation<'a> {
    pub turn: &'a TurnState,
    pub state: &'a NodeState,
    /// `None` if Slurm was asked only about this node.
    pub cluster: Option<&'a Cluster>,
    pub context: &'a Context<'a>,
}

impl Record {
    pub(super) fn advance(&mut self, at: &Situation) -> Next {
        match self.progress().phase.clone() {
            Phase::Waiting | Phase::Starting { .. } => self.take_next_step(at),
            // The turn that began the reset has ended with that.
            Phase::Resetting { .. } => Next::Nothing,
            Phase::Rebooting {
                boot_id, asked_at, ..
            } => self.follow_reboot(&boot_id, asked_at, at),
            Phase::Retesting { .. } => self.retest(at),
            Phase::NeedsPerson {
                because, is_told, ..
            } => self.tell_person(&because, is_told, at),
        }
    }

    /// Waits with no limit. The patience starts again afterwards.
    fn wait_without_limit(&mut self, why: String, now: u64) -> Next {
        (self.progress().obstacle, self.progress().since) = (Some(why), now);
        Next::Nothing
    }

    pub(super) fn wait_a_while(&mut self, why: String, at: &Situation) -> Next {
        let (patience, now) = (at.turn.settings.patience, at.context.now);
        if now.saturating_sub(self.progress().since) >= patience.0.as_secs() {
            return self.hand_over(
                format!("it has waited {patience} (repair.patience): {why}"),
                false,
                now,
            );
        }
        self.progress().obstacle = Some(why);
        Next::Nothing
    }

    pub(super) fn hand_over(
        &mut self,
        because: String,
        may_return_by_itself: bool,
        now: u64,
    ) -> Next {
        let phase = Phase::NeedsPerson {
            because,
            is_told: false,
            may_return_by_itself,
        };
        self.progress().enter(phase, now);
        self.progress().bundle_tries = BUNDLE_TRIES;
        Next::Again
    }

    /// `None` if Slurm's state for the node lets a repair go on.
    pub(super) fn held_up_by_slurm(&mut self, at: &Situation) -> Option<Next> {
        let (state, now) = (at.state, at.context.now);
        let hands_off = self.hands_off(state);
        Some(if state.has_running_job() {
            self.wait_without_limit("a job is still running".to_owned(), now)
        } else if state.is_in_maintenance() {
            self.wait_without_limit("the node is in maintenance".to_owned(), now)
        } else if state.is_busy() {
            self.wait_a_while("a job is still completing".to_owned(), at)
        } else if state.is_invalid() {
            let because = "Slurm refuses the node's registration, as it does when a GPU is missing";
            self.hand_over(because.to_owned(), false, now)
        } else {
            self.wait_a_while(hands_off?, at)
        })
    }

    fn take_next_step(&mut self, at: &Situation) -> Next {
        let (settings, now) = (&at.turn.settings, at.context.now);
        let is_new = self.progress().phase == Phase::Waiting;
        // Without the facts the plan assumes that every allowed step is possible.
        let plan = self.plan(settings, &at.turn.facts.clone().unwrap_or_default(), now);
        let offence = self
            .repeat_offence(at.context.settings)
            .filter(|_| !at.turn.by_administrator);
        let may_pass = !self.is_held_by_repair()
            && matches!(
                self.auto_undrain(at.context.settings),
                AutoUndrain::After { .. }
            );
        match (&plan, offence) {
            (Plan::Person(why), _) => return self.hand_over(why.clone(), false, now),
            (_, Some(why)) => return self.hand_over(why, false, now),
            (Plan::NoRemedy(why), _) => {
                let waited = now.saturating_sub(self.progress().since);
                if !(is_new && may_pass && waited < settings.patience.0.as_secs()) {
                    return self.hand_over(why.clone(), is_new, now);
                }
                self.progress().obstacle = Some("the fault may end by itself".to_owned());
                return Next::Nothing;
            }
            _ => {}
        }
        if let Some(next) = self.held_up_by_slurm(at) {
            return self.give_up_place(next, now);
        }
        let Some(facts) = &at.turn.facts else {
            return Next::Work(Work::Examine);
        };
        if let Some(why) = &facts.obstacle {
            let next = self.wait_a_while(why.clone(), at);
            return self.give_up_place(next, now);
        } else if let Some(next) = self.take_place(facts, at) {
            return next;
        }
        match plan {
            Plan::Reset(..) | Plan::Reboot(_) if self.progress().bundle_tries > 0 => {
                Next::Work(Work::Bundle {
                    with_bug_report: true,
                })
            }
            Plan::Reset(ref finding, ref gpus) => {
                self.begin_attempt(RepairStep::Reset, &plan, finding, at);
                self.progress()
                    .enter(Phase::Resetting { gpus: gpus.clone() }, now);
                Next::Work(Work::Reset { gpus: gpus.clone() })
            }
            Plan::Reboot(ref finding) => {
                self.begin_attempt(RepairStep::Reboot, &plan, finding, at);
                let (boot_id, is_held) =
                    (at.context.boot_id.to_owned(), facts.reboot_may_lose_drain);
                self.progress().enter(
                    Phase::Rebooting {
                        boot_id,
                        is_held,
                        asked_at: None,
                    },
                    now,
                );
                self.progress().has_rebooted = true;
                Next::Again
            }
            _ => {
                self.begin_retest(now);
                Next::Again
            }
        }
    }

    /// A node that cannot go on must not keep others from their repair.
    fn give_up_place(&mut self, next: Next, now: u64) -> Next {
        let progress = self.progress();
        if matches!(progress.phase, Phase::Starting { .. }) {
            (progress.phase, progress.since) = (Phase::Waiting, now);
        }
        next
    }

    /// `None` once the node has a place among `repair.max_nodes`. As with the drain budget, it
    /// counts, marks itself and counts again.
    fn take_place(&mut self, facts: &Facts, at: &Situation) -> Option<Next> {
        let (settings, Context { node, now, .. }) = (&at.turn.settings, *at.context);
        let is_new = match self.progress().phase {
            Phase::Starting { is_counted: true } => return None,
            Phase::Starting { .. } => false,
            _ => true,
        };
        let Some(cluster) = at.cluster else {
            return Some(Next::AskForCluster);
        };
        let own = self.mark(settings, at.context)?;
        // A pending remap is no sign of a common cause: after a config change, many are due at once.
        let is_fault = self
            .evidence()
            .any(|fault| fault.origin != Origin::PendingReset);
        if is_fault && !at.turn.by_administrator {
            let could_be_common = cluster.len() >= settings.common_cause_from(cluster.len());
            if let Some(why) = limits::common_cause(cluster, node, &own, settings) {
                return Some(self.hand_over(why, true, now));
            } else if is_new
                && could_be_common
                && now.abs_diff(self.progress().began_at) < facts.check_interval
            {
                let why = "other nodes may yet show the same fault";
                return Some(self.wait_without_limit(why.to_owned(), now));
            }
        }
        let is_marked = at
            .state
            .mark()
            .is_some_and(|mark| mark.stage.is_in_repair());
        match (limits::no_place(cluster, node, settings), is_new) {
            (Some(why), true) => Some(self.wait_a_while(why, at)),
            (Some(why), false) => {
                (self.progress().phase, self.progress().obstacle) = (Phase::Waiting, Some(why));
                Some(Next::StepBack)
            }
            (None, _) => {
                let is_counted = !is_new && is_marked;
                (self.progress().phase, self.progress().obstacle) =
                    (Phase::Starting { is_counted }, None);
                (!is_counted).then_some(Next::Recount)
            }
        }
    }

    fn begin_attempt(&mut self, step: RepairStep, plan: &Plan, finding: &Finding, at: &Situation) {
        let (settings, now) = (&at.turn.settings, at.context.now);
        // A clock that was set back must not take an attempt out of its drain.
        let time = self
            .drain
            .as_ref()
            .map_or(now, |drain| now.max(drain.since));
        let attempts = &mut self.repairs.attempts;
        attempts.push(Attempt {
            time,
            step,
            fault: name_of(finding),
            gpu: finding.gpu.clone(),
        });
        attempts.drain(
            ..attempts
                .len()
                .saturating_sub(MOST_ATTEMPTS.max(settings.max_attempts.get() as usize)),
        );
        let (number, most) = (
            self.recent_attempts(settings, now).len(),
            settings.max_attempts,
        );
        let text = format!("attempt {number} of {most}, {plan}: {}", finding.fact());
        self.announce(
            Event::new(now, EventKind::Repair, text),
            Some(finding.clone()),
        );
    }

    fn retest(&mut self, at: &Situation) -> Next {
        match (self.held_up_by_slurm(at), &at.turn.proof) {
            (Some(next), _) => next,
            (None, None) => Next::Work(Work::Retest),
            (None, Some(Err(why))) => self.wait_a_while(why.clone(), at),
            (None, Some(Ok(()))) if self.has_failed_sweep() => Next::Work(Work::PairTest),
            (None, Some(Ok(()))) => Next::Return,
        }
    }

    fn tell_person(&mut self, because: &str, is_told: bool, at: &Situation) -> Next {
        let now = at.context.now;
        if !is_told && self.progress().bundle_tries > 0 {
            // nvidia-bug-report.sh can disturb a job's GPUs.
            return Next::Work(Work::Bundle {
                with_bug_report: !at.state.has_running_job(),
            });
        } else if !is_told {
            let event = Event::new(
                now,
                EventKind::Handover,
                format!("needs a person, as {because}"),
            );
            self.announce(event, self.main_finding());
            if let Phase::NeedsPerson { is_told, .. } = &mut self.progress().phase {
                *is_told = true;
            }
        }
        Next::Nothing
    }
}
