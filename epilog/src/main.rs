//! Takes back the node settings that a job was given, and looks for a fault that came during it.

use std::process::ExitCode;

use anyhow::Result;
use gpuwarden_host::hook::{self, RELOAD_PATIENCE};
use gpuwarden_host::job::handover::{self, AT_END, CHECK_TIMEOUT};
use gpuwarden_host::job::stays;
use gpuwarden_host::lock::NodeLock;
use gpuwarden_host::{config, lease, log, store};
use gpuwarden_policy::job::Job;
use gpuwarden_policy::paths;
use gpuwarden_policy::stay::Stay;

fn main() -> ExitCode {
    hook::main(
        "gpuwarden-epilog",
        env!("CARGO_PKG_DESCRIPTION"),
        |job, _| {
            let released = release(job.run.id);
            check_node(job);
            released
        },
    )
}

/// Restores the node if the ledger has a lease for this job. The job's constraint is no guide,
/// because Slurm also runs an epilog where no prolog ran.
fn release(job_id: u32) -> Result<()> {
    if let Err(error) = store::remove(&paths::notice(job_id)) {
        log::warning(error);
    }
    lease::end(job_id)?;
    let leases = lease::all_or_drain()?;
    if leases.iter().any(|lease| lease.job.id == job_id) {
        lease::restore(&NodeLock::take(RELOAD_PATIENCE)?)?;
    }
    Ok(())
}

/// A failure here never fails the epilog, since Slurm would drain the node for that.
fn check_node(job: &Job) {
    let stay = stays::read(job.run.id);
    // The plugin and `Epilog=` may both be configured.
    if stay
        .as_ref()
        .is_some_and(|stay| stay.job == job.run && stay.ended_at.is_some())
    {
        return;
    }
    let settings = config::unchecked_sources()
        .ok()
        .and_then(|it| handover::settings(&it));
    let is_checked = settings.filter(|it| it.checks_at_jobs());
    let has_work = stay.as_ref().is_some_and(Stay::was_hit_by_hardware)
        || is_checked
            .as_ref()
            .is_some_and(|it| !handover::is_all_clear(it, job, "ends"));
    if has_work {
        match handover::ask::<()>(AT_END, &[], CHECK_TIMEOUT) {
            Ok(()) => return,
            Err(error) => log::warning(error.context(format!("job {} ends unchecked", job.run.id))),
        }
    }
    let was_checked = is_checked.is_some() && !has_work;
    if let Some(stay) = stay.or_else(|| is_checked.map(|_| Stay::of(job))) {
        stays::end(stay, job.has_failed, was_checked);
    }
}
