//! One job of a sweep, as each of its nodes runs it.

use std::time::Instant;

use anyhow::{Context, Result};
use gpuwarden_bench::benchmark::Benchmark;
use gpuwarden_bench::launch::Launch;
use gpuwarden_bench::nccl_tests::{NodeFault, Run};
use gpuwarden_bench::team::{RankResult, Team, WorkerSetup};
use gpuwarden_bench::workload::{Cause, Engine, Flags, Series, Task, Trouble};
use gpuwarden_bench::{finding, runs};
use gpuwarden_checks::active::FABRIC_STARTING;
use gpuwarden_checks::bandwidth;
use gpuwarden_checks::checker::Checker;
use gpuwarden_checks::gpu::probe::{self, fabric, usage};
use gpuwarden_checks::gpu::usage::Usage;
use gpuwarden_host::command::End;
use gpuwarden_host::{config, node, record, trust};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::nccl::env::Env;
use gpuwarden_policy::nccl::{Collective, env};
use gpuwarden_policy::record::Input;
use gpuwarden_policy::units::Span;
use serde::{Deserialize, Serialize};

use super::own_checks::{self, Checks};
use super::task_report::{Measurement, TaskReport};
use crate::SECTIONS;
use crate::sweep::{Point, Rail};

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
    let measured = measure(&benchmark, &order).with_context(|| format!("on {node}"))?;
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

/// Why this node's result will say nothing about its health.
fn obstacle(benchmark: &Benchmark, timeout: Span) -> Option<String> {
    let awaits_fabric = || {
        let setup = WorkerSetup {
            library_dirs: benchmark.library_dirs.clone(),
            envs: vec![benchmark.env(&Env::new())],
            devices: Vec::new(),
        };
        let mut alone = Team::new(&Task::default(), setup, timeout).ok()?;
        let refusal = alone.start_workers(0, Some(1), false).err()?;
        (refusal.cause.node_fault()? == NodeFault::FabricNotReady).then(|| FABRIC_STARTING.into())
    };
    probe::mig(benchmark.config)
        .or_else(|| fabric::may_be_starting(benchmark.config).then(awaits_fabric)?)
}

/// The index of the team's second environment, which keeps NCCL off multi-node NVLink.
const RAILS: usize = 1;

