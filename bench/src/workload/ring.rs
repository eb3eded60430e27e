//! The straggler test's pipelines: what a rank measures in one, and where each delay began.
//!
//! GPU k of every node makes one pipeline, closed into a ring so that each rank has two neighbours.

use serde::{Deserialize, Serialize};

/// Forward is from each rank to the next.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    Forward,
    Backward,
    Both,
}

/// The part of an exchange that a rank spends on one neighbour, timed by its own clock.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "[u32; 2]", into = "[u32; 2]")]
pub struct Leg {
    /// Microseconds since the end of the previous leg.
    pub micros: u32,
    /// The longest stall of the rank's process during the leg, in microseconds between polls of its
    /// GPU.
    pub paused: u32,
}

impl From<[u32; 2]> for Leg {
    fn from([micros, paused]: [u32; 2]) -> Leg {
        Leg { micros, paused }
    }
}

impl From<Leg> for [u32; 2] {
    fn from(leg: Leg) -> [u32; 2] {
        [leg.micros, leg.paused]
    }
}

/// The leg with the previous rank, then the leg with the next, regardless of which ran first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Exchange(pub Leg, pub Leg);

impl Exchange {
    pub fn micros(self) -> u32 {
        self.0.micros.saturating_add(self.1.micros)
    }

    pub fn paused(self) -> u32 {
        self.0.paused.max(self.1.paused)
    }

    /// How long the message between this rank and the next was under way.
    ///
    /// Whichever end came to it first also waited for the other. The one that came last did not,
    /// so the shorter leg is free of every delay that began elsewhere.
    pub fn transfer(self, next: Exchange) -> u32 {
        let at_work = |leg: Leg| leg.micros.saturating_sub(leg.paused);
        at_work(self.1).min(at_work(next.0))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rail {
    pub gpu: u32,
    pub network: Option<String>,
}

/// Ranks are numbered by rail, then by node. A link has the number of the rank that it follows.
#[derive(Clone, Debug)]
pub struct Layout {
    /// At least two.
    pub nodes: Vec<String>,
    pub rails: Vec<Rail>,
}

/// Where a delay began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// In this rank's process.
    Pause(usize),
    /// At either end of this link, or between them.
    Link(usize),
}

impl Origin {
    pub fn rank(self) -> usize {
        let (Origin::Pause(rank) | Origin::Link(rank)) = self;
        rank
    }
}

impl Layout {
    pub fn ranks(&self) -> usize {
        self.nodes.len() * self.rails.len()
    }

    pub fn node(&self, rank: usize) -> &str {
        &self.nodes[rank % self.nodes.len()]
    }

    pub fn rail(&self, rank: usize) -> &Rail {
        &self.rails[rank / self.nodes.len()]
    }

    pub fn ahead(&self, rank: usize, steps: usize) -> usize {
        let count = self.nodes.len();
        rank - rank % count + (rank + steps) % count
    }

    pub fn next(&self, rank: usize) -> usize {
        self.ahead(rank, 1)
    }

    pub fn previous(&self, rank: usize) -> usize {
        self.ahead(rank, self.nodes.len() - 1)
    }

    /// The link from a rank to the next. Two nodes have only one between them.
    pub fn link(&self, rank: usize) -> usize {
        match self.nodes.len() {
            2 => rank - rank % 2,
            _ => rank,
        }
    }

    /// A healthy link's time for a message: the lower quartile of the links' medians.
    pub fn usual_transfer(&self, batch: &[Vec<Exchange>]) -> u32 {
        let part = |mut values: Vec<u32>, divisor: usize| {
            let at = (values.len() - 1) / divisor;
            *values.select_nth_unstable(at).1
        };
        let median = |rank: usize| {
            let both = batch[rank].iter().zip(&batch[self.next(rank)]);
            part(both.map(|(own, next)| own.transfer(*next)).collect(), 2)
        };
        part((0..self.ranks()).map(median).collect(), 4)
    }

    /// Every pause and every transfer of `limit` or more, with its exchange and its length.
    pub fn delays<'a>(
        &'a self,
        batch: &'a [Vec<Exchange>],
        limit: u32,
    ) -> impl Iterator<Item = (usize, Origin, u32)> + 'a {
        let of_rank = move |rank: usize| {
            let both = batch[rank].iter().zip(&batch[self.next(rank)]);
            let link = Origin::Link(self.link(rank));
            let is_late = move |(_, (own, next)): &(usize, (&Exchange, &Exchange))| {
                own.paused().max(own.transfer(**next)) >= limit
            };
            let parts = move |(at, (own, next)): (usize, (&Exchange, &Exchange))| {
                [
                    (at, Origin::Pause(rank), own.paused()),
                    (at, link, own.transfer(*next)),
                ]
            };
            both.enumerate().filter(is_late).flat_map(parts)
        };
        let parts = (0..self.ranks()).flat_map(of_rank);
        parts.filter(move |(_, _, micros)| *micros >= limit)
    }
}
