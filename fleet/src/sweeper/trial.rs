//! One job of a sweep, as each of its nodes runs it.

use anyhow::{Context, Result};
use gpuwarden_bench::workload::Engine;
use gpuwarden_checks::bandwidth;
use gpuwarden_checks::checker::Checker;
use gpuwarden_checks::gpu::probe::usage;
use gpuwarden_checks::gpu::usage::Usage;
use gpuwarden_host::{config, node, record, trust};
use gpuwarden_policy::record::Input;
use gpuwarden_policy::units::Span;
use serde::{Deserialize, Serialize};

use super::own_checks::{self, Checks};
use super::task_report::TaskReport;
use crate::SECTIONS;
use crate::measure::{Method, measure, obstacle};

#[derive(Serialize, Deserialize)]
pub struct JobSpec {
    pub engine: Engine,
    pub timeout: Span,
    /// `None` leaves the rails out.
    pub rail_bytes: Option<u64>,
    /// The nodes that then run single-node checks.
    pub checks: Vec<(String, Checks)>,
    /// The suspect node, and for how many more seconds the sweep may drain it.
    #[serde(default)]
    pub suspect: Option<(String, u64)>,
    /// The nodes that a retest has undrained, each with the reason and the time of its drain.
    #[serde(default)]
    pub retested: Vec<(String, String, u64)>,
}

pub fn serve(args: &[String]) -> Result<()> {
    let order: JobSpec = serde_json::from_str(args.first().context("no order")?)?;
    let node = node::name();
    let config = config::load(None, &node, &SECTIONS);
    let benchmark = config
        .as_ref()
        .map_err(|error| anyhow::anyhow!("{error:#}"))
        .and_then(bandwidth::benchmark);
    let machine = benchmark
        .iter()
        .flat_map(|benchmark| benchmark.machine)
        .map(|machine| machine.name.clone())
        .next();
    let snoozes = record::read().record.snoozes;
    TaskReport::Arrived { machine, snoozes }.tell(&node);
    let benchmark = benchmark.with_context(|| format!("on {node}"))?;
    tell_record(&Checker::new(benchmark.config, &node), &order);
    let look_for_others = |was_before| {
        if let Usage::InUse(why) | Usage::Unknown(why) = usage(benchmark.config, &|| false) {
            TaskReport::Disturbed { why, was_before }.tell(&node);
        }
    };
    if let Some(why) = obstacle(&benchmark, order.timeout) {
        let was_before = true;
        TaskReport::Disturbed { why, was_before }.tell(&node);
    }
    look_for_others(true);
    let method = Method {
        engine: order.engine,
        timeout: order.timeout,
        rail_bytes: order.rail_bytes,
    };
    let measured = measure(&benchmark, &method).with_context(|| format!("on {node}"))?;
    look_for_others(false);
    if let Some(measurement) = measured.filter(|_| benchmark.task.id == 0) {
        TaskReport::Measured(measurement.into()).tell(&node);
    }
    let checks = order
        .checks
        .iter()
        .find(|(name, _)| *name == node)
        .map(|(_, checks)| *checks);
    let (findings, expire_at) = own_checks::run(benchmark.config, &node, checks);
    TaskReport::Checked {
        findings,
        expire_at,
    }
    .tell(&node);
    Ok(())
}

/// Tells the node's record that the sweep may drain it or is retesting it. The health check would
/// not find out, since on a healthy node it does not ask Slurm for the node's state.
fn tell_record(checker: &Checker, order: &JobSpec) {
    let own = &checker.slurm.node;
    let suspect = order.suspect.iter().filter(|(node, _)| node == own);
    let suspect = suspect.map(|(_, seconds)| Input::SweepMayDrain {
        until: node::now() + seconds,
    });
    let retested = order.retested.iter().filter(|(node, ..)| node == own);
    let retested = retested.map(|(_, reason, since)| Input::Retest {
        reason: reason.clone(),
        since: *since,
    });
    for input in suspect.chain(retested).filter(|_| trust::is_root()) {
        checker.tell(input, false);
    }
}
