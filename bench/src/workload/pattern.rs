//! The data that each rank sends, and what it must receive.
//!
//! Every buffer repeats a short tile, so a GPU fills itself by copying and needs no kernel of ours.
//! Reductions get whole numbers whose result is exact in whatever order NCCL combines them.

use gpuwarden_policy::nccl::Collective::*;

use super::{Op, Step};

/// A tile's length in elements. It is prime, so that data misplaced by a power of two fails the check.
pub const PERIOD: u64 = 8191;

#[derive(Clone, Copy, Debug)]
pub struct Pattern {
    pub step: Step,
    pub ranks: u32,
    /// Changes the data in each round, so that data left from an earlier round fails the check.
    pub round: u32,
}

/// A stretch of a buffer that repeats one tile.
#[derive(Clone, Debug, PartialEq)]
pub struct Stretch {
    /// In elements.
    pub start: u64,
    pub count: u64,
    pub tile: Vec<u8>,
}

/// SplitMix64's finaliser.
pub fn scramble(mut bits: u64) -> u64 {
    bits = (bits ^ (bits >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    bits = (bits ^ (bits >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    bits ^ (bits >> 31)
}

impl Pattern {
    fn bits(&self, rank: u32, index: u64) -> u64 {
        scramble(u64::from(self.round) << 44 ^ u64::from(rank) << 16 ^ (index + 1))
    }

    fn term(&self, rank: u32, index: u64) -> f64 {
        let (Step { datatype, op, .. }, ranks) = (self.step, u64::from(self.ranks));
        let (bits, room) = (self.bits(rank, index), datatype.exact_up_to());
        let turn = (u64::from(rank) + index) % ranks;
        let size = match op {
            Op::Prod if turn < 3 => 1 + bits % 4,
            Op::Prod => 1,
            Op::Max | Op::Min => bits % (room + 1),
            _ if ranks > room => u64::from(turn < room) & bits,
            _ => bits % (room / ranks + 1),
        } as i64;
        let is_negative = datatype.is_signed() && op != Op::Avg && bits >> 63 == 1;
        (if is_negative { -size } else { size }) as f64
    }

    fn reduced(&self, index: u64) -> f64 {
        let terms = (0..self.ranks).map(|rank| self.term(rank, index));
        match self.step.op {
            Op::Sum => terms.fold(0.0, |sum, term| sum + term),
            Op::Prod => terms.product(),
            Op::Max => terms.fold(f64::MIN, f64::max),
            Op::Min => terms.fold(f64::MAX, f64::min),
            Op::Avg if self.step.datatype.is_floating() => {
                terms.sum::<f64>() / f64::from(self.ranks)
            }
            Op::Avg => (terms.sum::<f64>() as u64 / u64::from(self.ranks)) as f64,
        }
    }

    /// `count` elements from index `from` on: of `rank`'s input, or for `None` of the reduced result.
    fn stretch(&self, start: u64, count: u64, rank: Option<u32>, from: u64) -> Stretch {
        let (datatype, mut tile) = (self.step.datatype, Vec::new());
        for index in (from..from + count.min(PERIOD)).map(|index| index % PERIOD) {
            match rank {
                None => datatype.encode(self.reduced(index), &mut tile),
                Some(rank) if self.step.collective.reduces() => {
                    datatype.encode(self.term(rank, index), &mut tile)
                }
                Some(rank) => {
                    tile.extend(&self.bits(rank, index).to_le_bytes()[..datatype.width() as usize])
                }
            }
        }
        Stretch { start, count, tile }
    }

    pub fn input(&self, rank: u32) -> Stretch {
        self.stretch(0, self.step.shape(self.ranks).send, Some(rank), 0)
    }

    /// The data that `rank` must receive. Empty for a rank that receives nothing.
    pub fn output(&self, rank: u32) -> impl Iterator<Item = Stretch> {
        let (count, root) = (self.step.shape(self.ranks).count, self.step.root);
        let own = u64::from(rank) * count;
        let from_each = |from| (0..self.ranks).map(|peer| (Some(peer), from)).collect();
        let sources: Vec<(Option<u32>, u64)> = match self.step.collective {
            Reduce | Gather if rank != root => Vec::new(),
            AllGather | Gather => from_each(0),
            Alltoall => from_each(own),
            Broadcast => vec![(Some(root), 0)],
            Scatter => vec![(Some(root), own)],
            Sendrecv => vec![(Some((rank + self.ranks - 1) % self.ranks), 0)],
            ReduceScatter => vec![(None, own)],
            _ => vec![(None, 0)],
        };
        let sources = (0..).zip(sources).filter(move |_| count > 0);
        sources.map(move |(at, (rank, from))| self.stretch(at * count, count, rank, from))
    }

    /// How many elements differ from the tile. `found` begins where a tile does.
    pub fn count_wrong(&self, tile: &[u8], found: &[u8]) -> u64 {
        let Step {
            collective,
            datatype,
            op,
            ..
        } = self.step;
        // NCCL scales each term of an average first, and rounds each time.
        let rounds = collective.reduces() && op == Op::Avg && datatype.is_floating();
        let slack = f64::from(self.ranks + 2) / datatype.exact_up_to() as f64;
        let is_close = |right: &[u8], found: &[u8]| {
            let right = datatype.decode(right);
            rounds && (datatype.decode(found) - right).abs() <= right * slack
        };
        let width = datatype.width() as usize;
        let differing = found.chunks(tile.len()).filter(|c| !tile.starts_with(c));
        let pairs = differing.flat_map(|chunk| tile.chunks(width).zip(chunk.chunks(width)));
        pairs.filter(|(a, b)| a != b && !is_close(a, b)).count() as u64
    }
}
