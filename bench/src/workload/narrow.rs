//! Finding the GPU that makes a node slow, or makes it return wrong values.
//!
//! Each GPU is tested alone, and in a pair with each of its two neighbours in a ring. It is blamed
//! if both of its pairs are bad, unless the same is true of both neighbours.

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::machine::per_gpu::Limits;
use gpuwarden_policy::units::Rate;
use serde::{Deserialize, Serialize};

use super::per_gpu::{self, Reading};

/// A pair under this share of the best is slow.
const FAIR_SHARE: f64 = 0.9;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    pub busbw: f64,
    pub is_wrong: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Diagnosis {
    pub gpus: Vec<Reading>,
    /// In the order of [`pairs`].
    pub pairs: Vec<Pair>,
}

/// The pairs of neighbours to test. With only two GPUs there are none, as there is nothing to compare.
pub fn pairs(gpus: usize) -> Vec<[usize; 2]> {
    let ring = (0..gpus).map(|first| [first, (first + 1) % gpus]);
    ring.filter(|_| gpus > 2).collect()
}

impl Diagnosis {
    /// The GPUs whose two pairs are both bad, except those between two other such GPUs. Empty if
    /// every pair is bad.
    fn common_to(&self, is_bad: impl Fn(&Pair) -> bool) -> Vec<usize> {
        let count = self.pairs.len();
        if count != self.gpus.len() || self.pairs.iter().all(&is_bad) {
            return Vec::new();
        }
        let spoils = |gpu: usize| {
            is_bad(&self.pairs[gpu % count]) && is_bad(&self.pairs[(gpu + count - 1) % count])
        };
        // Between two bad GPUs, a sound one looks no different from a third.
        let is_flanked = |gpu: usize| spoils(gpu + 1) && spoils(gpu + count - 1);
        (0..count)
            .filter(|gpu| spoils(*gpu) && !is_flanked(*gpu))
            .collect()
    }

    fn names(&self, gpus: &[usize]) -> String {
        let names = gpus.iter().map(|gpu| self.gpus[*gpu].device.to_string());
        names.collect::<Vec<_>>().join(" and ")
    }

    /// Adds the faulty GPU's name, if one stands out, to a finding about the whole node.
    pub fn narrow(&self, mut found: Finding, limits: &Limits) -> Finding {
        let mut alone = per_gpu::judge(&self.gpus, limits);
        alone.sort_by_key(|finding| std::cmp::Reverse((finding.hard, finding.verdict)));
        let alone = alone
            .into_iter()
            .next()
            .filter(|f| f.verdict > Verdict::Pass);
        let corrupting = self.common_to(|pair| pair.is_wrong);
        let rates = || self.pairs.iter().map(|pair| pair.busbw);
        let (best, worst) = (
            rates().fold(0.0, f64::max),
            rates().fold(f64::MAX, f64::min),
        );
        // If one pair is far slower than the rest, lower the threshold to ignore slightly slow ones.
        let slow_below = (best * FAIR_SHARE).min((best * worst).sqrt());
        let slow = self.common_to(|pair| pair.busbw < slow_below);
        let is_about_values = found.code == "wrong-values";
        let before = found.clone();
        let (cause, advice) = match &alone {
            Some(alone) if alone.hard && self.gpus.iter().any(|gpu| gpu.wrong_bytes == 0) => {
                (found.code, found.hard) = (alone.code.clone(), true);
                (alone.fact(), alone.diagnosis())
            }
            _ if !corrupting.is_empty() => {
                (found.code, found.hard) = ("wrong-values".into(), true);
                let advice = Advice::hardware(
                    Remedy::Replace,
                    "Run no jobs here. Look for Xids and ECC errors, and have that GPU replaced.",
                );
                (
                    format!("{} corrupts what it sends", self.names(&corrupting)),
                    advice,
                )
            }
            // If every pair is wrong, NCCL may be at fault. Every node has the same build, so the
            // failure is made soft, and the drain budget applies.
            _ if is_about_values
                && !self.pairs.is_empty()
                && self.pairs.iter().all(|p| p.is_wrong) =>
            {
                found.hard = false;
                let advice = Advice::software(
                    Remedy::None,
                    "No one GPU explains it. Try another release of NCCL, then suspect the NVSwitches.",
                );
                ("so does every pair of GPUs".into(), advice)
            }
            _ if is_about_values => ("no one GPU repeats it".into(), before.diagnosis()),
            _ if !slow.is_empty() => {
                let own = Rate(self.pairs[slow[0]].busbw);
                let cause = format!(
                    "{} is slow: {own} GB/s in a pair, others {}",
                    self.names(&slow),
                    Rate(best)
                );
                let advice = Advice::hardware(
                    Remedy::None,
                    "Check that GPU's NVLinks (nvidia-smi nvlink -s) and clocks, or in loopback its NIC.",
                );
                (cause, advice)
            }
            Some(alone) => (alone.fact(), alone.diagnosis()),
            None => ("no one GPU stands out".into(), before.diagnosis()),
        };
        found.message += &format!("; {cause}");
        found.diagnose(advice)
    }
}
