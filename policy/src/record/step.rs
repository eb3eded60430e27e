//! The one function that decides whether a node is drained or returned.

use std::mem::discriminant;

use super::action::{Action, Scope, View};
use super::decision::Decision;
use super::events::{Event, EventKind};
use super::fault::{Fault, Origin, Sighting};
use super::input::Input;
use super::{Context, Drain, DrainRequest, Record, Request, reason};
use crate::finding::{Cause, Finding, Verdict};
use crate::node_state::{Cluster, NodeState};
use crate::text::counted;

const MOST_DRAINS: usize = 50;

/// When this many nodes are drained for one and the same fault of a peer, such as a file server,
/// the peer is to blame. Further nodes wait for it for this many seconds.
const MOST_FOR_ONE_PEER: usize = 3;
const WAIT_FOR_PEER: u64 = 6 * 3600;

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

    fn faults_to_drain_for(&self) -> impl Iterator<Item = &Fault> {
        self.open_faults()
            .filter(|fault| fault.is_confirmed && !fault.is_shown)
    }

    /// The fault that has the best claim to a drain, and the reason for it.
    fn worst_fault(&self, context: &Context) -> Option<(&Fault, String)> {
        let rank = |fault: &&Fault| {
            (
                fault.is_only_reported(context.settings),
                !fault.has_fresh_evidence(),
                !fault.finding.hard,
                fault.finding.cause == Cause::Peer,
            )
        };
        let worst = self.faults_to_drain_for().min_by_key(rank)?;
        let others = self
            .open_faults()
            .filter(|fault| fault.is_confirmed)
            .count()
            - 1;
        Some((worst, reason::of(worst, others)))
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
    fn wait(&mut self, why: impl FnOnce(String) -> Decision, context: &Context) -> Vec<Action> {
        let worst = self.worst_fault(context);
        let Some((finding, decision)) =
            worst.map(|(fault, reason)| (fault.finding.clone(), why(reason)))
        else {
            self.waiting = None;
            return Vec::new();
        };
        if self.waiting.as_ref().map(discriminant) != Some(discriminant(&decision)) {
            let event = Event::new(context.now, EventKind::Withheld, decision.to_string());
            event.about(&finding).add_to(&mut self.events);
        }
        self.waiting = Some(decision.clone());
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
            None => Vec::new(),
        }
    }

    /// The request stays, since a command that timed out may still have been carried out.
    fn after_failure(&mut self, because: String, context: &Context) -> Vec<Action> {
        match &self.request {
            Some(Request::Drain(request)) if request.is_accepted => {
                vec![Action::Report(request.decision())]
            }
            _ if self.own_drain().is_some() => Vec::new(),
            _ => self.wait(|reason| Decision::Withheld { reason, because }, context),
        }
    }

    /// Learns what became of the last request. `None` if there is more to decide.
    fn settle_request(
        &mut self,
        state: &NodeState,
        scope: Scope,
        cluster: &Cluster,
        context: &Context,
    ) -> Option<Vec<Action>> {
        let is_hard =
            |fault: &Fault| fault.finding.hard && !fault.is_only_reported(context.settings);
        let may_step_back = state.obstacle_to_drain().is_none() && !self.open_faults().any(is_hard);
        match &mut self.request {
            Some(Request::Drain(request)) if state.has_reason(&request.reason) => {
                if request.budget.is_some() && scope == Scope::Node {
                    return Some(vec![Action::Ask(Scope::Cluster)]);
                }
                // No order among the nodes could spare some of them, because one that has counted
                // again and stayed is not told of a later one. So all step back, and return at random.
                if may_step_back && request.limit_passed(cluster, 0).is_some() {
                    (request.is_accepted, request.is_stepping_back) = (false, true);
                    return Some(vec![Action::Undrain, Action::BackOff]);
                }
                Some(self.note_drain(context.now))
            }
            Some(Request::Undrain { .. }) if !state.is_out_of_use() => {
                Some(self.note_undrain(context))
            }
            _ => {
                self.request = None;
                None
            }
        }
    }

    fn note_drain(&mut self, now: u64) -> Vec<Action> {
        let Some(Request::Drain(request)) = self.request.take() else {
            return Vec::new();
        };
        self.start_drain(&request.reason, request.had_reboot_pending, now);
        let is_named = |fault: &&mut Fault| request.faults.contains(&fault.key());
        self.faults
            .iter_mut()
            .filter(is_named)
            .for_each(|fault| fault.is_shown = true);
        vec![Action::Report(request.decision())]
    }

    /// A new reason for a node that we hold drained already keeps the time, and is no further drain.
    fn start_drain(&mut self, reason: &str, had_reboot_pending: bool, now: u64) {
        let since = self.drain.as_ref().map(|drain| drain.since.min(now));
        if since.is_none() {
            self.drains.push((now, reason.to_owned()));
            self.drains
                .drain(..self.drains.len().saturating_sub(MOST_DRAINS));
        }
        Event::new(now, EventKind::Drained, reason).add_to(&mut self.events);
        self.waiting = None;
        self.drain = Some(Drain {
            since: since.unwrap_or(now),
            reason: reason.to_owned(),
            is_taken_over: false,
            had_reboot_pending,
        });
    }

    /// Takes over a drain of ours that was not made from this record: a sweep's, or one from
    /// before the record was lost.
    pub(super) fn adopt(&mut self, reason: &str, since: u64) {
        if let Some(drain) = self
            .drain
            .as_mut()
            .filter(|drain| reason.starts_with(&drain.reason))
        {
            (drain.since, drain.is_taken_over) = (drain.since.min(since), false);
            return;
        }
        let (origin, code, advice) = match reason::is_from_sweep(reason) {
            true => (
                Origin::Sweep,
                "failed-sweep",
                "The sweep's output and `gpuwarden report` have the details.",
            ),
            false => (
                Origin::Unknown,
                "no-record",
                "This node has no record of the fault. Look in its syslog.",
            ),
        };
        let finding = Finding::new("drain", Verdict::Fail, code, reason).advise(advice);
        let mut fault = Fault::new(finding, origin, since);
        (fault.is_confirmed, fault.is_shown) = (true, true);
        self.faults.retain(|fault| fault.origin != origin);
        self.faults.push(fault);
        self.start_drain(reason, false, since);
    }

    /// Learns what others have done with the node.
    fn follow_slurm(&mut self, state: &NodeState, context: &Context) {
        match (state.own_drain(), &mut self.drain) {
            (Some(reason), _) => self.adopt(reason, context.now),
            // A retest lifts our drain inside a maintenance reservation, and may put it back.
            (None, Some(drain)) if state.is_out_of_use() || state.unknown_word().is_some() => {
                drain.is_taken_over = state
                    .reason()
                    .is_some_and(|now| !now.starts_with(&drain.reason));
            }
            (None, Some(_)) => self.note_return("by scontrol or a retest", context.now),
            (None, None) => {}
        }
        self.drop_closed_faults();
    }

    fn while_drained(&mut self, reason: &str, state: &NodeState, context: &Context) -> Vec<Action> {
        self.waiting = None;
        let is_hard =
            |fault: &Fault| fault.finding.hard && !fault.is_only_reported(context.settings);
        let shows_hard_fault = self
            .open_faults()
            .any(|fault| fault.is_shown && fault.finding.hard);
        // Otherwise sinfo would show only the lesser fault to whoever thinks of returning the node.
        if let Some((fault, graver)) = self.worst_fault(context)
            && is_hard(fault)
            && fault.has_fresh_evidence()
            && !shows_hard_fault
            && state.obstacle_to_drain().is_none()
        {
            let appended = self
                .drain
                .as_ref()
                .and_then(|drain| reason.strip_prefix(&drain.reason));
            let request = DrainRequest {
                reason: graver,
                had_reboot_pending: state.has_reboot_pending(),
                ..DrainRequest::default()
            };
            return self.request_drain(request, appended.unwrap_or_default());
        }
        if self
            .faults
            .iter()
            .any(|fault| fault.sighting == Sighting::Confirmed && fault.is_open)
        {
            let reason = reason.to_owned();
            return vec![Action::Report(Decision::AlreadyDrained { reason })];
        }
        if state.hands_off().is_some() || !self.may_return(context) {
            return Vec::new();
        }
        self.request = Some(Request::Undrain {
            by_administrator: self.is_undrain_wanted,
        });
        vec![Action::Undrain]
    }

    fn consider_drain(
        &mut self,
        state: &NodeState,
        scope: Scope,
        cluster: &Cluster,
        context: &Context,
    ) -> Vec<Action> {
        if let Some(because) = state.obstacle_to_drain() {
            return self.wait(|reason| Decision::HandsOff { reason, because }, context);
        }
        let worst = self.worst_fault(context);
        let Some((fault, reason)) =
            worst.filter(|(fault, _)| !fault.is_only_reported(context.settings))
        else {
            return self.wait(|reason| Decision::DryRun { reason }, context);
        };
        let is_soft = !fault.finding.hard;
        if is_soft && scope == Scope::Node {
            return vec![Action::Ask(Scope::Cluster)];
        }
        let may_be_shared = fault.finding.cause == Cause::Peer
            && context.now.saturating_sub(fault.first_seen) < WAIT_FOR_PEER;
        let request = DrainRequest {
            reason,
            budget: is_soft.then(|| context.settings.max_nodes.of(cluster.len())),
            shared_reason: (is_soft && may_be_shared).then(|| reason::of(fault, 0)),
            had_reboot_pending: state.has_reboot_pending(),
            ..DrainRequest::default()
        };
        let because = match request.limit_passed(cluster, 1) {
            Some(because) => because,
            None if fault.has_fresh_evidence() => {
                let theirs = state.reboot_reason().map(|theirs| format!(" : {theirs}"));
                return self.request_drain(request, &theirs.unwrap_or_default());
            }
            None => {
                self.needs_measurement = true;
                "the fault must first be measured again".to_owned()
            }
        };
        self.wait(|reason| Decision::Withheld { reason, because }, context)
    }

    /// `kept` is what others have written in the node's reason.
    fn request_drain(&mut self, mut request: DrainRequest, kept: &str) -> Vec<Action> {
        request.faults = self.faults_to_drain_for().map(Fault::key).collect();
        let (reason, budget) = (request.reason.clone() + kept, request.budget);
        self.request = Some(Request::Drain(request));
        vec![Action::Drain { reason, budget }]
    }
}

impl DrainRequest {
    fn decision(&self) -> Decision {
        let (reason, budget) = (self.reason.clone(), self.budget);
        Decision::Drain { reason, budget }
    }

    /// Which limit the cluster's drains pass, with `more` added to them.
    fn limit_passed(&self, cluster: &Cluster, more: usize) -> Option<String> {
        let most = self.budget?;
        let reasons = || cluster.values().filter_map(NodeState::own_drain);
        let alike = |start: &String| reasons().filter(|reason| reason.starts_with(start)).count();
        if reasons().count() + more > most {
            Some(format!(
                "the budget of {} is spent (drain.max_nodes)",
                counted(most, "node")
            ))
        } else if self.shared_reason.as_ref().map_or(0, alike) + more > MOST_FOR_ONE_PEER {
            Some(format!(
                "{MOST_FOR_ONE_PEER} nodes are drained for the same fault, so a shared server or switch is the likely cause"
            ))
        } else {
            None
        }
    }
}
