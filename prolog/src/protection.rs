//! The check of the node at a job's start, and the pre-flight.

use std::time::Instant;

use anyhow::Result;
use gpuwarden_host::command::Programs;
use gpuwarden_host::hook::Caller;
use gpuwarden_host::job::handover::{self, AT_START, CHECK_TIMEOUT, Start};
use gpuwarden_host::job::output::Output;
use gpuwarden_host::job::{requeued, stays};
use gpuwarden_host::{config, log, node};
use gpuwarden_policy::config::{Settings, Source};
use gpuwarden_policy::constraint::PREFLIGHT;
use gpuwarden_policy::job::{Job, output_pattern};
use gpuwarden_policy::stay::Stay;
use gpuwarden_policy::units::Span;

pub struct Protection<'a> {
    job: &'a Job,
    caller: Caller,
    /// See [`handover::settings`].
    pub settings: Option<Settings>,
    /// What the plugin's prolog has left of this run, if `Prolog=` is configured too.
    earlier: Option<Stay>,
}

impl<'a> Protection<'a> {
    pub fn new(job: &'a Job, caller: Caller, sources: &Result<Vec<Source>>) -> Self {
        let earlier = (caller == Caller::Slurmd).then(|| stays::read(job.run.id));
        let is_this_run =
            |stay: &Stay| stay.job == job.run && stay.has_had_prolog && stay.ended_at.is_none();
        Protection {
            job,
            caller,
            settings: sources.as_deref().ok().and_then(handover::settings),
            earlier: earlier.flatten().filter(is_this_run),
        }
    }

    pub fn check_node(&self) -> Start {
        match &self.earlier {
            Some(stay) if stay.is_kept_off => Start::Gone,
            Some(_) => Start::Run(Vec::new()),
            None => self.check(true).after(|| self.why_requeued()),
        }
    }

    /// Any failure of the check itself lets the job run.
    fn check(&self, is_first: bool) -> Start {
        let job = self.job;
        let Some(settings) = self.settings.as_ref().filter(|it| it.checks_at_jobs()) else {
            return Start::Run(Vec::new());
        };
        if !handover::is_all_clear(settings, job, "starts") {
            match handover::ask(AT_START, &[], CHECK_TIMEOUT) {
                Ok(start) => return start,
                Err(error) => {
                    log::warning(error.context(format!("job {} starts unchecked", job.run.id)))
                }
            }
        }
        if is_first {
            stays::write(&Stay::of(job));
        }
        Start::Run(Vec::new())
    }

    /// Slurm empties a job's output when it starts again, so the line that said why is repeated.
    fn why_requeued(&self) -> Vec<String> {
        let job = self.job;
        let find = || {
            (job.run.restarts > 0 && self.caller == Caller::Plugin).then_some(())?;
            let path = output_pattern(job, |name| std::env::var(name).ok())?;
            let paths = config::quick_settings(&node::name()).ok()?.paths;
            let programs = &Programs::new(&paths, CHECK_TIMEOUT);
            let (owner, start) = (job.uid.zip(job.gid)?, requeued(job.run.id));
            let line = Output {
                programs,
                owner,
                path,
            }
            .find(&start)
            .ok()??;
            Some(format!(
                "job requeued earlier: {}",
                line.strip_prefix(&start)?
            ))
        };
        Vec::from_iter(find())
    }

    pub fn preflight(&self, began: Instant) -> Start {
        let job = self.job;
        if self.earlier.is_some() || !job.features().any(|name| name == PREFLIGHT) {
            return Start::Run(Vec::new());
        }
        let settings = config::quick_settings(&node::name());
        if settings.as_ref().is_ok_and(|it| !it.offers_preflight()) {
            return Start::Run(Vec::new());
        }
        let site = settings.unwrap_or_default().preflight;
        let spent = began.elapsed().as_secs().to_string();
        // It keeps its own time, and needs a little more to requeue the job.
        let timeout = Span(site.wait.0 + site.timeout.0 + CHECK_TIMEOUT.0);
        let start =
            handover::ask(handover::PREFLIGHT, &[&spent], timeout).unwrap_or_else(|error| {
                let why = format!("the pre-flight could not run: {error:#}");
                log::warning(format!("job {}: {why}", job.run.id));
                match site.must_pass {
                    true => Start::Refuse(why),
                    false => Start::Run(vec![format!("warning: {why}")]),
                }
            });
        // The load may have brought a fault to light, and an Xid that it caused is not the job's.
        let start = match start {
            Start::Run(lines) => self.check(false).after(|| lines),
            kept_off => kept_off,
        };
        let mut stay = stays::read(job.run.id)
            .filter(|stay| stay.job == job.run)
            .unwrap_or(Stay::of(job));
        (stay.has_had_prolog, stay.is_kept_off) = (true, !matches!(start, Start::Run(_)));
        stays::write(&stay);
        start
    }
}
