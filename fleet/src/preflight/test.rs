//! One test on one node, in a child process that its agent can end at any moment.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use gpuwarden_bench::benchmark::Benchmark;
use gpuwarden_bench::workload::{Engine, Task};
use gpuwarden_checks::active::Mode;
use gpuwarden_checks::active::last_result::is_measured_again;
use gpuwarden_checks::checker::Checker;
use gpuwarden_checks::gpu::probe::usage;
use gpuwarden_checks::gpu::usage::Usage;
use gpuwarden_checks::{bandwidth, schedule};
use gpuwarden_host::command::Programs;
use gpuwarden_host::{child, config, limits, lock, node, record};
use gpuwarden_policy::config::{Config, Source};
use gpuwarden_policy::finding::{Cause, Check, Finding, Verdict};
use gpuwarden_policy::record::{Fault, Origin};
use gpuwarden_policy::units::Span;
use serde::{Deserialize, Serialize};

use crate::measure::{self, Measurement, Method};
use crate::{SECTIONS, sweep};

pub const SERVICE: &str = "preflight-test";
const REQUEST: &str = "GPUWARDEN_TEST";

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Test {
    /// `is_shared` says that another job is on the node, and could have slowed it down.
    Alone {
        is_shared: bool,
    },
    Together(Task),
}

#[derive(Debug, Serialize, Deserialize)]
pub enum Answer {
    Alone {
        finding: Box<Finding>,
        is_reused: bool,
    },
    /// Only the first node of the test has the measurement.
    Together(Option<Box<Measurement>>),
    /// Why the test says nothing about the nodes.
    Void(String),
}

/// How a node runs its tests.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Setup {
    /// As root, before the job's script. Only then does a result reach the node's record.
    pub is_in_prolog: bool,
    pub config: Option<PathBuf>,
    /// Reuse no earlier result.
    pub is_fresh: bool,
}

pub fn command(setup: &Setup, test: &Test, programs: &Programs) -> Result<Command> {
    let own = std::env::current_exe()?;
    let mut command = match setup.is_in_prolog {
        true => limits::outside_slurmds(programs, &own)?,
        false => Command::new(own),
    };
    // An nccl-tests that was built with MPI would take these for a launch on several nodes.
    let is_of_step = |name: &str| {
        (name.starts_with("SLURM_") && !name.starts_with("SLURM_CONF")) || name.starts_with("PMI")
    };
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_of_step(&name.to_string_lossy())) {
        command.env_remove(name);
    }
    // The request has the test's key, and every user can read a process's arguments.
    command.env(REQUEST, serde_json::json!((setup, test)).to_string());
    command.env("SLURMD_NODENAME", node::name());
    command.args([child::FLAG, SERVICE]).stdin(Stdio::null());
    Ok(command)
}

/// The node's config, in which no measurement may take longer than one test of a pre-flight.
fn load(path: Option<&Path>, node: &str) -> Result<Config> {
    let mut sources = config::sources(path)?;
    let config = Config::resolve(&sources, node, &SECTIONS)?;
    let timeout =
        (config.get::<bandwidth::Settings>().timeout).min(config.settings.preflight.test_timeout);
    sources.push(Source {
        name: "preflight.test_timeout".into(),
        text: format!(
            "nodes.{node:?}.bandwidth.timeout = '{}s'",
            timeout.0.as_secs()
        ),
    });
    Config::resolve(&sources, node, &SECTIONS)
}

pub fn serve(_: &[String]) -> Result<()> {
    let (setup, test): (Setup, Test) = serde_json::from_str(&std::env::var(REQUEST)?)?;
    let node = node::name();
    let config = load(setup.config.as_deref(), &node)?;
    if setup.is_in_prolog {
        limits::use_every_cpu()?;
    }
    child::tell(&match test {
        Test::Alone { is_shared } => alone(&config, &setup, is_shared)?,
        Test::Together(task) => together(&config, &setup, task)?,
    });
    Ok(())
}

