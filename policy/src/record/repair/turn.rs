//! A turn's dealings with Slurm: the mark in the reason, the reboot and the return.

use super::advance::{Next, Situation};
use super::ladder::name_of;
use super::{Phase, Plan, Progress, TurnState};
use crate::config::RepairSettings;
use crate::node_state::{Cluster, NodeState};
use crate::record::events::{Event, EventKind};
use crate::record::{Action, Context, Decision, Origin, Record, RepairCall, Scope, Stage, Work};
use crate::repair_mark::{Mark, MarkStage, short_boot_id};

const MOST_INCIDENTS: usize = 50;

fn ask_for(work: Work) -> Vec<Action> {
    vec![Action::Report(Decision::Repair { work })]
}

impl Record {
    pub(super) fn phase(&self) -> Option<&Phase> {
        self.repairs
            .progress
            .as_ref()
            .map(|progress| &progress.phase)
    }

    pub(super) fn progress(&mut self) -> &mut Progress {
        self.repairs
            .progress
            .as_mut()
            .expect("a repair is under way")
    }

    pub(in crate::record) fn is_turn(&self) -> bool {
        self.repairs.turn.is_some()
    }

    pub(in crate::record) fn end_turn(&mut self) {
        self.repairs.turn = None;
    }

    /// `None` if the input is no turn, or repair has nothing to do with the node.
    pub(in crate::record) fn decide_repair(
        &mut self,
        state: &NodeState,
        cluster: Option<&Cluster>,
        context: &Context,
    ) -> Option<Vec<Action>> {
        let turn = self.repairs.turn.clone()?;
        let at = Situation {
            turn: &turn,
            state,
            cluster,
            context,
        };
        // A pair test that was killed has left the node in its reservation. The next one cleans up.
        let is_lent = self.phase()
            == Some(&Phase::Retesting {
                is_in_pair_test: true,
            });
        if state.own_drain().is_none() {
            return match is_lent {
                true => Some(ask_for(Work::PairTest)),
                false => self.drain_for_pending_reset(&at),
            };
        } else if is_lent && state.is_in_maintenance() {
            return Some(ask_for(Work::PairTest));
        } else if !turn.settings.is_on(context.settings) && self.stage() != Stage::NeedsPerson {
            // A node that was handed over stays so, or a dry run and its end would repair it after all.
            if !state.is_rebooting() && state.mark().is_none() {
                self.repairs.progress = None;
            }
            return Some(self.write_mark(None, state).unwrap_or_default());
        }
        self.take_up(&turn, state, context);
        let mut next = Next::Again;
        while next == Next::Again {
            next = self.advance(&at);
        }
        // Neither a reset nor a person's call depends on the mark, and a return removes it.
        let is_handover = matches!(
            self.phase(),
            Some(Phase::NeedsPerson { is_told: false, .. })
        );
        let needs_mark =
            !is_handover && !matches!(next, Next::Work(Work::Reset { .. }) | Next::Return);
        let mark = self.mark(&turn.settings, context);
        if needs_mark && let Some(mut actions) = self.write_mark(mark, state) {
            actions.extend((next == Next::StepBack).then_some(Action::BackOff));
            return Some(actions);
        }
        Some(self.actions_for(next, state))
    }

    fn actions_for(&mut self, next: Next, state: &NodeState) -> Vec<Action> {
        match next {
            Next::Nothing | Next::Again | Next::StepBack => Vec::new(),
            Next::AskForCluster | Next::Recount => vec![Action::Ask(Scope::Cluster)],
            Next::Work(work) => {
                match work {
                    Work::Bundle { .. } => self.progress().bundle_tries -= 1,
                    Work::PairTest => {
                        self.progress().phase = Phase::Retesting {
                            is_in_pair_test: true,
                        }
                    }
                    _ => {}
                }
                ask_for(work)
            }
            Next::Reboot => self.call(RepairCall::Reboot),
            Next::Return => self.request_return(false, state),
        }
    }

    /// A call that Slurm has taken without effect is not repeated within the turn.
    fn call(&mut self, call: RepairCall) -> Vec<Action> {
        let turn = self.repairs.turn.as_mut();
        let last = turn.and_then(|turn| turn.last_call.replace(call.clone()));
        Vec::from_iter((last.as_ref() != Some(&call)).then_some(Action::Repair(call)))
    }

