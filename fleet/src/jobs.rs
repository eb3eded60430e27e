//! Runs gpuwarden as a Slurm job on whole nodes. The job's output comes back through srun, so no
//! shared file system is needed.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuwarden_bench::team::peers;
use gpuwarden_host::child;
use gpuwarden_host::command::{End, Output, Process, Programs, poll};
use gpuwarden_host::slurm::Commands;
use gpuwarden_policy::config::Config;
use gpuwarden_policy::hostlist;
use gpuwarden_policy::job::OWN_JOBS;
use gpuwarden_policy::node_state::{SINFO_FORMAT, parse_sinfo};
use gpuwarden_policy::units::Span;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};

use crate::scheduling::nodes::Node;
use crate::scheduling::placement::JobSize;
use crate::scheduling::srun;
use crate::sweep;

/// How long a job that could preempt others stays in the queue, once its nodes were seen idle.
/// With `SchedulerParameters=defer` it starts only at the scheduler's next round.
const SHORT_WAIT: Span = Span::secs(70);

static INTERRUPTED: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

pub fn is_interrupted() -> bool {
    INTERRUPTED.load(Ordering::Relaxed)
}

/// The runner for Slurm's commands, with a timeout of 60 s.
pub fn programs(config: &Config) -> Programs {
    Programs::new(&config.settings.paths, Span::secs(60))
}

/// The site's own options for srun, and the reservation.
pub fn srun_args(config: &Config, reservation: Option<&str>) -> Vec<String> {
    let mut args = config.get::<sweep::Settings>().srun_args.clone();
    args.extend(reservation.map(|name| format!("--reservation={name}")));
    args
}

fn names(nodes: &[&Node]) -> String {
    hostlist::fold(nodes.iter().map(|node| &node.name))
}

pub fn nodelist(nodes: &[&Node]) -> String {
    format!("--nodelist={}", names(nodes))
}

pub enum Outcome {
    /// With the reason.
    NotSubmitted(String),
    /// Slurm killed the tasks one after the other, so their output may blame a healthy node.
    Preempted,
    Ended(Output),
}

pub struct Jobs {
    pub programs: Programs,
    /// The prefix of every job's name.
    prefix: String,
    pub srun_args: Vec<String>,
    /// How long each job may wait for its nodes.
    pub wait: Span,
}

impl Jobs {
    /// After this call a signal cancels the jobs instead of ending this process: see
    /// [`is_interrupted`].
    pub fn new(config: &Config, id: &str, reservation: Option<&str>) -> Result<Jobs> {
        for signal in [SIGINT, SIGTERM, SIGHUP] {
            signal_hook::flag::register(signal, INTERRUPTED.clone())?;
        }
        Ok(Jobs {
            programs: programs(config),
            prefix: format!("{OWN_JOBS}{id}-"),
            srun_args: srun_args(config, reservation),
            wait: config.get::<sweep::Settings>().wait,
        })
    }

    /// Runs `service` with one task on each node. `label` goes into the job's name, and `order` is
    /// the service's only argument.
    pub fn run(
        &self,
        label: &str,
        nodes: &[&Node],
        service: &str,
        order: &str,
        need: JobSize,
    ) -> Result<Outcome> {
        self.watch(label, nodes, [service, order], need, |_| {})
    }

