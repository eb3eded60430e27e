//! What a step asks for, and what it is told of Slurm.

use super::decision::Decision;
use crate::node_state::Cluster;

/// What Slurm says at this moment.
#[derive(Clone, Debug)]
pub enum View {
    NotAsked,
    NoAnswer(String),
    Seen(Scope, Cluster),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Scope {
    Node,
    /// The budget needs every node's state.
    Cluster,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Action {
    /// The next step gets `Input::Answer`.
    Ask(Scope),
    /// After this and the next three, the next step gets `Input::Done` or `Input::Failed`.
    Drain {
        reason: String,
        budget: Option<usize>,
    },
    Undrain,
    Repair(RepairCall),
    /// Wait a random time, since other nodes have overrun the budget at the same moment.
    BackOff,
    Report(Decision),
}

/// What a repair asks of Slurm.
#[derive(Clone, Debug, PartialEq)]
pub enum RepairCall {
    /// Give our drain this reason.
    Mark(String),
    /// The same with `state=fail`, which keeps jobs off through a reboot that times out.
    Hold(String),
    /// `scontrol reboot` with no options, since ASAP and any next state lose the drain.
    Reboot,
    /// Return a node that our reboot has left down.
    Resume,
}
