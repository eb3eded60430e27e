//! Finding the jobs that a node's faults have hit, and telling them.

mod gpus;

use anyhow::Result;
pub use gpus::{Gpus, serve_minors};
use gpuwarden_host::job::{self, stays};
use gpuwarden_host::record::{Locked, Target};
use gpuwarden_host::slurm::{Commands, Saved};
use gpuwarden_host::{log, node};
use gpuwarden_policy::config::Settings;
use gpuwarden_policy::finding::{Check, Finding};
use gpuwarden_policy::job::comment::{Entry, Kind};
use gpuwarden_policy::job::{Details, JobRun, Shown};
use gpuwarden_policy::record::{Fault, Input};
use gpuwarden_policy::stay::{GpuError, Stay, describe};
use gpuwarden_policy::units::Span;

/// A run that is short of time leaves the remaining jobs to the next.
const TIME_FOR_A_JOB: Span = Span::secs(10);

/// The job whose prolog this is. It gets its lines from there, and has run no program yet.
#[derive(Clone, Copy)]
pub struct Starting {
    pub id: u32,
    /// It has asked for a pre-flight, which will measure the node's bandwidth again.
    pub is_tested: bool,
}

/// The jobs of one node. Whoever uses it holds the record's lock, which guards their stays too.
pub struct Jobs<'a> {
    pub settings: &'a Settings,
    pub target: Target<'a>,
    pub gpus: Gpus,
    pub starting: Option<Starting>,
    pub is_health_check: bool,
}

