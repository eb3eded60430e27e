//! The built-in engine as the health check runs it: in a process group of its own, which an
//! arriving job can end with one signal.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gpuwarden_policy::bench::narrow::Diagnosis;
use gpuwarden_policy::bench::per_gpu::Reading;
use gpuwarden_policy::bench::{Outcome, Series, Task, Trouble, Versions};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::nccl::env::Env;
use gpuwarden_policy::training;
use gpuwarden_policy::units::Span;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::runs;
use super::team::{Outfit, Team};
use crate::active::{Attempt, IdleNode, Stuck};
use crate::probe::child;

#[derive(Serialize, Deserialize)]
pub enum Work {
    /// Gives [`Measured`]. Wrong values are always narrowed down, and a bus bandwidth if it is
    /// below the figure.
    Series(Series, f64),
    /// Gives [`Alone`].
    Gpus(Series),
    /// Gives a `training::Outcome`.
    Training(Box<training::Settings>),
}

pub type Measured = (Outcome, Option<Diagnosis>);
pub type Alone = (Result<Vec<Reading>, Box<Trouble>>, Versions);

#[derive(Serialize, Deserialize)]
struct Errand {
    work: Work,
    outfit: Outfit,
    timeout: Span,
}

/// The inner error is for a run that gave no account of itself.
pub fn run<T: DeserializeOwned>(
    node: &IdleNode,
    config: &Config,
    work: Work,
    env: &Env,
    timeout: Span,
) -> Attempt<Result<T>> {
    let mut env = env.clone();
    env.insert("SLURMD_NODENAME".into(), node.name().into());
    let outfit = Outfit {
        library_dirs: super::library_dirs(config),
        envs: vec![env],
        devices: Vec::new(),
    };
    let errand = serde_json::json!(Errand {
        work,
        outfit,
        timeout
    });
    let mut command = child::command("errand", &[]);
    // Unlike arguments, this is not for every user to read.
    command
        .env("ERRAND", errand.to_string())
        .env("SLURMD_NODENAME", node.name());
    // The errand keeps to the timeout by itself, and names the rank that made it overrun.
    let output = node.supervise(Ok(command), Span(timeout.0 + Duration::from_secs(15)))?;
    Ok(output.and_then(|output| {
        let last = child::heard(&output.stdout).last();
        last.ok_or_else(|| Stuck(format!("the benchmark {}", output.complaint())).into())
    }))
}

pub fn serve(_: &[String]) -> Result<()> {
    let errand: Errand = serde_json::from_str(&std::env::var("ERRAND").context("no errand")?)?;
    // Standard input is the benchmark's lock. The workers inherit this copy, so that one which
    // cannot be killed gets no successor.
    let _lock = rustix::io::dup(std::io::stdin())?;
    let mut team = Team::new(&Task::default(), errand.outfit, errand.timeout)?;
    team.deadline = Some(Instant::now() + errand.timeout.0);
    match errand.work {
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
        Work::Training(settings) => child::tell(&runs::training(&mut team, 0, None, &settings)),
    }
    Ok(())
}