    /// As [`Jobs::run`], and `heard` gets the lines that the job prints while it runs.
    pub fn watch(
        &self,
        label: &str,
        nodes: &[&Node],
        [service, order]: [&str; 2],
        need: JobSize,
        mut parse_results: impl FnMut(&str),
    ) -> Result<Outcome> {
        let terms = match &nodes[0].terms {
            Ok(terms) => terms,
            Err(why) => return Ok(Outcome::NotSubmitted(why.clone())),
        };
        let (partition, mut wait) = (&terms.partition, self.wait);
        if let Some(most) = terms.max_nodes.filter(|most| *most < nodes.len()) {
            let why = format!("the partition {partition} has MaxNodes={most}");
            return Ok(Outcome::NotSubmitted(why));
        }
        if (nodes.iter().flat_map(|node| &node.terms)).any(|terms| terms.preempts) {
            if !self.wait_until_idle(nodes)? {
                return Ok(Outcome::NotSubmitted(format!(
                    "in the partition {partition} it could preempt others, and its nodes were not all idle within {wait}"
                )));
            }
            wait = wait.min(SHORT_WAIT);
        }
        let name = format!("{}{label}.", self.prefix);
        let mut srun = Commands(&self.programs).srun()?;
        srun.args([
            "--quiet".to_owned(),
            format!("--job-name={name}"),
            nodelist(nodes),
            format!("--immediate={}", wait.0.as_secs().max(2)),
        ]);
        srun.args(srun::options(nodes, terms, need, &self.srun_args));
        // Only the job's own tasks may join its benchmark, since nodes are drained on the result.
        srun.env("GPUWARDEN_BENCH_KEY", peers::random_key()?);
        srun.arg(std::env::current_exe()?);
        srun.args([child::FLAG, service, order]);
        let srun = Process::start(srun)?;
        let mut news = srun.follow()?;
        let time = Span::secs(60 * need.most_minutes);
        let output = srun.finish(Span(wait.0 + time.0), || {
            parse_results(&news());
            is_interrupted()
        })?;
        if !matches!(output.end, End::Exited(status) if status.code().is_some()) {
            self.cancel_from(&name)?;
        } else if !output.succeeded() && self.was_preempted(&name) {
            return Ok(Outcome::Preempted);
        }
        Ok(Outcome::Ended(output))
    }

    /// Says whether all of them were idle at one moment, before the wait ran out.
    fn wait_until_idle(&self, nodes: &[&Node]) -> Result<bool> {
        let (start, names) = (Instant::now(), names(nodes));
        loop {
            let states =
                parse_sinfo(&Commands(&self.programs).nodes(SINFO_FORMAT, &["-n", &names])?);
            let is_idle = |node: &&Node| states.get(&node.name).is_some_and(|it| it.is_free());
            if nodes.iter().all(is_idle) {
                return Ok(true);
            }
            let left = self.wait.0.saturating_sub(start.elapsed());
            let pause =
                (start.elapsed() / 4).clamp(Duration::from_secs(1), Duration::from_secs(30));
            if left.is_zero() || poll(pause.min(left), || is_interrupted().then_some(())).is_some()
            {
                return Ok(false);
            }
        }
    }

    /// Whether the latest job with that name was preempted. A resumed sweep reuses names.
    fn was_preempted(&self, name: &str) -> bool {
        let name = format!("--name={name}");
        let options = [
            "--me",
            "--states=all",
            &name,
            "--sort=-i",
            "-O",
            "PreemptTime:40",
        ];
        let listed = Commands(&self.programs).jobs(&options).unwrap_or_default();
        // For a job that was not preempted, squeue prints N/A or None.
        (listed.trim_start()).starts_with(|first: char| first.is_ascii_digit())
    }

    /// Cancels the jobs with this id, including those that an earlier process left behind.
    pub fn cancel_all(&self) -> Result<()> {
        self.cancel_from(&self.prefix)
    }

    /// Cancels only the caller's own jobs, since any user can give a job such a name.
    fn cancel_from(&self, prefix: &str) -> Result<()> {
        let listed = Commands(&self.programs).jobs(&["--me", "-o", "%A %j"])?;
        let jobs = listed.lines().filter_map(|line| line.split_once(' '));
        let ids = jobs
            .filter(|(_, name)| name.starts_with(prefix))
            .map(|(id, _)| id);
        match &ids.collect::<Vec<_>>()[..] {
            [] => Ok(()),
            ids => Commands(&self.programs).cancel(&[&["--quiet"], ids].concat()),
        }
    }
}
