//! The orders that a worker receives and the messages that it sends, as lines of JSON.

use serde::{Deserialize, Serialize};

use crate::workload::ring::Direction;
use crate::workload::{Cause, Step, Versions};

/// Orders may cross the network, so none holds a path, a command or a variable.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Order {
    /// Gives a [`GpuList`].
    GpuList {
        with_nccl: bool,
    },
    /// Gives the `Device`.
    Open {
        gpu: u32,
    },
    /// Gives the bytes of a new `ncclUniqueId`.
    NewId,
    Join {
        id: Vec<u8>,
        rank: u32,
        ranks: u32,
    },
    Leave,
    Allocate {
        bytes: u64,
    },
    WarmUp {
        step: Step,
        times: u32,
    },
    /// Gives the seconds for one operation.
    Time {
        step: Step,
        in_place: bool,
        pace: Pace,
    },
    /// Gives the seconds for one operation, by the GPU's own clock.
    TimeOnGpu {
        step: Step,
    },
    /// Gives the number of wrong elements.
    Check {
        step: Step,
        in_place: bool,
        round: u32,
    },
    /// Gives a `per_gpu::Reading`.
    TestAlone {
        bytes: u64,
    },
    /// Gives the version of cuBLAS.
    BuildModel {
        width: u32,
    },
    /// Gives a `training::Step`.
    Train,
    /// One batch of the straggler test. Gives a `ring::Exchange` for each repetition.
    Relay {
        bytes: u64,
        direction: Direction,
        times: u32,
    },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Pace {
    pub iterations: u32,
    pub grouped: u32,
    pub blocking: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuList {
    pub gpus: u32,
    pub versions: Versions,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Message {
    Done(serde_json::Value),
    Failed(Cause),
    /// A heartbeat: the worker is still busy with its order, in this library function.
    Heartbeat(String),
    /// A line of NCCL's log that tells something new.
    Logged(String),
}
