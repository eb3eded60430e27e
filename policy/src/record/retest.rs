//! Lending a drained node to a retest, as the machine that runs the sweep sees it.
//!
//! No job runs on a drained node. So the retest lifts our drain inside a reservation that keeps
//! users off, and puts it back unless the node passes.

use super::action::Action;
use crate::node_state::NodeState;

#[derive(Clone, Debug, PartialEq)]
pub enum Loan {
    /// Lift the drain, if it still has this reason.
    Begin(String),
    /// Put it back, with this reason.
    End(String),
}

impl Loan {
    pub(super) fn actions(self, state: &NodeState) -> Vec<Action> {
        let action = match self {
            Loan::Begin(reason) => (state.has_reason(&reason)
                && state.hands_off_in_reservation().is_none())
            .then_some(Action::Undrain),
            Loan::End(reason) => state
                .reason_to_drain_again(&reason)
                .map(|reason| Action::Drain {
                    reason,
                    budget: None,
                }),
        };
        Vec::from_iter(action)
    }
}
