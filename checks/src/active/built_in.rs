//! The built-in engine as the health check runs it: in a process group of its own, which an
//! arriving job can end with one signal.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gpuwarden_bench::runs;
use gpuwarden_bench::team::{Team, WorkerSetup};
use gpuwarden_bench::workload::narrow::Diagnosis;
use gpuwarden_bench::workload::per_gpu::Reading;
use gpuwarden_bench::workload::{Outcome, Series, Task, Trouble, Versions};
use gpuwarden_host::child;
use gpuwarden_policy::config::Config;
use gpuwarden_policy::nccl::env::Env;
use gpuwarden_policy::units::Span;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Attempt, IdleNode, Stuck};

#[derive(Serialize, Deserialize)]
pub enum Work {
    /// Gives [`Measured`]. Wrong values are always traced to a GPU or a pair of GPUs, and so is a
    /// bus bandwidth below the second field.
    Series(Series, f64),
    /// Gives [`PerGpuResult`].
    Gpus(Series),
    /// Gives a `training::Outcome`. The fields are the model's width and the number of steps.
    Training(u32, u32),
}

pub type Measured = (Outcome, Option<Diagnosis>);
pub type PerGpuResult = (Result<Vec<Reading>, Box<Trouble>>, Versions);

#[derive(Serialize, Deserialize)]
struct Request {
    work: Work,
    setup: WorkerSetup,
    timeout: Span,
}

/// Runs `work` in a child process. The inner error means that the child printed no result.
pub fn run<T: DeserializeOwned>(
    node: &IdleNode,
    config: &Config,
    work: Work,
    env: &Env,
    timeout: Span,
) -> Attempt<Result<T>> {
    let mut env = env.clone();
    env.insert("SLURMD_NODENAME".into(), node.name().into());
    let setup = WorkerSetup {
        library_dirs: gpuwarden_bench::library_dirs(config),
        envs: vec![env],
        devices: Vec::new(),
    };
    let request = serde_json::json!(Request {
        work,
        setup,
        timeout
    });
    let mut command = child::command("benchmark", &[]);
    // The request goes in the environment, because every user can read a process's arguments.
    command
        .env("BENCHMARK", request.to_string())
        .env("SLURMD_NODENAME", node.name());
    // The child enforces the timeout itself and names the rank that hung, so it gets some extra time.
    let output = node.supervise(Ok(command), Span(timeout.0 + Duration::from_secs(15)))?;
    Ok(output.and_then(|output| {
        let last = child::parse_results(&output.stdout).last();
        last.ok_or_else(|| Stuck(format!("the benchmark {}", output.complaint())).into())
    }))
}

pub fn serve(_: &[String]) -> Result<()> {
    let request: Request =
        serde_json::from_str(&std::env::var("BENCHMARK").context("no request")?)?;
    // Standard input is the benchmark's lock. The workers inherit this copy, so no new benchmark
    // starts while a worker that cannot be killed is still there.
    let _lock = rustix::io::dup(std::io::stdin())?;
    let mut team = Team::new(&Task::default(), request.setup, request.timeout)?;
    team.deadline = Some(Instant::now() + request.timeout.0);
    match request.work {
        Work::Series(series, slow_below) => {
            let outcome = runs::series(&mut team, 0, &series, |_| {});
            let is_slow = outcome
                .run()
                .rows
                .iter()
                .any(|row| row.busbw() < slow_below);
            let is_suspect = outcome.trouble.is_none() && (is_slow || outcome.is_wrong());
            let diagnosis = is_suspect.then(|| runs::diagnose(&mut team, &outcome).ok());
            child::tell(&(outcome, diagnosis.flatten()));
        }
        Work::Gpus(series) => child::tell(&(runs::gpus(&mut team, 0, &series), &team.versions)),
        Work::Training(width, steps) => {
            child::tell(&runs::training(&mut team, 0, None, (width, steps)))
        }
    }
    Ok(())
}
