//! The check of the node at a job's start, and the pre-flight.

use std::time::Instant;

use anyhow::Result;
use gpuwarden_host::command::Programs;
use gpuwarden_host::hook::Caller;
use gpuwarden_host::job::handover::{self, AT_START, CHECK_TIMEOUT, Start};
use gpuwarden_host::job::output::Output;
use gpuwarden_host::job::{REQUEUED, stays};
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

    /// Any failure of the check itself lets the job run.
    pub fn check_node(&self) -> Start {
        let job = self.job;
        let settings = match (&self.earlier, &self.settings) {
            (Some(stay), _) if stay.is_kept_off => return Start::Gone,
            (None, Some(settings)) => settings,
            _ => return Start::Run(Vec::new()),
        };
        if settings.checks_at_jobs() {
            let start = match handover::is_all_clear(settings, job, "starts") {
                true => Ok(None),
                false => handover::ask(AT_START, &[], CHECK_TIMEOUT).map(Some),
            };
            let unchecked = |error: anyhow::Error| {
                log::warning(error.context(format!("job {} starts unchecked", job.run.id)));
                None
            };
            match start.unwrap_or_else(unchecked) {
                None => stays::write(&Stay::of(job)),
                Some(Start::Run(lines)) => {
                    return Start::Run([self.why_requeued(), lines].concat());
                }
                Some(kept_off) => return kept_off,
            }
        }
        Start::Run(self.why_requeued())
    }

    /// Slurm empties a job's output when it starts again, so the line that said why is repeated.
    fn why_requeued(&self) -> Vec<String> {
        let job = self.job;
        let find = || {
            (job.run.restarts > 0 && self.caller == Caller::Plugin).then_some(())?;
            let path = output_pattern(job, |name| std::env::var(name).ok())?;
            let paths = config::quick_settings(&node::name()).ok()?.paths;
            let programs = &Programs::new(&paths, CHECK_TIMEOUT);
            let owner = job.uid.zip(job.gid)?;
            let line = Output {
                programs,
                owner,
                path,
            }
            .find(REQUEUED)
            .ok()??;
            Some(format!(
                "job requeued earlier: {}",
                line.strip_prefix(REQUEUED)?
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
        let mut stay = stays::read(job.run.id)
            .filter(|stay| stay.job == job.run)
            .unwrap_or(Stay::of(job));
        (stay.has_had_prolog, stay.is_kept_off) = (true, !matches!(start, Start::Run(_)));
        stays::write(&stay);
        start
    }
}
