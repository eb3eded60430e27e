//! Repair: a reset or a reboot of a node that we drained, the proof, and the handover to a person.
//!
//! Each [`Turn`] takes the repair as far as it can go without slow work, and then names that
//! [`Work`](super::Work). The caller does it and reports the [`Outcome`] in the next turn. Only one
//! process gives turns at a time, so work that has no outcome was interrupted.

mod advance;
mod ladder;
mod limits;
mod outcome;
mod pending;
mod reboot;
mod recover;
mod turn;
mod view;

pub use ladder::Plan;
use serde::{Deserialize, Serialize};

use crate::config::{RepairSettings, RepairStep};
use crate::finding::Finding;

#[derive(Clone, Debug, PartialEq)]
pub struct Turn {
    pub settings: RepairSettings,
    /// `gpuwarden repair --apply`, which does not wait to rule out a common cause, and may take up
    /// a node that was handed over.
    pub by_administrator: bool,
    pub outcome: Option<Outcome>,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Outcome {
    Examined(Facts),
    ReadyToReboot(Facts),
    /// The file's path, or why there is none.
    Bundled(Result<String, String>),
    Reset(Result<(), String>),
    /// `active` is `None` if the passive checks left no point in loading the GPUs.
    Retested {
        passive: Vec<Finding>,
        active: Option<Vec<Finding>>,
    },
    /// The pair test has returned the node if it passed. This is for the case that it did not.
    PairTested {
        has_failed: bool,
        why: String,
    },
}

/// What decides whether a step can be taken now.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    /// `HealthCheckInterval`: within it, every node with the same fault has been drained.
    pub check_interval: u64,
    /// A reboot that times out would put the node back in service untested.
    pub reboot_may_lose_drain: bool,
    /// Why this node's GPUs cannot be reset at all.
    pub no_reset: Option<String>,
    /// Why Slurm cannot reboot it.
    pub no_reboot: Option<String>,
    /// What holds up any step for now, such as a user's process on a GPU.
    pub obstacle: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Repairs {
    /// Oldest first.
    pub attempts: Vec<Attempt>,
    /// The drains that a repair has taken up: when, and for which GPU.
    incidents: Vec<(u64, Option<String>)>,
    /// The repair of the present drain.
    progress: Option<Progress>,
    /// The present input, if it is a turn.
    #[serde(skip)]
    turn: Option<TurnState>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Attempt {
    pub time: u64,
    pub step: RepairStep,
    /// `CHECK:CODE`.
    pub fault: String,
    pub gpu: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Progress {
    phase: Phase,
    /// When the node was first marked. Other nodes can count it only from then on.
    began_at: u64,
    /// When the phase began, or when a job or maintenance last held it up.
    since: u64,
    /// Why it is not going on.
    obstacle: Option<String>,
    /// The `CHECK:CODE` of the fault that drained the node.
    fault: String,
    /// Why the last step failed.
    last_failure: Option<String>,
    /// So the node may be down because of us.
    has_rebooted: bool,
    /// Oldest first. The first has the evidence from before any step.
    bundles: Vec<String>,
    /// How many more times a bundle is tried before the repair goes on without it.
    bundle_tries: u8,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Phase {
    Waiting,
    /// The node has taken a place among `repair.max_nodes`, and counts again before it uses it.
    Starting {
        is_counted: bool,
    },
    Resetting {
        gpus: Vec<String>,
    },
    Rebooting {
        boot_id: String,
        is_held: bool,
        asked_at: Option<u64>,
    },
    Retesting {
        is_in_pair_test: bool,
    },
    NeedsPerson {
        because: String,
        is_told: bool,
        may_return_by_itself: bool,
    },
}

/// What lasts from a turn's first step to its last.
#[derive(Clone, Debug, PartialEq)]
struct TurnState {
    settings: RepairSettings,
    by_administrator: bool,
    facts: Option<Facts>,
    is_ready_to_reboot: bool,
    /// What the retest that has just ended says: nothing against a return, or what is missing.
    proof: Option<Result<(), String>>,
    last_call: Option<super::RepairCall>,
}

/// A bundle that hangs the node must not keep it from its repair.
const BUNDLE_TRIES: u8 = 2;

impl Progress {
    fn new(phase: Phase, fault: String, now: u64) -> Progress {
        Progress {
            phase,
            began_at: now,
            since: now,
            obstacle: None,
            fault,
            last_failure: None,
            has_rebooted: false,
            bundles: Vec::new(),
            bundle_tries: BUNDLE_TRIES,
        }
    }

    fn enter(&mut self, phase: Phase, now: u64) {
        (self.phase, self.since, self.obstacle) = (phase, now, None);
    }
}
