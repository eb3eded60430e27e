//! Draining a node, within the budget.

use super::action::{Action, Scope};
use super::decision::Decision;
use super::events::{Event, EventKind};
use super::fault::{Fault, Sighting};
use super::{Context, DrainRequest, Record, Request, reason};
use crate::finding::Cause;
use crate::node_state::{Cluster, NodeState};
use crate::repair_mark::Mark;
use crate::text::counted;

/// When this many nodes are drained for one and the same fault of a peer, such as a file server,
/// the peer is to blame. Further nodes wait for it for this many seconds.
const MOST_FOR_ONE_PEER: usize = 3;
const WAIT_FOR_PEER: u64 = 6 * 3600;

impl Record {
    pub(super) fn faults_to_drain_for(&self) -> impl Iterator<Item = &Fault> {
        self.open_faults()
            .filter(|fault| fault.is_confirmed && !fault.is_shown)
    }

    /// The fault that has the best claim to a drain, and the reason for it.
    pub(super) fn worst_fault(&self, context: &Context) -> Option<(&Fault, String)> {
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

    /// Learns what became of the last request. `None` if there is more to decide.
    pub(super) fn settle_request(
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

    pub(super) fn note_drain(&mut self, now: u64) -> Vec<Action> {
        let Some(Request::Drain(request)) = self.request.take() else {
            return Vec::new();
        };
        self.start_drain(&request.reason, request.had_reboot_pending, now);
        let named = self
            .faults
            .iter()
            .find(|fault| request.faults.first() == Some(&fault.key()));
        let finding = named.map(|fault| fault.finding.clone());
        self.announce(
            Event::new(now, EventKind::Drained, &request.reason),
            finding,
        );
        let is_named = |fault: &&mut Fault| request.faults.contains(&fault.key());
        self.faults
            .iter_mut()
            .filter(is_named)
            .for_each(|fault| fault.is_shown = true);
        vec![Action::Report(request.decision())]
    }

    pub(super) fn while_drained(
        &mut self,
        reason: &str,
        state: &NodeState,
        context: &Context,
    ) -> Vec<Action> {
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
            return self.request_drain(
                request,
                state.mark(),
                appended.unwrap_or_default(),
                context,
            );
        }
        if self
            .faults
            .iter()
            .any(|fault| fault.sighting == Sighting::Confirmed && fault.is_open)
        {
            let reason = reason.to_owned();
            return vec![Action::Report(Decision::AlreadyDrained { reason })];
        }
        if self.hands_off(state).is_some() || !self.may_return(context) {
            return Vec::new();
        }
        self.request_return(self.is_undrain_wanted, state)
    }

    pub(super) fn consider_drain(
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
        let age = context.now.saturating_sub(fault.first_seen);
        let may_be_shared = fault.finding.cause == Cause::Peer && age < WAIT_FOR_PEER;
        let request = DrainRequest {
            reason,
            budget: is_soft.then(|| context.settings.max_nodes.after(age, cluster.len())),
            shared_reason: (is_soft && may_be_shared).then(|| reason::of(fault, 0)),
            had_reboot_pending: state.has_reboot_pending(),
            ..DrainRequest::default()
        };
        let because = match request.limit_passed(cluster, 1) {
            Some(because) => because,
            None if fault.has_fresh_evidence() => {
                let theirs = state.reboot_reason().map(|theirs| format!(" : {theirs}"));
                return self.request_drain(request, None, &theirs.unwrap_or_default(), context);
            }
            None => {
                self.needs_measurement = true;
                "the fault must first be measured again".to_owned()
            }
        };
        self.wait(|reason| Decision::Withheld { reason, because }, context)
    }

    /// `kept` is what others have written in the node's reason.
    fn request_drain(
        &mut self,
        mut request: DrainRequest,
        mark: Option<&Mark>,
        kept: &str,
        context: &Context,
    ) -> Vec<Action> {
        let worst = self.worst_fault(context).map(|(fault, _)| fault.key());
        request.faults = self.faults_to_drain_for().map(Fault::key).collect();
        request
            .faults
            .sort_by_key(|key| Some(key) != worst.as_ref());
        let plain = || request.reason.clone() + kept;
        let reason = mark.map_or_else(plain, |mark| mark.around(&request.reason, kept));
        let budget = request.budget;
        self.request = Some(Request::Drain(request));
        vec![Action::Drain { reason, budget }]
    }
}

impl DrainRequest {
    pub(super) fn decision(&self) -> Decision {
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
