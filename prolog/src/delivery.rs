//! Telling a job's owner the outcome, and stopping a refused job without draining the node.

use std::time::Duration;

use anyhow::{Context, Result};
use gpuwarden_host::hook::Caller;
use gpuwarden_host::slurm::{Commands, Slurm};
use gpuwarden_host::{config, job, lease, log, node, store};
use gpuwarden_policy::job::{Details, Job, Shown, comment};
use gpuwarden_policy::notice::Notice;
use gpuwarden_policy::paths;

/// Whether the plugin has already refused this job. If both are configured, `Prolog=` runs second.
pub fn is_already_refused(job: &Job, caller: Caller) -> bool {
    let notice = || Notice::decode(&std::fs::read(paths::notice(job.run.id)).ok()?);
    caller == Caller::Slurmd && notice().is_some_and(|notice| notice.refused)
}

pub fn deliver(job: &Job, caller: Caller, notice: &Notice) -> Result<()> {
    let left_for_plugin = caller == Caller::Plugin
        && store::replace(&paths::notice(job.run.id), &notice.encode()).is_ok();
    if !notice.refused {
        return Ok(());
    }
    log::warning(format!(
        "job {} of {}: {}",
        job.run.id,
        job.user,
        notice.fact()
    ));
    let node = node::name();
    let programs = Slurm::new(&node, &config::settings_or_defaults(&node).paths).programs;
    let slurm = Commands(&programs);
    let details = slurm.job(job.run.id);
    // The plugin fails a job when a task starts on this node, which is enough for a one-node batch
    // job. Other jobs must be cancelled: salloc may never start a task here, and a job on several
    // nodes would go on running on the others.
    if left_for_plugin && !job.spans_nodes && !details.as_ref().is_ok_and(|it| !it.is_batch) {
        return Ok(());
    }
    match details.and_then(|details| cancel(slurm, &details, &notice.message)) {
        // Failing the prolog is now the only way to keep the job from running with another job's
        // settings.
        Err(error) if !left_for_plugin && lease::has_ledger() => return Err(error),
        Err(error) => {
            log::error(error.context(format!("job {} could not be cancelled", job.run.id)))
        }
        Ok(()) => {}
    }
    Ok(())
}

/// A cancelled job prints nothing, so the reason goes everywhere that its owner may look.
fn cancel(slurm: Commands, job: &Details, message: &str) -> Result<()> {
    let leader = slurm.leader(job)?;
    let is_batch_host = || {
        (slurm.show_job(&leader))
            .is_ok_and(|text| Shown(&text).word("BatchHost") == Some(&node::name()))
    };
    // Often every node refuses the job for the same reason. The batch host gets a head start, so
    // that the owner is told only once.
    if (job.spans_nodes() || job.het_job.is_some()) && !is_batch_host() {
        std::thread::sleep(Duration::from_secs(2));
        if slurm
            .job(job.id)
            .is_ok_and(|now| !now.is_running || now.restarts != job.restarts)
        {
            return Ok(());
        }
    }
    _ = slurm.admin_comment(&leader).and_then(|theirs| {
        let whole = comment::appended(&theirs, message).context("the comment is full")?;
        slurm.set_admin_comment(&leader, &whole)
    });
    // `scontrol notify` takes only a plain job id, and never applies it to a whole array.
    _ = slurm.notify(leader.id, message);
    if let Ok(Some(output)) = job::output_of(slurm, job) {
        _ = output.append(message);
    }
    slurm.cancel(&[&job.whole_name()])
}
