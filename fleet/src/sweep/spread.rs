//! Statistics that a few bad nodes do not move.

use gpuwarden_bench::workload::median;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Spread {
    pub median: f64,
    /// The standard deviation of a normal distribution with the same median absolute deviation.
    pub deviation: f64,
}

impl Spread {
    pub fn of(values: &[f64]) -> Option<Spread> {
        let middle = median(values.iter().copied())?;
        let distances = values.iter().map(|value| (value - middle).abs());
        Some(Spread {
            median: middle,
            deviation: 1.4826 * median(distances)?,
        })
    }

    /// The lower of `deviations` under the median and `share` of the median. Identical machines
    /// agree so closely that deviations alone would flag a trivial difference.
    pub fn floor(self, deviations: f64, share: f64) -> f64 {
        (self.median - deviations * self.deviation).min(share * self.median)
    }
}
