//! `gpuwarden preflight`: the pre-flight as a step of the user's own job. It drains nothing.

use std::collections::BTreeSet;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gpuwarden_bench::team::peers::random_key;
use gpuwarden_bench::workload::Task;
use gpuwarden_checks::checker::Checker;
use gpuwarden_host::command::Programs;
use gpuwarden_host::job::handover::Start;
use gpuwarden_host::slurm::Commands;
use gpuwarden_host::{child, config, node, sys};
use gpuwarden_policy::hostlist;
use gpuwarden_policy::job::Shown;

use super::agent::{Agent, Holding};
use super::leader::{Leader, Owner};
use super::meeting;
use super::outcome::Outcome;
use super::test::Setup;
use crate::SECTIONS;

pub const SERVICE: &str = "preflight-task";
const KEY: &str = "GPUWARDEN_BENCH_KEY";

fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.is_empty())
}

/// Starts one task on each of the job's nodes, with all of the job's GPUs there.
pub fn run(setup: &Setup, programs: &Programs) -> Result<Outcome> {
    let id = variable("SLURM_JOB_ID").and_then(|id| id.parse().ok());
    let id: u32 = id.context("this is no Slurm job; run it in a batch script, or inside salloc")?;
    ensure!(
        variable("SLURM_STEP_NUM_TASKS").is_none_or(|count| count == "1"),
        "it starts its own tasks; run it once in the script, without srun"
    );
    let details = Commands(programs).job(id)?;
    ensure!(
        !details.shares_gpus,
        "the job holds only parts of GPUs, which other jobs may be using"
    );
    let (nodes, shown) = (
        hostlist::expand(&details.nodes)?,
        Commands(programs).show_job(&details)?,
    );
    let counts = BTreeSet::from_iter(nodes.iter().map(|node| Shown(&shown).gpus_on(node).len()));
    ensure!(
        counts.iter().any(|count| *count > 0),
        "the job has no GPU; ask for some, as with --gpus-per-node"
    );

    let mut srun = Command::new(Commands(programs).srun()?.get_program());
    // srun would take the job's own options from these, such as its number of tasks.
    let is_option = |name: &str| {
        (name.starts_with("SLURM_") && !name.starts_with("SLURM_CONF"))
            || name.starts_with("SRUN_")
            || name == "CUDA_VISIBLE_DEVICES"
    };
    for (name, _) in std::env::vars_os().filter(|(name, _)| is_option(&name.to_string_lossy())) {
        srun.env_remove(name);
    }
    srun.args([
        format!("--jobid={id}"),
        format!("--nodes={}", nodes.len()),
        format!("--ntasks={}", nodes.len()),
    ]);
    srun.args([
        "--ntasks-per-node=1",
        "--overlap",
        "--whole",
        "--cpu-bind=none",
        "--mpi=none",
    ]);
    srun.args([
        "--job-name=preflight",
        "--export=ALL",
        "--wait=0",
        "--chdir=/",
        "--quiet",
    ]);
    // A step inherits the job's request, which is not enough with --gpus-per-task or a bare --exclusive.
    srun.args(
        counts
            .first()
            .filter(|_| counts.len() == 1)
            .map(|count| format!("--gres=gpu:{count}")),
    );
    srun.arg(std::env::current_exe()?);
    srun.args([child::FLAG, SERVICE, &serde_json::to_string(setup)?]);
    srun.env(KEY, random_key()?);
    sys::die_with_parent(srun.stdin(Stdio::null()).stderr(Stdio::inherit()));
    let output = srun.output().context("cannot run srun")?;
    let outcome = child::parse_results(&String::from_utf8_lossy(&output.stdout)).last();
    outcome.with_context(|| {
        format!(
            "its tasks gave no result, and srun ended with {}",
            output.status
        )
    })
}

/// Without `CUDA_VISIBLE_DEVICES`, nothing says that CUDA would keep to the step's GPUs.
fn holding(checker: &Checker) -> (Holding, bool) {
    let own = variable("SLURM_STEP_GPUS").map_or(0, |list| list.split(',').count());
    let has_all = own >= node::gpus_in_driver();
    let holding = match own {
        0 => Holding::NoGpu,
        _ if has_all || variable("CUDA_VISIBLE_DEVICES").is_some() => Holding::gpus(checker, own),
        _ => Holding::Untestable("Slurm has not set CUDA_VISIBLE_DEVICES to the job's GPUs".into()),
    };
    (holding, has_all)
}

pub fn serve(args: &[String]) -> Result<()> {
    let setup: Setup = serde_json::from_str(args.first().context("no set-up")?)?;
    let (began, node) = (Instant::now(), node::name());
    let config = config::load(setup.config.as_deref(), &node, &SECTIONS)
        .with_context(|| format!("on {node}"))?;
    let (checker, site) = (Checker::new(&config, &node), &config.settings.preflight);
    let nodes = hostlist::expand(&variable("SLURM_STEP_NODELIST").context("this is no step")?)?;
    let task = Task {
        first_node: nodes.first().context("the step has no node")?.clone(),
        key: variable(KEY).context("it has no key")?,
        ..Task::default()
    };
    let ((holding, has_all), programs) = (holding(&checker), checker.slurm.programs.clone());
    // An earlier result is for the whole node.
    let setup = Setup {
        is_in_prolog: false,
        is_fresh: setup.is_fresh || !has_all,
        ..setup
    };
    let agent = Agent {
        checker,
        setup,
        holding,
        job_name: variable("SLURM_JOB_ID").unwrap_or_default(),
    };
    std::thread::scope(|scope| {
        if task.first_node == node {
            scope.spawn(|| {
                let mut leader = Leader::new(
                    User::default(),
                    Commands(&programs),
                    task.clone(),
                    nodes,
                    site.timeout,
                );
                child::tell(&leader.run(site.wait));
                leader.finish(|_| Start::Run(Vec::new()));
            });
        }
        let keep_trying = || {
            ensure!(
                began.elapsed() < site.wait.0,
                "it did not answer within {}",
                site.wait
            );
            Ok(())
        };
        let link = meeting::join(&task, &node, &programs, keep_trying)?;
        agent
            .serve(
                link,
                began + site.wait.0 + site.timeout.0 + Duration::from_secs(30),
            )
            .map(drop)
    })
}

/// Slurm ends a step's tasks by itself when the job is cancelled.
#[derive(Default)]
struct User(BTreeSet<String>);

impl Owner for User {
    fn progress(&mut self, text: &str) {
        eprintln!("gpuwarden: pre-flight: {text}");
    }

    fn require_wanted(&mut self) -> Result<()> {
        Ok(())
    }

    fn shared_nodes(&self) -> &BTreeSet<String> {
        &self.0
    }
}
