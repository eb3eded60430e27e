//! What a row's figures give away when the log names no collective.

use gpuwarden_policy::nccl::Collective::{self, *};

use super::run::{DATATYPES, Row};

impl Row {
    /// The collectives that could have printed this row. Empty if it cannot be told.
    pub fn possible_collectives(&self, ranks: Option<u32>) -> Vec<Collective> {
        let rooted = self.root.is_some_and(|root| root >= 0);
        let factor_is_one = self.bus_factor().map(|factor| (factor - 1.0).abs() < 0.02);
        // alltoall and sendrecv cannot run in place, and print N/A there even when checking.
        let checks = [self.out_of_place, self.in_place].map(|p| p.is_some_and(|p| p.is_checked()));
        let either = |in_place: Collective, never_in_place: Collective| match checks {
            [true, true] => vec![in_place],
            [true, false] => vec![never_in_place],
            _ => vec![in_place, never_in_place],
        };
        match (self.shares().is_some(), rooted, self.reduces()) {
            (true, true, _) => vec![Gather, Scatter],
            (true, false, true) => vec![ReduceScatter],
            (true, false, false) if self.root.is_some() && self.redop.is_none() => {
                if factor_is_one == Some(true) {
                    vec![Hypercube]
                } else {
                    either(AllGather, Alltoall)
                }
            }
            (true, false, false) => either(AllGather, Alltoall),
            (false, true, true) => vec![Reduce],
            (false, true, false) => vec![Broadcast],
            (false, false, true) => match (factor_is_one, ranks) {
                (Some(true), Some(3..)) => vec![Sendrecv],
                (Some(true), _) => either(AllReduce, Sendrecv),
                _ if self.bus_factor().is_some_and(|factor| factor > 1.0) => vec![AllReduce],
                _ => Vec::new(),
            },
            (false, false, false) => Vec::new(),
        }
    }

    /// The number of ranks that the figures imply.
    pub fn implied_ranks(&self, collective: Collective) -> Option<u32> {
        match collective {
            AllReduce => self.all_reduce_ranks(),
            _ => self.shares(),
        }
    }

    /// On one rank, busbw is either 0 or equal to algbw.
    pub(super) fn needs_several_ranks(&self) -> bool {
        self.bus_factor()
            .is_some_and(|factor| factor > 0.0 && (factor - 1.0).abs() >= 0.02)
    }

    /// Where `count` is per rank, how many such shares make up `size`.
    fn shares(&self) -> Option<u32> {
        let (_, width) = DATATYPES.iter().find(|(name, _)| *name == self.datatype)?;
        let shares = self
            .size_bytes
            .checked_div(self.count.checked_mul(*width)?)?;
        u32::try_from(shares).ok().filter(|shares| *shares > 1)
    }

    /// Solves factor = 2(n-1)/n, where the printed digits pin n down.
    fn all_reduce_ranks(&self) -> Option<u32> {
        let placement = self.placements().next()?;
        let solve = |side: f64| {
            let rounding = |figure: f64| side * f64::max(0.005, figure * 5e-5);
            let (algbw, busbw) = (placement.algbw, placement.busbw);
            2.0 / (2.0 - (busbw + rounding(busbw)) / (algbw - rounding(algbw)))
        };
        let (fewest, most) = (solve(-1.0).ceil(), solve(1.0).floor());
        (fewest == most && fewest >= 2.0).then_some(fewest as u32)
    }

    /// busbw over algbw, unless two decimals leave too few digits for it.
    fn bus_factor(&self) -> Option<f64> {
        let placement = self.placements().next()?;
        (placement.algbw >= 0.5).then(|| placement.busbw / placement.algbw)
    }
}
