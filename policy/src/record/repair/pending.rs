//! `repair.reset_pending`: making a fault of the warning that a GPU waits for a reset.

use super::advance::Situation;
use super::limits;
use crate::config::RepairStep;
use crate::finding::{Check, Finding, Remedy, Verdict};
use crate::node_state::NodeState;
use crate::record::{Action, Context, Decision, Origin, Record, Scope, Work};

impl Record {
    /// The warnings that `repair.reset_pending` acts on.
    pub(super) fn pending_resets(&self) -> impl Iterator<Item = &Finding> {
        let gpu = self.passive.get(Check::Gpu.name());
        gpu.into_iter()
            .flat_map(|latest| &latest.findings)
            .filter(|finding| {
                finding.verdict == Verdict::Warn
                    && finding.remedy == Remedy::ResetGpu
                    && ["remap-pending", "retirement-pending"].contains(&&*finding.code)
            })
    }

    /// An idle node is drained for a pending remap only if its reset can follow at once.
    pub(super) fn drain_for_pending_reset(&mut self, at: &Situation) -> Option<Vec<Action>> {
        let (settings, context) = (&at.turn.settings, at.context);
        let is_due = settings.reset_pending
            && settings.is_on(context.settings)
            && settings.allows(RepairStep::Reset)
            && self.pending_resets().next().is_some()
            && self.open_faults().next().is_none()
            && self.recent_attempts(settings, context.now).len()
                < settings.max_attempts.get() as usize;
        if !is_due || at.state.is_busy() || at.state.hands_off().is_some() {
            return None;
        }
        let Some(cluster) = at.cluster else {
            return Some(vec![Action::Ask(Scope::Cluster)]);
        };
        let drains = cluster.values().filter_map(NodeState::own_drain).count();
        if drains >= context.settings.max_nodes.of(cluster.len())
            || limits::no_place(cluster, context.node, settings).is_some()
        {
            return None;
        }
        match &at.turn.facts {
            None => {
                return Some(vec![Action::Report(Decision::Repair {
                    work: Work::Examine,
                })]);
            }
            Some(facts) if facts.obstacle.is_none() && facts.no_reset.is_none() => {
                self.open_pending_resets(context)
            }
            Some(_) => {}
        }
        None
    }

    /// As events, which only the reset closes.
    pub(super) fn open_pending_resets(&mut self, context: &Context) {
        for warning in Vec::from_iter(self.pending_resets().cloned()) {
            let finding = Finding {
                verdict: Verdict::Fail,
                ..warning.event()
            };
            self.see(&finding, Origin::PendingReset, true, context);
        }
    }
}