    /// `None` if Slurm has that mark already, or the reason must be left alone.
    fn write_mark(&mut self, mark: Option<Mark>, state: &NodeState) -> Option<Vec<Action>> {
        let is_held =
            mark.is_some() && matches!(self.phase(), Some(Phase::Rebooting { is_held: true, .. }));
        let has_flag = if is_held {
            state.is_failed()
        } else {
            state.is_drained()
        };
        if (state.mark() == mark.as_ref() && has_flag)
            || state.is_rebooting()
            || state.unknown_word().is_some()
        {
            return None;
        }
        let (own, whole) = (&self.drain.as_ref()?.reason, state.own_drain()?);
        let appended = whole.strip_prefix(own)?;
        let reason = mark.map_or_else(|| whole.to_owned(), |mark| mark.around(own, appended));
        Some(self.call(if is_held {
            RepairCall::Hold(reason)
        } else {
            RepairCall::Mark(reason)
        }))
    }

    pub(super) fn mark(&self, settings: &RepairSettings, context: &Context) -> Option<Mark> {
        let (progress, attempts) = (
            self.repairs.progress.as_ref()?,
            self.recent_attempts(settings, context.now),
        );
        Some(Mark {
            stage: match progress.phase {
                Phase::Waiting => MarkStage::Waiting,
                Phase::Starting { .. } | Phase::Resetting { .. } => MarkStage::Repairing,
                Phase::Rebooting { .. } => MarkStage::Rebooting,
                Phase::Retesting { .. } => MarkStage::Retesting,
                Phase::NeedsPerson { .. } => MarkStage::NeedsPerson,
            },
            fault: progress.fault.clone(),
            drained_at: self.drain.as_ref()?.since,
            attempts: attempts.len() as u32,
            first_attempt_at: attempts.first().map_or(0, |attempt| attempt.time),
            boot: short_boot_id(context.boot_id),
        })
    }

    /// Begins the repair of a new drain, or takes up a node again at an administrator's command.
    fn take_up(&mut self, turn: &TurnState, state: &NodeState, context: &Context) {
        if self.repairs.progress.is_none() {
            let finding = self.main_finding();
            let since = self.drain.as_ref().map_or(context.now, |drain| drain.since);
            let is_fault = self
                .evidence()
                .any(|fault| fault.origin != Origin::PendingReset);
            let incidents = &mut self.repairs.incidents;
            if is_fault && incidents.iter().all(|(time, _)| *time != since) {
                incidents.push((since, finding.as_ref().and_then(|it| it.gpu.clone())));
                incidents.drain(..incidents.len().saturating_sub(MOST_INCIDENTS));
            }
            let fault = finding.map_or("drain:no-record".to_owned(), |it| name_of(&it));
            self.repairs.progress = Some(Progress::new(Phase::Waiting, fault, context.now));
        }
        let Some(facts) = turn
            .facts
            .as_ref()
            .filter(|_| turn.by_administrator && turn.last_call.is_none())
        else {
            return;
        };
        let has_step = !matches!(
            self.plan(&turn.settings, facts, context.now),
            Plan::Person(_) | Plan::NoRemedy(_)
        );
        if has_step
            && !state.is_busy()
            && facts.obstacle.is_none()
            && matches!(self.phase(), Some(Phase::NeedsPerson { is_told: true, .. }))
        {
            self.progress().enter(Phase::Waiting, context.now);
        }
    }

    /// Slurm has carried out a turn's call.
    pub(in crate::record) fn after_repair_call(&mut self, now: u64) -> Vec<Action> {
        match self
            .repairs
            .turn
            .as_ref()
            .and_then(|turn| turn.last_call.as_ref())
        {
            None => Vec::new(),
            Some(RepairCall::Reboot) => {
                self.note_reboot_asked(now);
                Vec::new()
            }
            Some(_) => vec![Action::Ask(Scope::Node)],
        }
    }

    pub(in crate::record) fn note_refused_call(&mut self, why: &str) {
        if self.is_turn()
            && let Some(progress) = &mut self.repairs.progress
        {
            progress.obstacle = Some(why.to_owned());
        }
    }

    /// Somebody has put a reason of their own in the place of ours.
    pub(in crate::record) fn stop_repair(&mut self, their_reason: &str, now: u64) {
        if self
            .phase()
            .is_some_and(|phase| !matches!(phase, Phase::NeedsPerson { is_told: true, .. }))
        {
            let text = format!(
                "the repair has stopped, as somebody else now holds the node: {their_reason}"
            );
            self.announce(
                Event::new(now, EventKind::Handover, text),
                self.main_finding(),
            );
        }
        self.repairs.progress = None;
    }

    pub(in crate::record) fn end_repair(&mut self) {
        self.repairs.progress = None;
    }
}
