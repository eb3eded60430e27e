//! Limits from a fleet's own results.

use std::collections::BTreeMap;

use gpuwarden_bench::finding;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::hostlist;
use gpuwarden_policy::machine::Catalog;
use gpuwarden_policy::nccl::Collective;
use gpuwarden_policy::nccl::env::{DECISIVE, Env};
use gpuwarden_policy::text::{counted, one_line};
use gpuwarden_policy::units::{Rate, Size};
use serde::Serialize;

use crate::sweep::{Spread, Sweep};

pub const FEWEST_NODES: usize = 8;

/// The kind of run that a limit applies to.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Work {
    pub machine: Option<String>,
    pub nodes: u32,
    pub collective: String,
    pub size_bytes: u64,
    pub env: Env,
}

#[derive(Default)]
struct Figures {
    by_node: BTreeMap<String, f64>,
    /// The limit that applied when they were measured.
    fail_below: Option<f64>,
}

#[derive(Default)]
pub struct Samples(BTreeMap<Work, Figures>);

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Learned {
    #[serde(flatten)]
    pub work: Work,
    pub samples: usize,
    pub median: f64,
    pub deviation: f64,
    pub fail_below: f64,
    pub warn_below: f64,
    pub would_drain: Vec<String>,
}

/// Rounds down to three significant digits.
fn rounded(value: f64) -> f64 {
    let unit = 10f64.powf(value.log10().floor() - 2.0);
    format!("{:.2e}", (value / unit).floor() * unit)
        .parse()
        .unwrap_or(value)
}

impl Samples {
    /// Add the newest sweep first. A node's figure is its best in the newest sweep that measured
    /// it, since a partner can only slow it down.
    pub fn add(&mut self, sweep: &Sweep) {
        let mut own = Samples::default();
        for trial in sweep.trials.iter().filter(|trial| trial.nodes.len() == 2) {
            for (node, machine) in trial.nodes.iter().zip(&trial.machines) {
                own.note(node, machine, 2, &trial.finding);
                let alone = trial
                    .checks
                    .iter()
                    .filter(|found| found.node.as_ref() == Some(node));
                alone.for_each(|found| own.note(node, machine, 1, found));
            }
        }
        for (work, mut older) in own.0 {
            let figures = self.0.entry(work).or_default();
            older.by_node.append(&mut figures.by_node);
            (figures.by_node, figures.fail_below) =
                (older.by_node, figures.fail_below.or(older.fail_below));
        }
    }

    fn note(&mut self, node: &str, machine: &Option<String>, nodes: u32, found: &Finding) {
        let (Some(measured), Ok(collective)) =
            (found.measured, found.subject.parse::<Collective>())
        else {
            return;
        };
        let mut env = found.conditions.clone();
        env.retain(|name, _| DECISIVE.contains(&&**name));
        let work = Work {
            machine: machine.clone(),
            nodes,
            collective: collective.to_string(),
            size_bytes: measured.size_bytes,
            env,
        };
        let figures = self.0.entry(work).or_default();
        let best = figures.by_node.entry(node.to_owned()).or_default();
        (*best, figures.fail_below) = (best.max(measured.busbw), measured.fail_below);
    }

    /// A finding for each kind of run, with a limit if the results support one.
    pub fn learn(&self, published: &Catalog) -> Vec<(Finding, Option<Learned>)> {
        let each = self.0.iter().map(|(work, figures)| {
            let (found, learned) = learn(work, figures, published);
            let machine = work.machine.as_deref().unwrap_or("no profile");
            (
                found.about(format!(
                    "{machine}, {} on {}:",
                    work.collective,
                    counted(work.nodes, "node")
                )),
                learned,
            )
        });
        each.collect()
    }
}

