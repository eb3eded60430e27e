//! The pre-flight of `--constraint=preflight`, which each node's prolog runs as root.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gpuwarden_bench::workload::Task;
use gpuwarden_checks::checker::Checker;
use gpuwarden_host::job::handover::Start;
use gpuwarden_host::job::output::Output;
use gpuwarden_host::slurm::Commands;
use gpuwarden_host::{child, config, job, node};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::hostlist;
use gpuwarden_policy::job::{Details, Job, Shown};
use gpuwarden_policy::text::counted;
use gpuwarden_policy::units::Span;

use super::agent::{Agent, Holding};
use super::consequences::TestedJob;
use super::leader::{Leader, Owner};
use super::meeting;
use super::test::Setup;
use crate::SECTIONS;

/// What is kept of Slurm's limit on a prolog, for ending the tests and requeueing the job.
const MARGIN: Duration = Duration::from_secs(25);

/// Slurm sends a prolog no signal when its job is cancelled, so the controller is asked this often.
const ASK_EVERY: Duration = Duration::from_secs(3);

const PROGRESS: &str = "gpuwarden: pre-flight: ";

/// Its argument is the number of seconds that the prolog has already taken.
pub fn serve(args: &[String]) -> Result<()> {
    let spent = Duration::from_secs(args.first().context("no time")?.parse()?);
    let (job, node) = (
        Job::from_env(|name| std::env::var(name).ok())?,
        node::name(),
    );
    let config = config::load(None, &node, &SECTIONS)?;
    let checker = Checker::new(&config, &node);
    let slurm = Commands(&checker.slurm.programs);
    let details = slurm.job(job.run.id)?;
    let preflight = Preflight {
        config: &config,
        slurm,
        details,
        spent,
    };
    let outcome = preflight.run(&job, Checker::new(&config, &node));
    child::tell(&match outcome {
        Err(_) if preflight.is_gone() => Start::Gone,
        outcome => outcome?,
    });
    Ok(())
}

struct Preflight<'a> {
    config: &'a Config,
    slurm: Commands<'a>,
    details: Details,
    spent: Duration,
}

