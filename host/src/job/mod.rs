//! What the prolog, the epilog and the health check know of the jobs on this node, and how they
//! reach a job's owner.

pub mod handover;
pub mod output;
pub mod stays;

use anyhow::{Context, Result};
use gpuwarden_policy::job::comment::Entry;
use gpuwarden_policy::job::{Details, Shown};
use gpuwarden_policy::text::one_line;
use output::Output;

use crate::log;
use crate::slurm::Commands;

/// How the line begins that a requeued job gets.
pub fn requeued(job_id: u32) -> String {
    format!("gpuwarden: job {job_id} requeued: ")
}

/// The output file of a batch job. `None` for an interactive one.
pub fn output_of<'a>(slurm: Commands<'a>, job: &Details) -> Result<Option<Output<'a>>> {
    let leader = slurm.leader(job)?;
    if !leader.is_batch {
        return Ok(None);
    }
    let path = Shown(&slurm.show_job(&leader)?).output();
    Ok(Some(Output {
        programs: slurm.0,
        owner: (job.uid, job.gid),
        path: path.context("Slurm does not name its output file")?,
    }))
}

/// Gives a line to a job whose script or srun has started. Slurm passes it on while the job runs.
pub fn tell(slurm: Commands, job: &Details, text: &str) -> Result<()> {
    let line = one_line(&format!("gpuwarden: {text}"), 600);
    if job.is_running && slurm.notify(job.het_job.unwrap_or(job.id), &line).is_ok() {
        return Ok(());
    }
    match output_of(slurm, job)? {
        Some(output) => output.append(&line).map(drop),
        None => Ok(()),
    }
}

/// Whether it is a batch job that allows a requeue.
pub fn can_requeue(slurm: Commands, job: &Details) -> bool {
    (slurm.leader(job)).is_ok_and(|leader| leader.is_batch && leader.may_requeue)
}

/// Puts a batch job back in the queue, and says why in its output.
pub fn requeue(slurm: Commands, job: &Details, why: &str) -> Result<()> {
    // Once it is in the queue again, Slurm no longer knows the host in its output's name.
    let output = output_of(slurm, job);
    slurm.requeue(job)?;
    log::warning(format!("job {} requeued: {why}", job.name));
    let line = one_line(&(requeued(job.het_job.unwrap_or(job.id)) + why), 600);
    if let Err(error) = output.and_then(|it| it.map(|it| it.append(&line)).transpose()) {
        log::warning(error.context(format!("job {} was not told", job.name)));
    }
    Ok(())
}

/// Keeps a verdict in Slurm where a failure can only be logged.
pub fn save_verdict(slurm: Commands, job: &Details, entry: &Entry) {
    if let Err(error) = slurm.save_verdict(job.id, entry) {
        log::warning(error.context(format!("Slurm has not taken {entry} for job {}", job.name)));
    }
}
