//! The measurement of a sweep's job or a pre-flight's test: a collective, and between two nodes each rail.

use std::time::Instant;

use anyhow::Result;
use gpuwarden_bench::benchmark::Benchmark;
use gpuwarden_bench::launch::Launch;
use gpuwarden_bench::nccl_tests::{NodeFault, Run};
use gpuwarden_bench::team::{RankResult, Team, WorkerSetup};
use gpuwarden_bench::workload::{Cause, Engine, Flags, Series, Task, Trouble};
use gpuwarden_bench::{finding, runs};
use gpuwarden_checks::active::FABRIC_STARTING;
use gpuwarden_checks::bandwidth;
use gpuwarden_checks::gpu::probe::{self, fabric};
use gpuwarden_host::command::End;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::nccl::env::Env;
use gpuwarden_policy::nccl::{Collective, env};
use gpuwarden_policy::units::Span;
use serde::{Deserialize, Serialize};

use crate::sweep::{Point, Rail};

/// The name of the condition which says that NCCL has joined the nodes by NVLink.
pub const MULTI_NODE_NVLINK: &str = "multi_node_nvlink";

pub struct Method {
    pub engine: Engine,
    pub timeout: Span,
    /// `None` leaves the rails out.
    pub rail_bytes: Option<u64>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct Measurement {
    pub collective: Collective,
    pub finding: Finding,
    pub curve: Vec<Point>,
    pub rails: Vec<Rail>,
}

/// Why this node's result will say nothing about its health.
pub fn obstacle(benchmark: &Benchmark, timeout: Span) -> Option<String> {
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

/// Every task calls it. The built-in engine gives only task 0 a result.
pub fn measure(benchmark: &Benchmark, method: &Method) -> Result<Option<Measurement>> {
    let (series, more) = (series(benchmark), Env::new());
    let has_rails = method.rail_bytes.filter(|_| benchmark.task.nodes == 2);
    let needs_team = method.engine == Engine::BuiltIn || has_rails.is_some();
    let mut team = if needs_team {
        benchmark.team([&more, &env::rails()], method.timeout)?
    } else {
        None
    };
    team.iter_mut()
        .for_each(|team| team.deadline = Some(Instant::now() + method.timeout.0));
    let ((mut finding, run), rails) = match (method.engine, team) {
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
            (nccl_tests(benchmark, &series, method.timeout)?, rails)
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
    if run
        .as_ref()
        .is_some_and(|run| run.remarks.multi_node_nvlink)
    {
        finding
            .conditions
            .insert(MULTI_NODE_NVLINK.into(), "used".into());
    }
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
    let is_alone = benchmark.task.count == 1;
    let name = &names[usize::from(is_alone || launch.find(&names[0]).is_err())];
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
        _ if !is_alone && ranks.is_some_and(|ranks| ranks as usize <= launch.gpus()) => finding(
            Verdict::Error,
            "not-joined",
            format!("ran on each node alone: {name} joined no MPI job"),
        )
        .advise("Build nccl-tests with MPI=1, and put your --mpi option in sweep.srun_args."),
        _ => return Ok((found, run)),
    };
    Ok((problem.about(collective.to_string()), None))
}