/// Measures the rails with new workers, because NCCL reads its environment only once.
fn rails_afresh(team: &mut Team, bytes: u64) -> RankResult<Vec<f64>> {
    team.start_workers(RAILS, None, true)?;
    let rates = runs::rails(team, bytes)?;
    if team.log.remarks.multi_node_nvlink {
        let cause = Cause::set_up(
            "not-through-nics",
            "NCCL joined the nodes by NVLink",
            "Install NCCL 2.21 or later, which can be told not to.",
        );
        return Err(Trouble::general("timing its rail", cause).into());
    }
    Ok(rates)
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

/// Four message sizes, up to that of the limit. A group with no limit of its own uses a pair's test.
fn series(benchmark: &Benchmark) -> Series {
    let env = benchmark.env(&Env::new());
    let limits = [benchmark.task.nodes, 2].map(|nodes| {
        benchmark
            .machine
            .map(|machine| machine.limits_for(nodes, &env))
    });
    let limit = limits.into_iter().flatten().flatten().next();
    let size = limit
        .map_or(
            benchmark.config.get::<bandwidth::Settings>().size,
            |limit| limit.size,
        )
        .0;
    let mut series = Series::at(
        limit.map_or(Collective::AllReduce, |limit| limit.collective),
        size,
    );
    if size.is_multiple_of(64) && size >= 64 << 10 {
        (series.min_bytes, series.step_factor) = (size / 64, 4);
    }
    series
}

fn measure(benchmark: &Benchmark, order: &JobSpec) -> Result<Option<Measurement>> {
    let (series, more) = (series(benchmark), Env::new());
    let has_rails = order.rail_bytes.filter(|_| benchmark.task.nodes == 2);
    let needs_team = order.engine == Engine::BuiltIn || has_rails.is_some();
    let mut team = if needs_team {
        benchmark.team([&more, &env::rails()], order.timeout)?
    } else {
        None
    };
    team.iter_mut()
        .for_each(|team| team.deadline = Some(Instant::now() + order.timeout.0));
    let ((mut finding, run), rails) = match (order.engine, team) {
        (Engine::BuiltIn, None) => return Ok(None),
        (Engine::BuiltIn, Some(mut team)) => {
            let outcome = runs::series(&mut team, 0, &series, |_| {});
            let found = outcome.judge(false, |run| benchmark.judge(run, series.collective, &more));
            let rails = has_rails
                .filter(|_| outcome.trouble.is_none())
                .map(|bytes| match outcome.log.remarks.multi_node_nvlink {
                    true => rails_afresh(&mut team, bytes),
                    false => runs::rails(&mut team, bytes),
                });
            ((found, Some(outcome.run())), rails)
        }
        (Engine::NcclTests, team) => {
            let alone = |(mut team, bytes): (Team, u64)| rails_afresh(&mut team, bytes);
            let rails = team.zip(has_rails).map(alone);
            (nccl_tests(benchmark, &series, order.timeout)?, rails)
        }
    };
    let rails = match rails.transpose() {
        Ok(rates) => rates.unwrap_or_default(),
        Err(trouble) => {
            match trouble.cause {
                Cause::SetUp { .. } => {
                    _ = finding
                        .conditions
                        .insert("rails".into(), trouble.finding().message)
                }
                _ if finding.verdict < Verdict::Error => finding = trouble.finding().about("rails"),
                _ => {}
            }
            Vec::new()
        }
    };
    let rail = |(gpu, busbw)| Rail {
        gpu,
        network: benchmark
            .machine
            .and_then(|machine| machine.network_of(gpu)),
        busbw,
    };
    let rows = run
        .iter()
        .flat_map(|run| &run.rows)
        .filter(|row| row.busbw().is_finite());
    Ok(Some(Measurement {
        collective: series.collective,
        finding,
        curve: rows
            .map(|row| Point {
                size_bytes: row.size_bytes,
                busbw: row.busbw(),
            })
            .collect(),
        rails: (0..).zip(rails).map(rail).collect(),
    }))
}

/// Every task runs the program, and MPI joins them.
fn nccl_tests(
    benchmark: &Benchmark,
    series: &Series,
    timeout: Span,
) -> Result<(Finding, Option<Run>)> {
    let (launch, more, collective) = (
        Launch::new(benchmark, timeout),
        Env::new(),
        series.collective,
    );
    let names = ["_perf_mpi", "_perf"].map(|end| format!("{collective}{end}"));
    let name = &names[usize::from(launch.find(&names[0]).is_err())];
    let flags = [
        ('b', series.min_bytes),
        ('e', series.max_bytes),
        ('f', 4),
        ('w', 5),
        ('n', 20),
        ('c', 1),
    ];
    let flags: Flags = flags.map(|(flag, value)| (flag, value.to_string())).into();
    let started = Instant::now();
    let output = launch.run_logged(&launch.command_line(name, &flags, &more)?, &more)?;
    // The partner's deadline may come a moment before ours, and NCCL then reports a lost peer.
    let is_overdue = started.elapsed() > timeout.0.mul_f64(0.9);
    let judged = launch
        .judge(&output, collective, &more)?
        .into_iter()
        .max_by_key(|(found, _)| found.verdict);
    let (found, run) = judged.expect("even no table has a finding");
    let ranks = run.as_ref().and_then(|run| run.ranks.count);
    let has_hung =
        matches!(output.end, End::TimedOut(_)) || (is_overdue && found.code == "nccl-failure");
    let problem = match has_hung {
        true if !found.hard => finding(
            Verdict::Error,
            "hang",
            format!("hung: {name} {}", End::TimedOut(timeout)),
        )
        .advise("Look for Xids and link errors in the kernel logs."),
        // Without MPI the bandwidth is that of a single node, and would wrongly pass.
        _ if ranks.is_some_and(|ranks| ranks as usize <= launch.gpus()) => finding(
            Verdict::Error,
            "not-joined",
            format!("ran on each node alone: {name} joined no MPI job"),
        )
        .advise("Build nccl-tests with MPI=1, and put your --mpi option in sweep.srun_args."),
        _ => return Ok((found, run)),
    };
    Ok((problem.about(collective.to_string()), None))
}
