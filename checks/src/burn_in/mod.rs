//! A node's burn-in for `gpuwarden accept`: its settings, and what is gathered under load.

mod judge;
pub mod probe;

use std::collections::BTreeMap;
use std::num::NonZeroU32;

use gpuwarden_bench::workload::median;
use gpuwarden_bench::workload::training::Outcome;
use gpuwarden_policy::config::Section;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::units::Span;
use gpuwarden_policy::values::deadline;
pub use judge::{CHECK, COUNTERS, SLOWDOWNS, judge};
use serde::{Deserialize, Serialize};

use crate::gpu::Gpu;

/// A kernel log can name any number of devices.
const MOST_FINDINGS: usize = 100;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// How long each node is kept under load.
    #[serde(deserialize_with = "deadline")]
    pub time: Span,
    /// How much longer than its siblings a warm GPU may take for a step, in percent.
    pub max_lag_percent: NonZeroU32,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            time: Span::secs(3600),
            max_lag_percent: NonZeroU32::new(15).expect("it is not 0"),
        }
    }
}

impl Section for Settings {
    const KEY: &str = "accept";
}

/// What one node showed under load.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Load {
    pub seconds: u64,
    /// By PCI address.
    pub gpus: BTreeMap<String, GpuLoad>,
    /// The lowest bus bandwidth of the node's own benchmark, in GB/s.
    pub least_busbw: Option<f64>,
    /// The checks' warnings, errors and failures, each with the number of runs that gave it.
    pub seen: Vec<(Finding, u32)>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuLoad {
    pub title: String,
    pub uuid: Option<String>,
    pub readings: u32,
    /// How many of them showed each of [`SLOWDOWNS`], by its cause.
    pub slowed: BTreeMap<String, u32>,
    pub hottest_celsius: Option<u32>,
    pub most_watts: Option<f64>,
    /// By how much each of [`COUNTERS`] grew, by its name.
    pub growth: BTreeMap<String, u64>,
    /// For each round of training, its time for a step as a multiple of its siblings'.
    pub lags: Vec<f32>,
}

impl Load {
    pub fn add_findings(&mut self, findings: impl IntoIterator<Item = Finding>) {
        findings
            .into_iter()
            .for_each(|finding| self.add_finding(finding, 1));
    }

    /// `times` counts the measurements behind it.
    pub fn add_finding(&mut self, finding: Finding, times: u32) {
        let is_same = |(own, _): &&mut (Finding, u32)| {
            own.is_same_fault(&finding) && own.verdict == finding.verdict
        };
        let has_room = self.seen.len() < MOST_FINDINGS || finding.hard;
        match self.seen.iter_mut().find(is_same) {
            Some((_, count)) => *count += times,
            None if finding.verdict > Verdict::Pass && has_room => self.seen.push((finding, times)),
            None => {}
        }
    }

    /// Takes in one reading of the GPUs. `before` is the last one.
    pub fn add_reading(&mut self, gpus: &[Gpu], before: &[Gpu]) {
        for (address, gpu) in gpus
            .iter()
            .filter_map(|gpu| Some((gpu.pci_address.clone()?, gpu)))
        {
            let own = self.gpus.entry(address).or_default();
            (own.title, own.uuid) = (gpu.title(), gpu.uuid.clone());
            own.readings += 1;
            own.hottest_celsius = own.hottest_celsius.max(gpu.temperature_celsius);
            own.most_watts = greater(own.most_watts, gpu.power_watts);
            for slowdown in SLOWDOWNS
                .iter()
                .filter(|it| gpu.clock_reasons.unwrap_or(0) & it.bit != 0)
            {
                *own.slowed.entry(slowdown.cause.to_owned()).or_default() += 1;
            }
            // A link that comes up adds its old errors to the sum.
            let earlier = before
                .iter()
                .find(|it| it.uuid == gpu.uuid && it.nvlinks == gpu.nvlinks);
            for counter in &COUNTERS {
                let counts = earlier.and_then(counter.read).zip((counter.read)(gpu));
                if let Some((old, new)) = counts.filter(|(old, new)| new > old) {
                    let sum = own.growth.entry(counter.name.to_owned()).or_default();
                    *sum = sum.saturating_add(new - old);
                }
            }
        }
    }

    pub fn add_training(&mut self, outcome: &Outcome) {
        let time = |rank: usize| {
            median(
                outcome
                    .steps
                    .iter()
                    .filter_map(|step| Some(step.get(rank)?.seconds)),
            )
        };
        let ranks = || outcome.devices.iter().enumerate();
        for (rank, device) in ranks() {
            let siblings = ranks().filter(|(other, it)| *other != rank && it.model == device.model);
            if let Some((own, usual)) = time(rank)
                .zip(median(siblings.filter_map(|(other, _)| time(other))))
                .filter(|it| it.1 > 0.0)
            {
                let gpu = self.gpus.entry(device.pci_address.clone()).or_default();
                gpu.title = device.to_string();
                gpu.lags.push((own / usual) as f32);
            }
        }
    }

    /// Adds a later part of the same burn-in.
    pub fn absorb(&mut self, later: Load) {
        self.seconds += later.seconds;
        self.add_busbw(later.least_busbw);
        for (finding, times) in later.seen {
            self.add_finding(finding, times);
        }
        for (address, gpu) in later.gpus {
            let own = self.gpus.entry(address).or_default();
            (own.title, own.uuid) = (gpu.title, gpu.uuid.or(own.uuid.take()));
            own.readings += gpu.readings;
            own.hottest_celsius = own.hottest_celsius.max(gpu.hottest_celsius);
            own.most_watts = greater(own.most_watts, gpu.most_watts);
            gpu.slowed
                .into_iter()
                .for_each(|(cause, count)| *own.slowed.entry(cause).or_default() += count);
            for (name, by) in gpu.growth {
                let sum = own.growth.entry(name).or_default();
                *sum = sum.saturating_add(by);
            }
            own.lags.extend(gpu.lags);
        }
    }

    pub fn add_busbw(&mut self, busbw: Option<f64>) {
        self.least_busbw = self.least_busbw.into_iter().chain(busbw).reduce(f64::min);
    }
}

fn greater(a: Option<f64>, b: Option<f64>) -> Option<f64> {
    a.into_iter().chain(b).reduce(f64::max)
}

impl GpuLoad {
    /// How many percent longer than its siblings it took in the first round, and in the last third of
    /// the rounds. That takes three rounds, so that one slow round decides nothing.
    pub fn lag_percent(&self) -> Option<(f64, f64)> {
        let late = self
            .lags
            .len()
            .checked_sub((self.lags.len() / 3).max(2))
            .filter(|at| *at > 0)?;
        // Negation picks the lower of two middle values.
        let warm = -median(self.lags[late..].iter().map(|lag| -f64::from(*lag)))?;
        Some((
            (f64::from(self.lags[0]) - 1.0) * 100.0,
            (warm - 1.0) * 100.0,
        ))
    }
}