fn alone(config: &Config, setup: &Setup, is_shared: bool) -> Result<Answer> {
    let checker = Checker::new(config, &node::name()).in_own_job();
    let (check, record) = (schedule::bandwidth(&checker), record::read().record);
    checker.recall(&record);
    // A fault whose drain has to wait may not show in any test.
    let is_known =
        |fault: &&Fault| fault.origin == Origin::Passive && fault.finding.cause == Cause::Hardware;
    if let Some(fault) = record.confirmed_faults().find(is_known) {
        let mut finding = Box::new(fault.finding.clone());
        finding.message += " (an open fault)";
        return Ok(Answer::Alone {
            finding,
            is_reused: false,
        });
    }
    let recent = check.result_within(config.settings.preflight.max_age, &record);
    let is_good = |found: &Finding| found.has_measured() && found.verdict <= Verdict::Pass;
    let recent = recent.filter(|found| is_good(found) && !setup.is_fresh);
    let is_reused = recent.is_some();
    let finding = match recent {
        Some(finding) => finding,
        // A site that has turned the check off has its failures drain no node.
        None if setup.is_in_prolog && !config.runs(Check::Bandwidth) => {
            check.run(Mode::TryConfig).finding
        }
        None if setup.is_in_prolog && is_shared => check.run(Mode::Look).finding,
        None if setup.is_in_prolog => check.run(Mode::Apply).finding,
        None => checker.classify(&record, alone_as_user(config)?),
    };
    Ok(Answer::Alone {
        finding: finding.into(),
        is_reused,
    })
}

/// The bandwidth check's engine, on the GPUs that the job may see.
fn alone_as_user(config: &Config) -> Result<Finding> {
    let (benchmark, settings) = (
        bandwidth::benchmark(config)?,
        config.get::<bandwidth::Settings>(),
    );
    let run = |engine| -> Result<Finding> {
        let method = Method {
            engine,
            timeout: settings.timeout,
            rail_bytes: None,
        };
        Ok(measure::measure(&benchmark, &method)?
            .context("no result")?
            .finding)
    };
    let once = || match settings.nccl_tests_dir {
        Some(_) => run(Engine::NcclTests),
        None => run(Engine::BuiltIn).map(|found| match &*found.code {
            "no-library" | "version-mismatch" => run(Engine::NcclTests).unwrap_or(found),
            _ => found,
        }),
    };
    let first = once()?;
    if is_measured_again(&first, &[]) {
        once()
    } else {
        Ok(first)
    }
}

fn together(config: &Config, setup: &Setup, task: Task) -> Result<Answer> {
    let (sweep, timeout) = (
        config.get::<sweep::Settings>(),
        config.settings.preflight.test_timeout,
    );
    let mut benchmark = bandwidth::benchmark(config)?;
    benchmark.task = task;
    let method = Method {
        engine: Engine::BuiltIn,
        timeout,
        rail_bytes: sweep.rails.then_some(sweep.rail_size.0),
    };
    if !setup.is_in_prolog {
        return Ok(Answer::Together(
            measure::measure(&benchmark, &method)?.map(Box::new),
        ));
    }
    // The workers inherit this copy of the lock, which tells the health check whose they are.
    let lock = lock::try_named("benchmark.lock")?.context("an earlier benchmark has not ended")?;
    let _inherited = rustix::io::dup(lock.into_file())?;
    require_undisturbed(&benchmark, timeout)?;
    let measured = measure::measure(&benchmark, &method)?;
    // A test that hung may have left its own workers on the GPUs.
    let has_ended = measured
        .as_ref()
        .is_some_and(|it| it.finding.has_measured());
    if let (true, Usage::InUse(why)) = (has_ended, usage(config, &|| false)) {
        return Ok(Answer::Void(why));
    }
    Ok(Answer::Together(measured.map(Box::new)))
}

fn require_undisturbed(benchmark: &Benchmark, timeout: Span) -> Result<()> {
    let others = match usage(benchmark.config, &|| false) {
        Usage::InUse(why) | Usage::Unknown(why) => Some(why),
        Usage::Idle => measure::obstacle(benchmark, timeout),
    };
    ensure!(others.is_none(), others.unwrap_or_default());
    Ok(())
}
