//! The verdict on the built-in training loop.

use std::collections::BTreeMap;

use gpuwarden_bench::workload::training::{Outcome, Step};
use gpuwarden_bench::workload::{Trouble, median};
use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::text::counted;
use gpuwarden_policy::units::Span;

use super::{Settings, finding, lasting, usual_time};

const CORRUPT: Advice = Advice::hardware(
    Remedy::Replace,
    "That GPU computes wrongly with no error shown, so run no jobs here. \
    Run NVIDIA's field diagnostic, and have it replaced.",
);

/// `limit` is the profile's step time limit, which applies unless `training.max_step_time` is set.
pub fn judge(outcome: &Outcome, settings: &Settings, limit: Option<Span>) -> Finding {
    Run(outcome).judge(settings, limit)
}

struct Run<'a>(&'a Outcome);

impl Run<'_> {
    fn judge(&self, settings: &Settings, limit: Option<Span>) -> Finding {
        let corruption = (1..)
            .zip(&self.0.steps)
            .find_map(|(number, step)| self.corruption(number, step));
        let found = corruption
            .or_else(|| self.0.trouble.as_ref().map(Trouble::finding))
            .or_else(|| self.learning())
            .unwrap_or_else(|| self.speed(settings, settings.max_step_time.or(limit)));
        let found = found.under(&self.0.versions, &self.0.log.env);
        Finding {
            check: gpuwarden_policy::finding::Check::Training.name().to_owned(),
            ..found.about("training")
        }
    }

    /// Groups the ranks by GPU model and multiprocessor count, because cuBLAS promises
    /// bit-identical results only within such a group.
    fn kinds(&self) -> Vec<Vec<usize>> {
        let mut kinds = BTreeMap::<_, Vec<usize>>::new();
        for (rank, gpu) in self.0.devices.iter().enumerate() {
            kinds
                .entry((&gpu.model, gpu.multiprocessors))
                .or_default()
                .push(rank);
        }
        kinds.into_values().collect()
    }

    fn names(&self, ranks: &[usize]) -> String {
        let hosts_differ = self
            .0
            .devices
            .iter()
            .any(|gpu| gpu.host != self.0.devices[0].host);
        let name = |rank: &usize| match &self.0.devices[*rank] {
            gpu if hosts_differ => format!("{gpu} of {}", gpu.host),
            gpu => gpu.to_string(),
        };
        ranks.iter().map(name).collect::<Vec<_>>().join(" and ")
    }

    fn corruption(&self, number: usize, step: &[Step]) -> Option<Finding> {
        let gradients = |rank: usize| step[rank].shared.to_vec();
        let weights = |rank: usize| vec![step[rank].weights];
        let kinds = self.kinds();
        let mut in_gradients = kinds
            .iter()
            .filter_map(|kind| self.dissent(kind, gradients, "gradient", number));
        let mut in_weights = kinds
            .iter()
            .filter_map(|kind| self.dissent(kind, weights, "weights", number));
        in_gradients.next().or_else(|| in_weights.next())
    }

    fn dissent(
        &self,
        kind: &[usize],
        digests: impl Fn(usize) -> Vec<u64>,
        what: &str,
        number: usize,
    ) -> Option<Finding> {
        let all: Vec<u64> = kind.iter().flat_map(|rank| digests(*rank)).collect();
        let votes = |digest: &u64| all.iter().filter(|other| *other == digest).count();
        let usual = *all.iter().max_by_key(|digest| votes(digest))?;
        let differs = |rank: &usize| digests(*rank).iter().any(|digest| *digest != usual);
        let odd: Vec<usize> = kind.iter().copied().filter(differs).collect();
        let message = |ranks| {
            format!(
                "computed a different result from the same input on {} ({what}, step {number})",
                self.names(ranks)
            )
        };
        Some(match kind.len() {
            _ if odd.is_empty() => return None,
            _ if 2 * votes(&usual) > all.len() => {
                finding(Verdict::Fail, "silent-corruption", message(&odd)).hard().diagnose(CORRUPT)
            }
            1 | 2 => finding(Verdict::Fail, "silent-corruption", message(kind))
                .advise("Too few GPUs agree to rule the libraries out. Try another node, then run NVIDIA's field diagnostic."),
            _ => finding(Verdict::Error, "not-reproducible", format!("gave other bits on most GPUs ({what}, step {number})"))
                .diagnose(Advice::software(Remedy::None, "That points to the libraries, not to a GPU. Try another release of cuBLAS or NCCL.")),
        })
    }

    fn losses(&self) -> Option<(f64, f64)> {
        let mean = |step: &Vec<Step>| {
            Some(step.iter().map(|s| s.loss).sum::<Option<f64>>()? / step.len() as f64)
        };
        Some((mean(self.0.steps.first()?)?, mean(self.0.steps.last()?)?))
    }

    fn learning(&self) -> Option<Finding> {
        let message = match self.losses() {
            Some((first, last)) if last < first => return None,
            Some((first, last)) => {
                format!("did not learn: the loss went from {first:.4} to {last:.4}")
            }
            None => "did not learn: the loss is no finite number".to_owned(),
        };
        let advice = "Run `gpuwarden bench`, which names a GPU that corrupts what it sends.";
        Some(finding(Verdict::Fail, "loss-not-falling", message).advise(advice))
    }

    fn speed(&self, settings: &Settings, limit: Option<Span>) -> Finding {
        const ADVICE: Advice = Advice::hardware(
            Remedy::None,
            "Check its clocks, temperature and power limit (nvidia-smi -q -d PERFORMANCE,POWER).",
        );
        let time = |rank: &usize| {
            let seconds: Vec<f64> = self
                .0
                .steps
                .iter()
                .map(|step| step[*rank].seconds)
                .collect();
            usual_time(&seconds).unwrap_or(0.0)
        };
        let mut longest = 0.0;
        for kind in self.kinds() {
            let slowest = *kind
                .iter()
                .max_by(|a, b| time(a).total_cmp(&time(b)))
                .expect("a kind has a GPU");
            let own = time(&slowest);
            let fact = format!(
                "takes {} a step on {}",
                lasting(own),
                self.names(&[slowest])
            );
            // Negation picks the faster of two middle values, so that slow GPUs do not hide each other.
            let usual = -median(kind.iter().map(|rank| -time(rank))).unwrap_or(0.0);
            if own > usual * (1.0 + f64::from(settings.max_lag_percent) / 100.0) {
                let message = format!("{fact}, {} on its siblings", lasting(usual));
                return finding(Verdict::Fail, "gpu-lags", message).diagnose(ADVICE);
            }
            if let Some(limit) = limit.filter(|limit| own > limit.0.as_secs_f64()) {
                return finding(
                    Verdict::Fail,
                    "slow-steps",
                    format!("{fact}, limit {limit}"),
                )
                .diagnose(ADVICE);
            }
            longest = own.max(longest);
        }
        let (first, last) = self.losses().unwrap_or_default();
        let message = format!(
            "{} on {}, {} each, loss from {first:.4} to {last:.4}",
            counted(self.0.steps.len(), "step"),
            counted(self.0.devices.len(), "GPU"),
            lasting(longest)
        );
        finding(Verdict::Pass, "trained", message)
    }
}
