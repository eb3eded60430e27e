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
    /// After this and the next two, the next step gets `Input::Done` or `Input::Failed`.
    Drain {
        reason: String,
        budget: Option<usize>,
    },
    Undrain,
    /// Wait a random time, since other nodes have overrun the budget at the same moment.
    BackOff,
    Report(Decision),
}
