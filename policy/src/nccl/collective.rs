//! The collectives.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, anyhow};
use serde::{Serialize, Serializer};

use crate::text::nearest;
use crate::units::deserialize_from_str;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Collective {
    AllReduce,
    AllGather,
    ReduceScatter,
    Broadcast,
    Reduce,
    Alltoall,
    Alltoallv,
    Sendrecv,
    Gather,
    Scatter,
    Hypercube,
    Bisection,
}

use Collective::*;

const NAMES: [(Collective, &str); 12] = [
    (AllReduce, "all_reduce"),
    (AllGather, "all_gather"),
    (ReduceScatter, "reduce_scatter"),
    (Broadcast, "broadcast"),
    (Reduce, "reduce"),
    (Alltoall, "alltoall"),
    (Alltoallv, "alltoallv"),
    (Sendrecv, "sendrecv"),
    (Gather, "gather"),
    (Scatter, "scatter"),
    (Hypercube, "hypercube"),
    (Bisection, "bisection"),
];

impl FromStr for Collective {
    type Err = Error;

    /// Takes `all_reduce`, `AllReduce`, `all-reduce` and `all_reduce_perf_mpi` alike.
    fn from_str(text: &str) -> Result<Self> {
        let plain = |name: &str| name.trim().to_lowercase().replace(['_', '-'], "");
        let wanted = plain(text);
        let wanted = wanted.split_once("perf").map_or(&*wanted, |(name, _)| name);
        let found = NAMES.iter().find(|(_, name)| plain(name) == wanted);
        found.map(|(collective, _)| *collective).ok_or_else(|| {
            let closest = nearest(text, NAMES.map(|(_, name)| name)).unwrap_or_default();
            anyhow!("unknown collective {text:?}; did you mean {closest}?")
        })
    }
}

impl fmt::Display for Collective {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry = NAMES.iter().find(|(collective, _)| collective == self);
        f.pad(entry.expect("every collective has a name").1)
    }
}

impl Serialize for Collective {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

deserialize_from_str!(Collective);

impl Collective {
    pub fn is_built_in(self) -> bool {
        !matches!(self, Self::Alltoallv | Self::Hypercube | Self::Bisection)
    }

    pub fn reduces(self) -> bool {
        matches!(self, Self::AllReduce | Self::ReduceScatter | Self::Reduce)
    }

    pub fn has_root(self) -> bool {
        matches!(
            self,
            Self::Broadcast | Self::Reduce | Self::Gather | Self::Scatter
        )
    }

    /// Whether the result is valid in place. alltoall and sendrecv overwrite data that they have
    /// yet to send, so in place they are timed but not checked.
    pub fn works_in_place(self) -> bool {
        !matches!(self, Self::Alltoall | Self::Sendrecv)
    }

    /// Bus bandwidth over algorithm bandwidth.
    pub fn bus_factor(self, ranks: u32) -> f64 {
        let others = f64::from(ranks - 1) / f64::from(ranks);
        match self {
            Self::AllReduce => 2.0 * others,
            Self::AllGather
            | Self::ReduceScatter
            | Self::Alltoall
            | Self::Alltoallv
            | Self::Gather
            | Self::Scatter => others,
            Self::Broadcast | Self::Reduce | Self::Sendrecv | Self::Hypercube | Self::Bisection => {
                1.0
            }
        }
    }
}