impl Preflight<'_> {
    fn is_gone(&self) -> bool {
        let now = self.slurm.job(self.details.id);
        now.is_ok_and(|now| !now.is_running || now.restarts != self.details.restarts)
    }

    /// How long the pre-flight may take, or why it cannot run under Slurm's settings.
    fn time_allowed(&self) -> Result<Span> {
        let settings = self.slurm.settings()?;
        ensure!(
            settings.runs_prologs_at_once() || !self.details.spans_nodes(),
            "Slurm's PrologFlags lacks Alloc; tell an administrator"
        );
        let limit = settings
            .prolog_timeout()
            .map_or(Duration::MAX, Duration::from_secs);
        let left = limit.saturating_sub(self.spent + MARGIN);
        ensure!(
            !left.is_zero(),
            "Slurm allows a prolog only {}; tell an administrator",
            Span(limit)
        );
        Ok(self.config.settings.preflight.timeout.min(Span(left)))
    }

    /// A GPU that another job may hold is never loaded. Slurm's numbers do not say for certain
    /// which GPUs are the job's, so it must hold them all.
    fn holding(&self, job: &Job, checker: &Checker) -> Holding {
        match node::gpu_count() {
            Err(error) => Holding::Untestable(format!("{error:#}")),
            Ok(0) => Holding::NoGpu,
            Ok(_) if self.details.shares_gpus => {
                Holding::Untestable("the job holds only parts of GPUs".into())
            }
            Ok(all) if job.gpus >= all || job.exclusive == Some(true) => {
                Holding::gpus(checker, all)
            }
            Ok(all) => Holding::Untestable(format!(
                "the job holds {} of its {}; add --exclusive, or run `gpuwarden preflight` in the script",
                job.gpus,
                counted(all, "GPU")
            )),
        }
    }

    fn run(&self, job: &Job, checker: Checker) -> Result<Start> {
        let (began, site) = (Instant::now(), &self.config.settings.preflight);
        ensure!(self.details.is_running, "the job has ended");
        let (node, nodes) = (
            checker.slurm.node.clone(),
            hostlist::expand(&self.details.nodes)?,
        );
        let task = Task {
            first_node: nodes.first().context("the job has no node")?.clone(),
            key: format!("preflight.{}.{}", job.run.id, job.run.restarts),
            has_roots_ports: true,
            ..Task::default()
        };
        let setting = node::attribute("/proc/sys/net/ipv4/ip_unprivileged_port_start");
        ensure!(
            setting.parse().unwrap_or(1024) > *task.port_range().end(),
            "net.ipv4.ip_unprivileged_port_start lets any user pose as root on {node}; tell an administrator"
        );
        let mut allowed = (task.first_node == node)
            .then(|| self.time_allowed())
            .transpose()?;
        let agent = Agent {
            holding: self.holding(job, &checker),
            job_name: self.details.name.clone(),
            setup: Setup {
                is_in_prolog: true,
                ..Setup::default()
            },
            checker,
        };
        std::thread::scope(|scope| {
            let leader = allowed.map(|time| {
                let task = task.clone();
                scope.spawn(move || self.lead(task, nodes, time))
            });
            // The first node may be late, as when it reloads its driver for nvperf.
            let mut asked_at = Instant::now();
            let keep_trying = || {
                ensure!(
                    !leader.as_ref().is_some_and(|it| it.is_finished()),
                    "it does not listen"
                );
                if asked_at.elapsed() > ASK_EVERY.max(began.elapsed() / 4) {
                    asked_at = Instant::now();
                    ensure!(!self.is_gone(), "the job has ended");
                    allowed = Some(allowed.map_or_else(|| self.time_allowed(), Ok)?);
                }
                let most = allowed.map_or(site.wait, |time| site.wait.min(time));
                ensure!(
                    began.elapsed() < most.0,
                    "it did not answer within {most}; a firewall may be in the way"
                );
                Ok(())
            };
            let link = meeting::join(&task, &node, self.slurm.0, keep_trying);
            let start = link.and_then(|link| {
                agent.serve(link, began + site.wait.0 + site.timeout.0 + MARGIN * 2)
            });
            leader.map_or(start, |leader| Ok(child::result_of(leader)))
        })
    }

    /// Returns what becomes of the job on the first node.
    fn lead(&self, task: Task, nodes: Vec<String>, time: Span) -> Start {
        let owner = Waiting {
            preflight: self,
            output: job::output_of(self.slurm, &self.details).ok().flatten(),
            has_made_output: false,
            asked_at: None,
            is_gone: false,
            shared: BTreeSet::new(),
        };
        let first = task.first_node.clone();
        let mut leader = Leader::new(owner, self.slurm, task, nodes, time);
        let outcome = leader.run(self.config.settings.preflight.wait);
        let job = TestedJob {
            settings: &self.config.settings,
            slurm: self.slurm,
            details: &self.details,
        };
        let start = match leader.owner.is_gone {
            true => Start::Gone,
            false => job.act_on(&outcome),
        };
        if let Some(output) = leader
            .owner
            .output
            .as_ref()
            .filter(|_| leader.owner.has_made_output)
        {
            _ = output.remove(PROGRESS);
        }
        // One node speaks to the job's owner: for a job that runs, the one that runs its script.
        let shown = self.slurm.show_job(&self.details).unwrap_or_default();
        let batch_host = Shown(&shown)
            .word("BatchHost")
            .filter(|host| self.details.is_batch && leader.has_agent(host));
        let on = |node: &str| match &start {
            Start::Run(_) if node != batch_host.unwrap_or(&first) => Start::Run(Vec::new()),
            Start::Refuse(_) if node != first => Start::Gone,
            start => start.clone(),
        };
        leader.finish(on);
        on(&first)
    }
}

/// The job, while it waits for its prolog.
struct Waiting<'a> {
    preflight: &'a Preflight<'a>,
    /// `None` for an interactive job.
    output: Option<Output<'a>>,
    has_made_output: bool,
    asked_at: Option<Instant>,
    is_gone: bool,
    shared: BTreeSet<String>,
}

impl Owner for Waiting<'_> {
    fn progress(&mut self, text: &str) {
        let (Preflight { slurm, details, .. }, line) =
            (self.preflight, format!("{PROGRESS}{text}"));
        match self.output.as_ref().map(|output| output.append(&line)) {
            Some(Ok(is_new)) => self.has_made_output |= is_new,
            // Each further try could take as long to fail.
            Some(Err(_)) => self.output = None,
            None => _ = slurm.notify(details.het_job.unwrap_or(details.id), &line),
        }
    }

    fn require_wanted(&mut self) -> Result<()> {
        let Preflight {
            slurm,
            details: own,
            ..
        } = self.preflight;
        if !self.is_gone && self.asked_at.is_none_or(|at| at.elapsed() > ASK_EVERY) {
            match slurm.details(&["-w", &own.nodes]) {
                Ok(jobs) => {
                    self.is_gone = !jobs
                        .iter()
                        .any(|it| it.id == own.id && it.is_running && it.restarts == own.restarts);
                    let others = jobs.iter().filter(|it| it.id != own.id);
                    self.shared.extend(
                        others.flat_map(|it| hostlist::expand(&it.nodes).unwrap_or_default()),
                    );
                }
                // Nobody knows who else is there.
                Err(_) => self.shared.extend(hostlist::expand(&own.nodes)?),
            }
            self.asked_at = Some(Instant::now());
        }
        ensure!(!self.is_gone, "the job has ended");
        Ok(())
    }

    fn shared_nodes(&self) -> &BTreeSet<String> {
        &self.shared
    }
}
