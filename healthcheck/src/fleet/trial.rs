//! One job of a sweep, as each of its nodes runs it.

use std::time::Instant;

use anyhow::{Context, Result};
use gpuwarden_host::command::End;
use gpuwarden_host::{config, node, record, trust};
use gpuwarden_policy::bandwidth::finding;
use gpuwarden_policy::bench::{Cause, Engine, Flags, Series, Task, Trouble};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::fleet::{Point, Rail};
use gpuwarden_policy::gpu::usage::Usage;
use gpuwarden_policy::nccl::env::{self, Env};
use gpuwarden_policy::nccl::{Collective, NodeFault, Run};
use gpuwarden_policy::record::Input;
use gpuwarden_policy::units::Span;
use serde::{Deserialize, Serialize};

use super::account::{Account, Measurement};
use super::own_checks::{self, Checks};
use crate::active::FABRIC_STARTING;
use crate::bench::launch::Launch;
use crate::bench::rig::Rig;
use crate::bench::runs;
use crate::bench::team::{Asked, Outfit, Team};
use crate::checker::Checker;
use crate::probe::gpu::{self, fabric, usage};

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub engine: Engine,
    pub timeout: Span,
    /// `None` leaves the rails out.
    pub rail_bytes: Option<u64>,
    /// The nodes that then run single-node checks.
    pub checks: Vec<(String, Checks)>,
    /// The node that this job may get drained, and for how many seconds that may yet happen.
    #[serde(default)]
    pub suspect: Option<(String, u64)>,
    /// The nodes whose drains a retest has lifted, each with its reason and its time.
    #[serde(default)]
    pub retested: Vec<(String, String, u64)>,
}

pub fn serve(args: &[String]) -> Result<()> {
    let order: Order = serde_json::from_str(args.first().context("no order")?)?;
    let node = node::name();
    let config = config::load(None, &node);
    let rig = config
        .as_ref()
        .map_err(|error| anyhow::anyhow!("{error:#}"))
        .and_then(Rig::new);
    let machine = rig
        .iter()
        .flat_map(|rig| rig.machine)
        .map(|machine| machine.name.clone())
        .next();
    let snoozes = record::read().record.snoozes;
    Account::Arrived { machine, snoozes }.tell(&node);
    let rig = rig.with_context(|| format!("on {node}"))?;
    tell_record(&Checker::new(rig.config, &node), &order);
    let look_for_others = |was_before| {
        if let Usage::InUse(why) | Usage::Unknown(why) = usage(rig.config, &|| false) {
            Account::Disturbed { why, was_before }.tell(&node);
        }
    };
    if let Some(why) = obstacle(&rig, order.timeout) {
        let was_before = true;
        Account::Disturbed { why, was_before }.tell(&node);
    }
    look_for_others(true);
    let measured = measure(&rig, &order).with_context(|| format!("on {node}"))?;
    look_for_others(false);
    if let Some(measurement) = measured.filter(|_| rig.task.id == 0) {
        Account::Measured(measurement.into()).tell(&node);
    }
    let checks = order
        .checks
        .iter()
        .find(|(name, _)| *name == node)
        .map(|(_, checks)| *checks);
    let (findings, expire_at) = own_checks::run(rig.config, &node, checks);
    Account::Checked {
        findings,
        expire_at,
    }
    .tell(&node);
    Ok(())
}

/// Why this node's result will say nothing about its health.
fn obstacle(rig: &Rig, timeout: Span) -> Option<String> {
    let awaits_fabric = || {
        let outfit = Outfit {
            library_dirs: rig.library_dirs.clone(),
            envs: vec![rig.env(&Env::new())],
            devices: Vec::new(),
        };
        let mut alone = Team::new(&Task::default(), outfit, timeout).ok()?;
        let refusal = alone.muster(0, Some(1), false).err()?;
        (refusal.cause.node_fault()? == NodeFault::FabricNotReady).then(|| FABRIC_STARTING.into())
    };
    gpu::mig(rig.config).or_else(|| fabric::may_be_starting(rig.config).then(awaits_fabric)?)
}

/// The team's second case, whose environment keeps NCCL off multi-node NVLink.
const RAILS: usize = 1;

/// NCCL reads its environment once, so this takes new workers.
fn rails_afresh(team: &mut Team, bytes: u64) -> Asked<Vec<f64>> {
    team.muster(RAILS, None, true)?;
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

/// A healthy node does not ask Slurm for its state, so it must hear what the sweep may do to it.
fn tell_record(checker: &Checker, order: &Order) {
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

/// Four sizes up to the limit's. A group with no limit of its own does the work of a pair.
fn series(rig: &Rig) -> Series {
    let env = rig.env(&Env::new());
    let limits =
        [rig.task.nodes, 2].map(|nodes| rig.machine.map(|machine| machine.limits_for(nodes, &env)));
    let limit = limits.into_iter().flatten().flatten().next();
    let size = limit
        .map_or(rig.config.settings.bandwidth.size, |limit| limit.size)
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

fn measure(rig: &Rig, order: &Order) -> Result<Option<Measurement>> {
    let (series, more) = (series(rig), Env::new());
    let has_rails = order.rail_bytes.filter(|_| rig.task.nodes == 2);
    let needs_team = order.engine == Engine::BuiltIn || has_rails.is_some();
    let mut team = if needs_team {
        rig.team([&more, &env::rails()], order.timeout)?
    } else {
        None
    };
    team.iter_mut()
        .for_each(|team| team.deadline = Some(Instant::now() + order.timeout.0));
    let ((mut finding, run), rails) = match (order.engine, team) {
        (Engine::BuiltIn, None) => return Ok(None),
        (Engine::BuiltIn, Some(mut team)) => {
            let outcome = runs::series(&mut team, 0, &series, |_| {});
            let found = outcome.judge(false, |run| rig.judge(run, series.collective, &more));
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
            (nccl_tests(rig, &series, order.timeout)?, rails)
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
        network: rig.machine.and_then(|machine| machine.network_of(gpu)),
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
fn nccl_tests(rig: &Rig, series: &Series, timeout: Span) -> Result<(Finding, Option<Run>)> {
    let (launch, more, collective) = (Launch::new(rig, timeout), Env::new(), series.collective);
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
        // Its figure would be one node's, and would pass.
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
