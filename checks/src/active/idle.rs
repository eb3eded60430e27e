//! Making sure that a benchmark has the node to itself, from its start to its end.

use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuwarden_host::command::{Output, Process, poll};
use gpuwarden_host::lock::NodeLock;
use gpuwarden_host::slurm::Slurm;
use gpuwarden_host::{lease, lock};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::{Check, Finding, Verdict};
use gpuwarden_policy::lease::{Ledger, Sidecar};
use gpuwarden_policy::units::Span;

use super::{Attempt, Mode, Stuck, cannot_tell};
use crate::gpu::probe::{usage, usage_beside};
use crate::gpu::usage::Usage;

/// How often the GPUs are checked for other processes while a benchmark runs.
const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct IdleNode<'a> {
    lock: NodeLock,
    slurm: &'a Slurm,
    check: Check,
    mode: Mode,
    is_in_own_job: bool,
    config: &'a Config,
}

pub fn skip(check: Check, code: &str, why: &str) -> Box<Finding> {
    Finding::new(
        check.name(),
        Verdict::Skip,
        code,
        format!("not measured: {why}"),
    )
    .into()
}

impl<'a> IdleNode<'a> {
    /// Takes the node lock before asking Slurm for jobs, so that a job which starts after the query
    /// must wait for the lock. `is_in_own_job` means that the caller runs in an exclusive job of
    /// gpuwarden's.
    pub fn claim(
        config: &'a Config,
        slurm: &'a Slurm,
        check: Check,
        mode: Mode,
        is_in_own_job: bool,
    ) -> Attempt<Self> {
        let lock = NodeLock::try_take().map_err(|error| cannot_tell(check, "no-lock", &error))?;
        let node = IdleNode {
            lock: lock.ok_or_else(|| {
                skip(check, "busy", "another gpuwarden process is using the GPUs")
            })?,
            slurm,
            check,
            mode,
            is_in_own_job,
            config,
        };
        let is_unchanged =
            |ledger: Option<Ledger>| ledger.is_none_or(|ledger| ledger.leases.is_empty());
        // Inside gpuwarden's own job, the only leases are those for that job's sidecars.
        if !node.is_in_own_job && !lease::ledger().is_ok_and(is_unchanged) {
            return Err(node.busy("a job has changed the node's settings"));
        }
        node.require_idle().map(|()| node)
    }

    pub fn name(&self) -> &str {
        &self.slurm.node
    }

    /// Runs `work` under a lease, so that the sidecars are stopped even if this process dies.
    pub fn with_sidecars<T>(
        &self,
        config: &Config,
        sidecars: &[Sidecar],
        work: impl FnOnce() -> Attempt<Result<T>>,
    ) -> Attempt<Result<T>> {
        if sidecars.is_empty() {
            return work();
        }
        let outcome = match lease::grant_own(&self.lock, sidecars, &config.settings) {
            Ok(()) => work(),
            Err(error) => Ok(Err(error)),
        };
        let restored = lease::end(lease::OWN_JOB).and_then(|()| lease::restore(&self.lock));
        outcome.map(|outcome| restored.and(outcome))
    }

    fn busy(&self, why: &str) -> Box<Finding> {
        skip(self.check, "busy", why)
    }

    /// Runs a program, and ends it as soon as anything else wants the GPUs.
    pub fn supervise(&self, command: Result<Command>, timeout: Span) -> Attempt<Result<Output>> {
        let mut undisturbed = Ok(());
        let is_wanted = || self.lock.is_wanted();
        let mut last_scan = Instant::now();
        let output = command.and_then(|mut command| {
            // The program holds this lock itself, so no new benchmark starts while one is hung.
            let only_one = lock::try_named("benchmark.lock")?;
            command.stdin(only_one.ok_or_else(|| {
                Stuck(
                    "an earlier benchmark cannot be killed; look for Xids in the kernel log".into(),
                )
            })?);
            let process = Process::start(command)?;
            let group = process.group();
            process.finish(timeout, || {
                undisturbed = self.require_no_arrival();
                if undisturbed.is_ok() && last_scan.elapsed() >= LOOK_EVERY {
                    // If NVML is slow to answer under load, the check after the run decides.
                    if let Usage::InUse(why) = usage_beside(self.config, group, &is_wanted) {
                        undisturbed = Err(self.busy(&why));
                    }
                    last_scan = Instant::now();
                }
                undisturbed.is_err()
            })
        });
        if undisturbed.is_err() {
            // Wait for the workers, which may outlive their parent: the job needs the GPUs' memory.
            poll(Duration::from_secs(10), || {
                lock::try_named("benchmark.lock").transpose()
            });
        }
        undisturbed.map(|()| output)
    }

    /// Sleeps while holding the node lock, and returns early if a job arrives.
    pub fn pause(&self, time: Span) -> Attempt<()> {
        poll(time.0, || self.require_no_arrival().err()).map_or(Ok(()), Err)
    }

    /// Rejects a result if a job or another process may have used the GPUs during the measurement.
    pub fn require_still_idle(&self, result: &Finding) -> Attempt<()> {
        // A benchmark that hung leaves its process on the GPUs, where it would look like a user's.
        match result.verdict {
            Verdict::Error if result.stops_jobs => self.require_no_job(),
            Verdict::Error => Ok(()),
            _ => self.require_idle(),
        }
    }

    fn require_idle(&self) -> Attempt<()> {
        self.require_no_arrival()?;
        let usage = usage(self.config, &|| self.lock.is_wanted());
        self.require_no_arrival()?;
        if let Usage::InUse(why) = &usage {
            return Err(self.busy(why));
        }
        self.require_no_job()?;
        match usage {
            Usage::Unknown(why) => {
                let message = format!("not measured: {why}");
                let finding = Finding::new(
                    self.check.name(),
                    Verdict::Error,
                    "no-process-list",
                    message,
                );
                Err(finding
                    .advise("See `gpuwarden check gpu`, and whether nvidia-smi works.")
                    .into())
            }
            _ => Ok(()),
        }
    }

    fn require_no_job(&self) -> Attempt<()> {
        if self.is_in_own_job {
            return Ok(());
        }
        let by_hand = self.mode != Mode::HealthCheck;
        match self.slurm.state() {
            Ok(state) if state.is_busy() => Err(self.busy("a job is on the node")),
            Ok(state) => match state.hands_off() {
                Some(because) if !by_hand => Err(skip(
                    self.check,
                    "hands-off",
                    &format!("the node is left alone because {because}"),
                )),
                _ => Ok(()),
            },
            Err(error) if by_hand => {
                eprintln!(
                    "gpuwarden: cannot tell whether a job is here, except by its processes: {error:#}"
                );
                Ok(())
            }
            Err(error) => Err(cannot_tell(
                self.check,
                "no-node-state",
                &error.context("not measured"),
            )),
        }
    }

    fn require_no_arrival(&self) -> Attempt<()> {
        if self.lock.is_wanted() {
            return Err(self.busy("a job arrived"));
        }
        Ok(())
    }
}
