//! The check at a job's start and end, where the prolog or epilog has seen cause for one.
//!
//! It reads the node's record and the kernel log, and starts no NVML.

use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gpuwarden_host::job::handover::{CHECK_TIMEOUT, Start};
use gpuwarden_host::job::{self, stays};
use gpuwarden_host::record::Locked;
use gpuwarden_host::slurm::Commands;
use gpuwarden_host::{child, config, log, node, record};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::constraint::PREFLIGHT;
use gpuwarden_policy::finding::{Check, Finding, Verdict};
use gpuwarden_policy::job::comment::{Entry, Kind};
use gpuwarden_policy::job::{Job, Shown};
use gpuwarden_policy::record::{Input, Origin};
use gpuwarden_policy::stay::{GpuError, Stay, describe};

use crate::checker::{Checker, report};
use crate::jobs::{Jobs, Starting};
use crate::kernel_log;
use crate::registry::{Memory, SECTIONS};

/// How long to wait for a health check, which may be waiting for the very GPU that has failed.
const PATIENCE: Duration = Duration::from_secs(40);

/// One run of a hook.
struct Hook<'a> {
    job: Job,
    checker: &'a Checker<'a>,
    locked: Locked,
}

fn serve<T: serde::Serialize>(work: impl FnOnce(Hook) -> T, unchecked: T) -> Result<()> {
    let deadline = Instant::now() + CHECK_TIMEOUT.0 - Duration::from_secs(10);
    let (job, node) = (
        Job::from_env(|name| std::env::var(name).ok())?,
        node::name(),
    );
    let config: Config = config::load(None, &node, SECTIONS)?;
    let checker = &Checker::new(&config, &node).finish_by(deadline);
    let mut locked = Locked::take_within(PATIENCE)?;
    locked.state.watch.last_health_check = Some(record::last_health_check().unwrap_or(0));
    // A retest runs on a node that is drained for a fault, and tells its record so itself.
    let record = &locked.state.record;
    let is_suspect = record.drain.is_some() || record.confirmed_faults().next().is_some();
    let is_ours = || {
        Commands(&checker.slurm.programs)
            .job(job.run.id)
            .is_ok_and(|it| it.is_ours)
    };
    child::tell(&match job.uid == Some(0) && is_suspect && is_ours() {
        true => unchecked,
        false => work(Hook {
            job,
            checker,
            locked,
        }),
    });
    Ok(())
}

pub fn serve_start(_: &[String]) -> Result<()> {
    serve(|hook| hook.start(), Start::Run(Vec::new()))
}

pub fn serve_end(_: &[String]) -> Result<()> {
    serve(|hook| hook.end(), ())
}