impl<'a> Jobs<'a> {
    pub fn new(settings: &'a Settings, target: Target<'a>) -> Jobs<'a> {
        Jobs {
            settings,
            target: Target {
                may_act: false,
                ..target
            },
            gpus: Gpus::new(&target.slurm.node, &settings.paths),
            starting: None,
            is_health_check: false,
        }
    }

    fn slurm(&self) -> Commands<'a> {
        Commands(&self.target.slurm.programs)
    }

    /// Records and tells the jobs that the open faults have hit, and those whose programs met
    /// `gpu_errors`. It calls Slurm only if there is a new fault or a job to tell. Returns the
    /// lines for the job that is starting.
    pub fn tell(&self, locked: &mut Locked, gpu_errors: &[GpuError]) -> Vec<String> {
        let faults: Vec<Fault> = locked.state.record.confirmed_faults().cloned().collect();
        let key = |fault: &Fault| {
            format!(
                "{} {} {}",
                fault.first_seen, fault.finding.code, fault.finding.subject
            )
        };
        let (keys, listed) = (
            Vec::from_iter(faults.iter().map(key)),
            &mut locked.state.watch.jobs_listed_for,
        );
        if keys.iter().all(|key| listed.contains(key))
            || self.list().inspect_err(|error| log::warning(error)).is_ok()
        {
            *listed = keys;
        }
        let mut lines = Vec::new();
        for mut stay in stays::all() {
            if !self.slurm().0.has_time_for(TIME_FOR_A_JOB.0) {
                break;
            }
            let before = stay.clone();
            match self.tell_one(&mut stay, locked, &faults, gpu_errors) {
                Ok(own) => lines.extend(own),
                Err(error) => {
                    log::warning(error.context(format!("job {} has not been told", stay.job.id)))
                }
            }
            if stay != before {
                stays::write(&stay);
            }
        }
        lines
    }

    /// Makes the stays agree with Slurm. A job has none if it started without our prolog, and one
    /// is left over if it ended without our epilog.
    fn list(&self) -> Result<()> {
        let node = &self.target.slurm.node;
        let (known, present) = (stays::all(), self.slurm().details(&["-w", node])?);
        let is_gone = |stay: &&Stay| {
            stay.ended_at.is_none()
                && !stay.is_kept_off
                && !present.iter().any(|job| job.id == stay.job.id)
        };
        (known.iter().filter(is_gone)).for_each(|stay| stays::remove(stay.job.id));
        for job in present.iter().filter(|job| job.is_running && !job.is_ours) {
            let run = JobRun {
                id: job.id,
                restarts: job.restarts,
            };
            if !known.iter().any(|stay| stay.job == run) {
                let gpus = Shown(&self.slurm().show_job(job)?).gpus_on(node);
                stays::write(&Stay::new(run, gpus));
            }
        }
        Ok(())
    }

    /// Notes in `stay` what is news to its job, and returns that.
    fn news(
        &self,
        stay: &mut Stay,
        faults: &[Fault],
        gpu_errors: &[GpuError],
    ) -> Vec<(Finding, Kind)> {
        let starting = self.starting.filter(|it| it.id == stay.job.id);
        let is_tested = |fault: &&Fault| {
            starting.is_some_and(|it| it.is_tested)
                && fault.finding.check == Check::Bandwidth.name()
        };
        let mut news = Vec::new();
        for fault in faults.iter().filter(|fault| !is_tested(fault)) {
            if let Some(kind) =
                stay.hit_by(fault, &self.gpus.part(&fault.finding), starting.is_some())
            {
                stay.note(&fault.finding, kind);
                news.push((fault.finding.clone(), kind));
            }
        }
        let (own, others): (Vec<_>, Vec<_>) = gpu_errors.iter().partition(|it| it.is_programs);
        let own = own.into_iter().filter(|_| self.settings.tells_jobs());
        for error in others.into_iter().chain(own).filter(|_| starting.is_none()) {
            if let Some(kind) = stay.met(error, &self.gpus.part(&error.finding)) {
                stay.note(&error.finding, kind);
                news.push((error.finding.clone(), kind));
            }
        }
        news
    }

    fn tell_one(
        &self,
        stay: &mut Stay,
        locked: &mut Locked,
        faults: &[Fault],
        gpu_errors: &[GpuError],
    ) -> Result<Vec<String>> {
        let mut next = stay.clone();
        let news = self.news(&mut next, faults, gpu_errors);
        if news.is_empty() {
            self.save_again(stay);
            return Ok(Vec::new());
        }
        // Slurm forgets a job some minutes after its end, but accounting still takes its verdict.
        let details = match self.slurm().job(stay.job.id) {
            Err(error) if stay.ended_at.is_none() => return Err(error),
            details => details.ok(),
        };
        *stay = next;
        let (details, has_failed) = (details.as_ref(), stay.has_failed);
        let concerns_it = |(_, kind): &(Finding, Kind)| match kind {
            _ if details.is_some_and(|job| job.is_ours) => false,
            Kind::Program => details.is_some_and(|job| !job.shares_gpus),
            Kind::Possible => details.map_or(has_failed, |job| !job.has_succeeded),
            _ => true,
        };
        let (node, mut lines) = (&self.target.slurm.node, Vec::new());
        for (finding, kind) in news.into_iter().filter(concerns_it) {
            let text = describe(&finding, &self.gpus.part(&finding));
            let entry = Entry::new(kind, node, stay.job.restarts, &text);
            let name = details.map_or(stay.job.id.to_string(), |job| job.name.clone());
            if kind != Kind::Program {
                let verb = if kind == Kind::Possible {
                    "may have been"
                } else {
                    "was"
                };
                let text = format!("{verb} hit by: {text}");
                log::warning(format!("job {name} {text}"));
                locked.apply(
                    Input::Job {
                        name,
                        text,
                        finding,
                    },
                    self.target,
                );
            }
            // A job on a thousand nodes that all lose one file server is told by the first few.
            if !self.settings.tells_jobs() || self.save(stay, entry.clone()) == Some(Saved::NoRoom)
            {
                continue;
            }
            let is_rerun = |job: &&Details| job.is_running && job.restarts != stay.job.restarts;
            if self.starting.is_some_and(|it| it.id == stay.job.id) {
                lines.push(format!(
                    "warning: {node} has an open fault, which may affect this job: {text}"
                ));
            } else if let Some(job) = details.filter(|job| !is_rerun(job)) {
                job::tell(self.slurm(), job, &entry.sentence()).unwrap_or_else(log::warning);
            }
        }
        Ok(lines)
    }

    /// `None` if Slurm has not taken it. A later run then tries again.
    fn save(&self, stay: &mut Stay, entry: Entry) -> Option<Saved> {
        let saved = self.slurm().save_verdict(stay.job.id, &entry);
        let keep = |error: anyhow::Error| {
            log::warning(error.context(format!(
                "Slurm has not taken {entry} for job {}",
                stay.job.id
            )));
            stay.unsaved.push(entry);
        };
        saved.map_err(keep).ok()
    }

    /// A job's hooks leave this to the health check, so that no job waits for a dead slurmdbd.
    fn save_again(&self, stay: &mut Stay) {
        if self.is_health_check {
            let is_refused = |entry: &Entry| self.slurm().save_verdict(stay.job.id, entry).is_err();
            stay.unsaved = std::mem::take(&mut stay.unsaved)
                .into_iter()
                .filter(is_refused)
                .collect();
        }
    }
}

/// Forgets the jobs that ended before a health check began which suspects nothing.
pub fn forget_ended(locked: &Locked, began: u64) {
    stays::forget_ended_before(node::now().saturating_sub(stays::LONGEST_MEMORY));
    if locked
        .state
        .record
        .open_faults()
        .all(|fault| fault.is_confirmed)
    {
        let is_done =
            |stay: &Stay| stay.ended_at.is_some_and(|end| end < began) && stay.unsaved.is_empty();
        (stays::all().into_iter().filter(is_done)).for_each(|stay| stays::remove(stay.job.id));
    }
}
