//! The one function that decides whether a node is drained or returned.

use std::mem::discriminant;

use super::action::{Action, RepairCall, Scope, View};
use super::decision::Decision;
use super::events::{Event, EventKind};
use super::fault::{Fault, Sighting};
use super::input::Input;
use super::{Context, Record, Request};
use crate::finding::Verdict;
use crate::node_state::NodeState;

/// The record must be stored before the actions are carried out.
///
/// To keep the budget while every node acts at once, a node counts the drains, drains itself and
/// counts again. If there are too many by then, it takes its drain back.
pub fn step(
    mut record: Record,
    input: Input,
    slurm: &View,
    context: &Context,
) -> (Record, Vec<Action>) {
    let actions = match input {
        Input::Answer => record.decide(slurm, context),
        Input::Done => record.after_success(context),
        Input::Failed(because) => record.after_failure(because, context),
        news => {
            record.take_in(news, context);
            let actions = match (context.may_act, slurm) {
                (true, _) => record.decide(slurm, context),
                (false, View::Seen(_, nodes)) => {
                    record.only_follow(nodes.get(context.node), context)
                }
                (false, _) => Vec::new(),
            };
            if record.faults_to_drain_for().next().is_none() {
                record.waiting = None;
            }
            actions
        }
    };
    (record, actions)
}

impl Record {
    /// Whether only a new measurement by this active check stands between the node and its drain.
    pub fn wants_measurement(&self, source: &str) -> bool {
        let has_failed = |latest: &super::Latest| Verdict::of(&latest.findings) == Verdict::Fail;
        let is_its = |fault: &Fault| fault.finding.source() == source && !fault.is_dry_run;
        // After a run that could not tell, the check keeps to its own `retry`.
        self.needs_measurement
            && self.active.get(source).is_some_and(has_failed)
            && self.faults_to_drain_for().any(is_its)
    }

    fn decide(&mut self, slurm: &View, context: &Context) -> Vec<Action> {
        let (scope, cluster) = match slurm {
            View::NotAsked => return self.ask_if_needed(context),
            View::NoAnswer(why) => {
                return self.after_failure(format!("its state cannot be read ({why})"), context);
            }
            View::Seen(scope, cluster) => (*scope, cluster),
        };
        self.ask_until.take_if(|until| *until <= context.now);
        (self.ask_from, self.needs_measurement) = (None, false);
        let Some(state) = cluster.get(context.node) else {
            self.request = None;
            let because = "Slurm lists it in no partition".to_owned();
            return self.wait(|reason| Decision::HandsOff { reason, because }, context);
        };
        if let Some(loan) = self.loan.take() {
            return loan.actions(state);
        } else if let Some(actions) = self.settle_request(state, scope, cluster, context) {
            return actions;
        }
        self.follow_slurm(state, context);
        if let Some(drain) = self.own_drain().filter(|_| state.has_lost_reason()) {
            let put_back = Action::Repair(RepairCall::Mark(drain.reason.clone()));
            return Vec::from_iter((!state.is_rebooting()).then_some(put_back));
        }
        let whole = (scope == Scope::Cluster).then_some(cluster);
        if let Some(actions) = self.decide_repair(state, whole, context) {
            return actions;
        }
        match state.own_drain() {
            Some(reason) => self.while_drained(reason, state, context),
            None => self.consider_drain(state, scope, cluster, context),
        }
    }

    fn only_follow(&mut self, state: Option<&NodeState>, context: &Context) -> Vec<Action> {
        if let Some(state) = state {
            if matches!(&self.request, Some(Request::Drain(request)) if state.has_reason(&request.reason))
            {
                self.note_drain(context.now);
            }
            self.follow_slurm(state, context);
        }
        Vec::new()
    }

    /// A healthy node makes no call to the controller.
    fn ask_if_needed(&mut self, context: &Context) -> Vec<Action> {
        let is_left_alone = matches!(self.waiting, Some(Decision::HandsOff { .. }));
        let worst = self.worst_fault(context).map(|(fault, _)| fault);
        let real = worst.filter(|fault| !fault.is_only_reported(context.settings));
        let needs_budget = match &self.request {
            Some(Request::Drain(request)) => request.budget.is_some(),
            _ => {
                self.drain.is_none()
                    && !is_left_alone
                    && real.is_some_and(|fault| !fault.finding.hard)
            }
        };
        let is_news = self
            .faults
            .iter()
            .any(|fault| fault.sighting == Sighting::Confirmed);
        let is_changed = self.request.is_some()
            || self.drain.is_some()
            || self.is_turn()
            || self.ask_until.is_some()
            || self.ask_from.is_some_and(|from| from <= context.now);
        if needs_budget {
            return vec![Action::Ask(Scope::Cluster)];
        } else if real.is_some() || is_news || is_changed || is_left_alone || self.loan.is_some() {
            return vec![Action::Ask(Scope::Node)];
        }
        // A dry run's fault has been reported when it was found.
        self.wait(|reason| Decision::DryRun { reason }, context);
        Vec::new()
    }

    /// Notes why the worst fault does not drain the node now.
    pub(super) fn wait(
        &mut self,
        why: impl FnOnce(String) -> Decision,
        context: &Context,
    ) -> Vec<Action> {
        let worst = self.worst_fault(context);
        let Some((finding, decision)) =
            worst.map(|(fault, reason)| (fault.finding.clone(), why(reason)))
        else {
            self.waiting = None;
            return Vec::new();
        };
        let earlier = self.waiting.replace(decision.clone());
        if earlier.as_ref().map(discriminant) != Some(discriminant(&decision)) {
            let event = Event::new(context.now, EventKind::Withheld, decision.to_string());
            self.announce(event, Some(finding));
        }
        vec![Action::Report(decision)]
    }

    fn after_success(&mut self, context: &Context) -> Vec<Action> {
        match &mut self.request {
            Some(Request::Drain(request)) if request.budget.is_none() => {
                self.note_drain(context.now)
            }
            Some(Request::Drain(request)) => {
                // The actions were either the drain, or the step back from it.
                request.is_accepted = !request.is_stepping_back;
                vec![Action::Ask(Scope::Cluster)]
            }
            Some(Request::Undrain { .. }) => self.note_undrain(context),
            None => self.after_repair_call(context.now),
        }
    }

    /// The request stays, since a command that timed out may still have been carried out.
    fn after_failure(&mut self, because: String, context: &Context) -> Vec<Action> {
        match &self.request {
            Some(Request::Drain(request)) if request.is_accepted => {
                vec![Action::Report(request.decision())]
            }
            _ if self.own_drain().is_some() => {
                self.note_refused_call(&because);
                Vec::new()
            }
            _ => self.wait(|reason| Decision::Withheld { reason, because }, context),
        }
    }
}
