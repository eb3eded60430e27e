//! The axes of the charts. Positions are percentages of the plot, so that a chart can have any
//! width while its text keeps its size.

use gpuwarden_policy::finding::Measured;
use gpuwarden_policy::units::{Rate, Size};

pub struct Axis {
    pub low: f64,
    pub high: f64,
    pub is_log: bool,
    pub ticks: Vec<Tick>,
}

pub struct Tick {
    pub at: f64,
    pub label: String,
}

/// The limits of a chart, where they fall on its axis.
#[derive(Default)]
pub struct Limits {
    pub fail: Option<Tick>,
    pub warn: Option<Tick>,
}

/// As many labels as fit side by side on a phone.
const MOST_STEPS: f64 = 4.0;

pub fn percent(part: f64) -> f64 {
    if part.is_nan() {
        return 0.0;
    }
    (part.clamp(0.0, 1.0) * 1e4).round() / 100.0
}

impl Axis {
    fn new(low: f64, high: f64, is_log: bool, ticks: Vec<(f64, String)>) -> Axis {
        let mut axis = Axis {
            low,
            high,
            is_log,
            ticks: Vec::new(),
        };
        for (value, label) in ticks {
            let at = axis.at(value);
            axis.ticks.push(Tick { at, label });
        }
        axis
    }

    /// From one round figure to another, in steps of at least `finest`.
    pub fn linear(low: f64, high: f64, finest: f64) -> Axis {
        let (low, high) = (low.clamp(0.0, 1e6), high.clamp(0.0, 1e6));
        let rough = ((high - low) / (MOST_STEPS + 1.0)).max(finest);
        let decade = 10f64.powf(rough.log10().floor());
        let mut steps = [1.0, 2.0, 5.0].map(|times| times * decade).into_iter();
        let step = steps.find(|step| *step >= rough).unwrap_or(10.0 * decade);
        let first = (low / step).floor();
        let count = ((high / step).ceil() - first).max(1.0);
        let values = (0..=count as u32).map(|n| (first + f64::from(n)) * step);
        let ticks = values.map(|value| (value, Rate(value).to_string()));
        Axis::new(first * step, (first + count) * step, false, ticks.collect())
    }

    /// An axis for numbers of nodes. It is logarithmic if a bar for one node would be too short to see.
    pub fn counts(most: usize) -> Axis {
        if most <= 40 {
            return Axis::linear(0.0, most as f64, 1.0);
        }
        let powers = (0..=most.ilog10()).map(|power| 10usize.pow(power));
        let ticks = powers.map(|count| (count as f64, count.to_string()));
        Axis::new(0.5, most as f64 * 1.2, true, ticks.collect())
    }

    /// An axis for message sizes, labelled in powers of two from the largest down, since limits
    /// apply to the large sizes.
    pub fn sizes(smallest: u64, largest: u64) -> Axis {
        let power = |size: u64| (size.max(1) as f64).log2();
        let (first, last) = (power(smallest), power(largest));
        if last - first < 1.0 {
            let ticks = vec![(largest as f64, Size(largest).to_string())];
            return Axis::new((last - 2.0).exp2(), (last + 1.0).exp2(), true, ticks);
        }
        // Collectives that share the data among the ranks round each size down a little.
        let (first_label, last_label) = ((first - 0.05).ceil(), (last + 0.05).floor().min(63.0));
        let step = ((last - first) / MOST_STEPS).ceil() as usize;
        let powers = (first_label as u32..=last_label as u32).rev().step_by(step);
        let ticks = powers.map(|power| ((1u64 << power) as f64, Size(1 << power).to_string()));
        let margin = (last - first) * 0.02;
        let (low, high) = ((first - margin).exp2(), (last + margin).exp2());
        Axis::new(low, high, true, ticks.collect())
    }

    pub fn at(&self, value: f64) -> f64 {
        let scaled = |value: f64| if self.is_log { value.ln() } else { value };
        percent((scaled(value) - scaled(self.low)) / (scaled(self.high) - scaled(self.low)))
    }

    /// The same axis running down the page, as SVG counts.
    pub fn upright(mut self) -> Axis {
        (self.low, self.high) = (self.high, self.low);
        for tick in &mut self.ticks {
            tick.at = percent(1.0 - tick.at / 100.0);
        }
        self
    }

    pub fn limits(&self, measured: Option<Measured>) -> Limits {
        let tick = |limit: f64| Tick {
            at: self.at(limit),
            label: Rate(limit).to_string(),
        };
        measured.map_or(Limits::default(), |measured| Limits {
            fail: measured.fail_below.map(tick),
            warn: measured.warn_below.map(tick),
        })
    }
}

pub fn limit_figures(measured: Option<Measured>) -> impl Iterator<Item = f64> {
    let both = measured.map(|it| [it.fail_below, it.warn_below]);
    both.into_iter().flatten().flatten()
}

/// A key for grouping the results that have the same limits.
pub fn limit_key(measured: Option<Measured>) -> Vec<u64> {
    limit_figures(measured).map(f64::to_bits).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn a_linear_axis_holds_its_figures_with_few_labels(low in 0.0..1e3, span in 0.0..1e3) {
            let axis = Axis::linear(low, low + span, 0.01);
            prop_assert!(axis.low <= low && low + span <= axis.high);
            prop_assert!((2..=7).contains(&axis.ticks.len()));
        }

        #[test]
        fn any_figure_has_a_place_on_any_axis(a: f64, b: f64, c: f64, sizes: [u64; 2]) {
            let by_size = Axis::sizes(sizes[0].min(sizes[1]), sizes[0].max(sizes[1]));
            for axis in [Axis::linear(a, b, 0.01), by_size] {
                prop_assert!((0.0..=100.0).contains(&axis.at(c)));
                prop_assert!((1..=7).contains(&axis.ticks.len()));
            }
        }
    }
}