impl<'a> Hook<'a> {
    fn slurm(&self) -> Commands<'a> {
        Commands(&self.checker.slurm.programs)
    }

    fn jobs(&self) -> Jobs<'a> {
        Jobs::new(&self.checker.config.settings, self.checker.target(false))
    }

    /// Takes the kernel log's new faults into the record, which drains the node if any fault calls
    /// for that. Returns the errors that may have ended a program.
    fn check(&mut self) -> Vec<GpuError> {
        let (checker, state) = (self.checker, &mut self.locked.state);
        let mut memory: Memory =
            serde_json::from_value(state.watch.memory.take()).unwrap_or_default();
        let mut findings = Vec::new();
        if checker.config.runs(Check::KernelLog) {
            findings = kernel_log::probe::check(checker.config, &mut memory.kernel_log);
        }
        let is_failure = |found: &Finding| {
            checker.classify(&state.record, found.clone()).verdict == Verdict::Fail
        };
        let (mut failures, others): (Vec<_>, Vec<_>) = findings.into_iter().partition(is_failure);
        let is_news = |found: &Finding| matches!(found.verdict, Verdict::Warn | Verdict::Fail);
        memory
            .kernel_log
            .pass_on(others.into_iter().filter(is_news));
        for failure in &mut failures {
            failure.node = Some(checker.slurm.node.clone());
            report(failure);
        }
        let may_act = !failures.is_empty() || state.record.may_keep_jobs_off(checker.settings());
        state.watch.memory = serde_json::to_value(&memory).expect("it is plain data");
        checker.heed_snoozes(&mut self.locked, &failures);
        let input = Input::Confirmed(Origin::Passive, failures);
        self.locked.apply(input, checker.target(may_act));
        memory.kernel_log.gpu_errors
    }

    /// The fault for which Slurm now holds the node drained. The record alone would not do: an
    /// administrator may have lifted the drain inside a maintenance reservation.
    fn reason_to_keep_off(&self) -> Option<Finding> {
        let record = &self.locked.state.record;
        let fault = record.own_drain().and(record.fault_that_keeps_jobs_off())?;
        self.checker.slurm.state().ok()?.own_drain()?;
        Some(fault.finding.clone())
    }

    fn start(mut self) -> Start {
        let (gpu_errors, mut jobs) = (self.check(), self.jobs());
        // After a pre-flight this runs a second time.
        let earlier = stays::read(self.job.run.id)
            .filter(|it| it.job == self.job.run && it.ended_at.is_none());
        let hits = earlier.map(|stay| stay.hits).unwrap_or_default();
        let mut stay = Stay {
            hits,
            ..Stay::of(&self.job)
        };
        let kept_off = self.reason_to_keep_off().and_then(|fault| {
            let regardless = format!("job {} starts regardless", stay.job.id);
            let outcome = self.keep_off(fault, &jobs).context(regardless);
            outcome.inspect_err(|error| log::warning(error)).ok()
        });
        stay.is_kept_off = kept_off.is_some();
        stays::write(&stay);
        let offers_preflight = self.checker.config.settings.offers_preflight();
        let is_tested = offers_preflight && self.job.features().any(|name| name == PREFLIGHT);
        jobs.starting = Some(Starting {
            id: stay.job.id,
            is_tested,
        });
        let lines = jobs.tell(&mut self.locked, &gpu_errors);
        self.checker.close(self.locked);
        kept_off.unwrap_or(Start::Run(lines))
    }

    fn keep_off(&mut self, finding: Finding, jobs: &Jobs) -> Result<Start> {
        let (slurm, node) = (self.slurm(), &self.checker.slurm.node);
        let details = slurm.job(self.job.run.id)?;
        let fault = describe(&finding, &jobs.gpus.part(&finding));
        let why = format!("{node} has a fault and is now out of service: {fault}");
        let start = match () {
            // Another of its nodes has been quicker.
            () if details.restarts != self.job.run.restarts => Start::Gone,
            () if !details.is_running => return Ok(Start::Gone),
            () if job::can_requeue(slurm, &details) => {
                job::requeue(slurm, &details, &why).map(|()| Start::Gone)?
            }
            () => Start::Refuse(format!(
                "the node has a fault and is now out of service: {fault}; submit the job again"
            )),
        };
        let entry = Entry::new(Kind::KeptOff, node, self.job.run.restarts, &fault);
        job::save_verdict(slurm, &details, &entry);
        let (name, text) = (details.name, format!("was kept off the node: {fault}"));
        self.locked.apply(
            Input::Job {
                name,
                text,
                finding,
            },
            jobs.target,
        );
        Ok(start)
    }

    fn end(mut self) {
        let own = || stays::read(self.job.run.id).filter(|stay| stay.ended_at.is_none());
        let stay = own().unwrap_or(Stay::of(&self.job));
        let is_checked = self.checker.config.settings.checks_at_jobs();
        if is_checked {
            stays::write(&stay);
            let gpu_errors = self.check();
            self.jobs().tell(&mut self.locked, &gpu_errors);
        }
        let stay = stays::read(stay.job.id).unwrap_or(stay);
        if stay.was_hit_by_hardware() && self.checker.config.settings.jobs.requeue_failed {
            let failed = |error: anyhow::Error| {
                error.context(format!("job {} is not requeued", stay.job.id))
            };
            self.requeue_failed(&stay)
                .map_err(failed)
                .unwrap_or_else(log::warning);
        }
        stays::end(stay, self.job.has_failed, is_checked);
        self.checker.close(self.locked);
    }

    fn requeue_failed(&self, stay: &Stay) -> Result<()> {
        let (slurm, most) = (self.slurm(), self.checker.config.settings.jobs.max_requeues);
        let details = slurm.job(stay.job.id)?;
        let has_failed = Shown(&slurm.show_job(&slurm.leader(&details)?)?).has_failed();
        if !has_failed
            || details.restarts != stay.job.restarts
            || !job::can_requeue(slurm, &details)
        {
            return Ok(());
        } else if details.restarts >= most {
            let text = format!("this job is not requeued, as this cluster allows {most} requeues");
            return job::tell(slurm, &details, &text);
        }
        let why = format!(
            "it failed after a hardware fault on {}; see `gpuwarden job {}`",
            self.checker.slurm.node,
            details.whole_name()
        );
        job::requeue(slurm, &details, &why)
    }
}
