//! Telling a job's owner the outcome, and stopping a refused job without draining the node.

use std::io::Write;
use std::os::unix::process::CommandExt;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use gpuwarden_host::command::{Process, Programs};
use gpuwarden_host::hook::Caller;
use gpuwarden_host::slurm::{Commands, Slurm};
use gpuwarden_host::{config, lease, log, node, store};
use gpuwarden_policy::job::Job;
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
    let refused = Refused::new(job, &notice.message);
    // The plugin fails a job when a task starts on this node, which is enough for a one-node batch
    // job. Other jobs must be cancelled: salloc may never start a task here, and a job on several
    // nodes would go on running on the others.
    if left_for_plugin && !job.spans_nodes && !refused.is_interactive() {
        return Ok(());
    }
    match refused.cancel() {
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

struct Refused<'a> {
    job: &'a Job,
    /// What scancel and scontrol are to act on: one task of an array, or all of a heterogeneous job.
    name: Result<String>,
    message: &'a str,
    programs: Programs,
}

impl<'a> Refused<'a> {
    fn new(job: &'a Job, message: &'a str) -> Self {
        let node = node::name();
        let settings = config::settings_or_defaults(&node);
        let slurm = Slurm::new(&node, &settings.paths);
        let name = match job.het_job {
            Some(leader) => Ok(leader.to_string()),
            None => slurm.listing(job.run.id).map(|listing| listing.name),
        };
        Refused {
            job,
            name,
            message,
            programs: slurm.programs,
        }
    }

    /// The rest of the line after a key of `scontrol show job`. The job's owner can forge these
    /// values, but gains nothing by it.
    fn detail(&self, key: &str) -> Option<String> {
        let details = Commands(&self.programs)
            .show(&["job", self.name.as_ref().ok()?])
            .ok()?;
        let (_, rest) = details.split_once(&format!(" {key}="))?;
        Some(rest.lines().next()?.trim().to_owned())
    }

    fn is_interactive(&self) -> bool {
        self.detail("BatchFlag")
            .is_some_and(|rest| rest.starts_with('0'))
    }

    /// A cancelled job prints nothing, so the reason goes everywhere that its owner may look.
    fn cancel(&self) -> Result<()> {
        let name = self.name.as_ref().map_err(|error| anyhow!("{error:#}"))?;
        // Often every node refuses the job for the same reason. The batch host gets a head start,
        // so that the owner is told only once.
        if self.job.spans_nodes && self.detail("BatchHost") != Some(node::name()) {
            std::thread::sleep(Duration::from_secs(2));
            if self
                .detail("AdminComment")
                .is_some_and(|text| text.starts_with("gpuwarden:"))
            {
                return Ok(());
            }
        }
        _ = Commands(&self.programs).set_admin_comment(name, self.message);
        // `scontrol notify` takes only a plain job id, and never applies it to a whole array.
        _ = Commands(&self.programs)
            .notify(self.job.het_job.unwrap_or(self.job.run.id), self.message);
        _ = self.append_to_output();
        Commands(&self.programs).cancel(&[name])
    }

    /// Appends the reason to the job's output file. It runs as the job's owner, who chose the path.
    fn append_to_output(&self) -> Result<()> {
        let path = self
            .detail("StdOut")
            .filter(|path| path.starts_with('/') && !path.contains('%'));
        let (uid, gid) = self
            .job
            .uid
            .zip(self.job.gid)
            .context("the job has no owner")?;
        let (reader, mut writer) = std::io::pipe()?;
        writeln!(writer, "{}", self.message)?;
        drop(writer);
        let mut tee = self.programs.command("tee")?;
        tee.args(["--append", &path.context("the job has no output file")?]);
        tee.uid(uid).gid(gid).stdin(reader);
        Process::start(tee)?.finish(self.programs.timeout, || false)?;
        Ok(())
    }
}
