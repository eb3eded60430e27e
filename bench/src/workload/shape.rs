//! How a collective divides its bytes among the ranks, by nccl-tests' rules.

use gpuwarden_policy::nccl::Collective;
use gpuwarden_policy::nccl::Collective::*;
use serde::{Deserialize, Serialize};

use super::{Datatype, Op};

/// One row's work.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    pub collective: Collective,
    pub datatype: Datatype,
    pub op: Op,
    pub root: u32,
    /// As asked for. Some collectives round it down.
    pub bytes: u64,
}

/// In elements.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Shape {
    /// What NCCL is given as its count: each rank's share, where there are shares.
    pub count: u64,
    pub send: u64,
    pub receive: u64,
}

impl Step {
    pub fn shape(&self, ranks: u32) -> Shape {
        let (width, ranks) = (self.datatype.width(), u64::from(ranks));
        let whole = self.bytes / width;
        let share = self.bytes / ranks / 16 * 16 / width;
        let (count, send, receive) = match self.collective {
            AllGather | Gather => (share, share, share * ranks),
            ReduceScatter | Scatter => (share, share * ranks, share),
            Alltoall => (share, share * ranks, share * ranks),
            _ => (whole, whole, whole),
        };
        Shape {
            count,
            send,
            receive,
        }
    }

    /// The bytes that it really moves.
    pub fn size(&self, ranks: u32) -> u64 {
        let shape = self.shape(ranks);
        shape.send.max(shape.receive) * self.datatype.width()
    }
}

impl Shape {
    /// In place, where a rank's input and its output begin within the one buffer.
    pub fn in_place_starts(&self, rank: u32) -> (u64, u64) {
        let own = u64::from(rank) * self.count;
        let start = |length: u64, other: u64| if length < other { own } else { 0 };
        (
            start(self.send, self.receive),
            start(self.receive, self.send),
        )
    }
}