fn learn(work: &Work, figures: &Figures, published: &Catalog) -> (Finding, Option<Learned>) {
    let refuse = |code, message: String, advice| {
        (finding(Verdict::Error, code, message).advise(advice), None)
    };
    let values: Vec<f64> = figures.by_node.values().copied().collect();
    let Some(spread) = Spread::of(&values).filter(|_| values.len() >= FEWEST_NODES) else {
        let message = format!(
            "{} measured, and a limit takes {FEWEST_NODES}",
            counted(values.len(), "node")
        );
        return refuse("too-few-samples", message, "Sweep more nodes of this kind.");
    };
    let Some(machine) = &work.machine else {
        let message = format!(
            "the median is {} GB/s, but a limit belongs to a profile",
            Rate(spread.median)
        );
        return refuse(
            "no-profile",
            message,
            "Give the nodes one (`gpuwarden init`), and sweep again.",
        );
    };
    let (fail_below, median) = (spread.floor(6.0, 0.9), Rate(spread.median));
    if fail_below <= spread.median / 2.0 {
        let message = format!(
            "the results scatter by {} GB/s around {median}, too widely for a limit",
            Rate(spread.deviation)
        );
        return refuse(
            "too-scattered",
            message,
            "See in `gpuwarden report` whether these are two kinds of node, or many bad ones.",
        );
    }
    let fail_below = rounded(fail_below);
    let slow = figures
        .by_node
        .iter()
        .filter(|(_, busbw)| **busbw < fail_below);
    let learned = Learned {
        work: work.clone(),
        samples: values.len(),
        median: spread.median,
        deviation: spread.deviation,
        fail_below,
        warn_below: rounded(spread.floor(4.0, 0.94)),
        would_drain: slow.map(|(node, _)| node.clone()).collect(),
    };
    let limits = published
        .find(machine)
        .into_iter()
        .flat_map(|machine| machine.limits_for(work.nodes, &work.env));
    let limit = limits
        .filter(|limit| limit.collective.to_string() == work.collective)
        .map(|limit| limit.fail_below.0)
        .next();
    let found = match limit.or(figures.fail_below).filter(|limit| spread.median < *limit) {
        Some(limit) => finding(Verdict::Warn, "fleet-below-published", format!("the median of {median} GB/s is under even the limit of {}", Rate(limit)))
            .advise("The whole fleet is slow. Look at the fabric, GPUDirect and the NCCL environment before you make that the norm."),
        None => finding(Verdict::Pass, "calibrated", format!("the median of {} is {median} GB/s", counted(values.len(), "node"))),
    };
    (found, Some(learned))
}

impl Learned {
    pub fn to_toml(&self) -> String {
        let Work {
            machine,
            nodes,
            collective,
            size_bytes,
            env,
        } = &self.work;
        let quoted = |text: &str| toml::Value::from(text).to_string();
        let machine = machine.as_deref().unwrap_or_default();
        let is_bare = machine
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        let key = if is_bare {
            machine.to_owned()
        } else {
            quoted(machine)
        };
        // Some collectives round the size down.
        let size = [size_bytes.next_power_of_two(), *size_bytes]
            .into_iter()
            .find(|size| size - size / 100 <= *size_bytes);
        let size = Size(size.unwrap_or(*size_bytes)).written();
        let drained = match &self.would_drain[..] {
            [] => "no node".to_owned(),
            names => one_line(&hostlist::fold(names), usize::MAX),
        };
        let env: Vec<String> = env
            .iter()
            .map(|(name, value)| format!("{name} = {}", quoted(value)))
            .collect();
        let env = if env.is_empty() {
            String::new()
        } else {
            format!("env = {{ {} }}\n", env.join(", "))
        };
        format!(
            "# This would drain {drained}.\n[[machines.{key}.limits]]\ncollective = \"{collective}\"\nnodes = {nodes}\nsize = \"{size}\"\n\
             fail_below = \"{}GB/s\"\nwarn_below = \"{}GB/s\"\n{env}derived = true\n\
             source = \"gpuwarden calibrate: {} nodes, median {} GB/s, deviation {}\"\n",
            self.fail_below,
            self.warn_below,
            self.samples,
            Rate(self.median),
            Rate(self.deviation)
        )
    }
}
