//! Slurm's commands that are about one job.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use gpuwarden_policy::job::comment::{self, Entry};
use gpuwarden_policy::job::{DETAILS_FORMAT, Details, Shown};

use super::Commands;

/// Slurm cannot append to a comment, so two nodes can overwrite each other. Each reads it again.
const ATTEMPTS: u64 = 6;

/// What became of a verdict.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Saved {
    Yes,
    /// The comment is full of verdicts that tell as much, as when many nodes of one job fail.
    NoRoom,
}

impl Commands<'_> {
    /// The jobs that squeue's `filter` selects.
    pub fn details(self, filter: &[&str]) -> Result<Vec<Details>> {
        let options = [filter, &["-O", DETAILS_FORMAT]].concat();
        Ok(Details::all(&self.jobs(&options)?))
    }

    /// One job, also for a few minutes after its end.
    pub fn job(self, id: u32) -> Result<Details> {
        let all = self.details(&["--states=all", "-j", &id.to_string()])?;
        let found = all.into_iter().find(|job| job.id == id);
        found.with_context(|| format!("Slurm lists no job {id}"))
    }

    /// The job itself, or the first component of a heterogeneous one, which runs the script.
    pub fn leader(self, job: &Details) -> Result<Details> {
        match job.het_job.filter(|leader| *leader != job.id) {
            Some(leader) => self.job(leader),
            None => Ok(job.clone()),
        }
    }

    /// The text for [`Shown`].
    pub fn show_job(self, job: &Details) -> Result<String> {
        self.0
            .run("scontrol", &["--details", "show", "job", &job.name])
    }

    pub fn admin_comment(self, job: &Details) -> Result<String> {
        // The id of an array or a heterogeneous job would select all of its parts.
        let options = ["--states=all", "-j", &job.name, "-O", "admin_comment:"];
        let printed = self.jobs(&options)?;
        let text = printed.strip_suffix('\n').unwrap_or(&printed);
        Ok(if text == "(null)" { "" } else { text }.to_owned())
    }

    pub fn set_admin_comment(self, job: &Details, text: &str) -> Result<()> {
        self.update_job(&job.name, &format!("AdminComment={text}"))
    }

    fn update_job(self, name: &str, change: &str) -> Result<()> {
        let job = format!("JobId={name}");
        self.0.run("scontrol", &["update", &job, change]).map(drop)
    }

    /// Adds a verdict to the job's comment: at the controller, or once the job has ended, in accounting.
    pub fn save_verdict(self, id: u32, entry: &Entry) -> Result<Saved> {
        let at_controller = || {
            let job = self.job(id)?;
            self.add(
                entry,
                job.spans_nodes(),
                || self.admin_comment(&job),
                |text| self.set_admin_comment(&job, text),
            )
        };
        at_controller().or_else(|_| self.save_in_accounting(id, entry))
    }

    fn add(
        self,
        entry: &Entry,
        has_rivals: bool,
        read: impl Fn() -> Result<String>,
        write: impl Fn(&str) -> Result<()>,
    ) -> Result<Saved> {
        for attempt in 1..=ATTEMPTS {
            let old = read()?;
            if comment::has(&old, entry) {
                return Ok(Saved::Yes);
            }
            match comment::with(&old, entry) {
                Some(new) => write(&new)?,
                None => return Ok(Saved::NoRoom),
            }
            if has_rivals {
                std::thread::sleep(Duration::from_millis(300 + fastrand::u64(..200 * attempt)));
            }
        }
        bail!("the job's comment does not keep what is written to it")
    }

    /// One field of the job's latest run in accounting. It is empty until accounting has the job.
    fn accounted(self, id: u32, field: &str) -> Result<String> {
        let printed = self.accounted_jobs(&id.to_string(), &format!("JobIDRaw,{field}"), false)?;
        let mut lines = printed
            .lines()
            .skip_while(|line| !line.starts_with(&format!("{id}|")));
        let first = lines
            .next()
            .and_then(|line| line.split_once('|'))
            .map(|(_, value)| value);
        // A comment may have several lines.
        let starts_job = |line: &&str| {
            line.split_once('|')
                .is_some_and(|(id, _)| id.parse::<u32>().is_ok())
        };
        let rest = lines.take_while(|line| !starts_job(line));
        Ok(Vec::from_iter(first.into_iter().chain(rest)).join("\n"))
    }

    /// A line for each job that `name` selects, with a bar between the fields.
    pub fn accounted_jobs(self, name: &str, fields: &str, every_run: bool) -> Result<String> {
        let mut args = vec!["--allocations", "--noheader", "--parsable2", "-j", name];
        args.extend(["--format", fields]);
        args.extend(every_run.then_some("--duplicates"));
        self.0.run("sacct", &args)
    }

    /// The same for every user's jobs that ran on `nodes` in the last `seconds`.
    pub fn accounted_jobs_on(self, nodes: &str, seconds: u64, fields: &str) -> Result<String> {
        let (nodes, start) = (
            format!("--nodelist={nodes}"),
            format!("--starttime=now-{seconds}"),
        );
        let mut args = vec![
            "--allocations",
            "--allusers",
            "--duplicates",
            "--noheader",
            "--parsable2",
        ];
        args.extend([&*nodes, &start, "--format", fields]);
        self.0.run("sacct", &args)
    }

    /// How to name the job alone to sacctmgr, once accounting has heard of its end. The plain id of
    /// an array or a heterogeneous job would select all of its parts.
    fn name_once_ended(self, id: u32) -> Result<Option<String>> {
        let (id, listed) = (
            id.to_string(),
            self.accounted_jobs(&id.to_string(), "JobIDRaw,JobID,End", false)?,
        );
        let own = listed
            .lines()
            .find_map(|line| line.strip_prefix(&format!("{id}|"))?.split_once('|'));
        let is_ready = |(name, end): &(&str, &str)| {
            end.starts_with(|c: char| c.is_ascii_digit())
                && (*name != id || listed.lines().count() == 1)
        };
        Ok(own.filter(is_ready).map(|(name, _)| name.to_owned()))
    }

    fn save_in_accounting(self, id: u32, entry: &Entry) -> Result<Saved> {
        // The controller reports a job's end a moment later, and with it its own copy of the comment.
        let mut name = self.name_once_ended(id)?;
        for _ in 0..16 {
            if name.is_none() {
                std::thread::sleep(Duration::from_millis(500));
                name = self.name_once_ended(id)?;
            }
        }
        let name =
            name.with_context(|| format!("accounting has not heard of the end of job {id}"))?;
        for field in ["AdminComment", "SystemComment"] {
            if comment::survives_sacctmgr(&self.accounted(id, field)?) {
                let write = |text: &str| {
                    let (job, change) = (format!("jobid={name}"), format!("{field}={text}"));
                    let args = [
                        "--immediate",
                        "modify",
                        "job",
                        "where",
                        &job,
                        "set",
                        &change,
                    ];
                    self.0.run("sacctmgr", &args).map(drop)
                };
                return self.add(entry, true, || self.accounted(id, field), write);
            }
        }
        bail!("sacctmgr would alter what others have written in the job's comments")
    }

    /// Puts the job back in the queue, not held. It is no error if another node has just done so.
    pub fn requeue(self, job: &Details) -> Result<()> {
        let outcome = self.0.run("scontrol", &["requeue", &job.whole_name()]);
        match outcome {
            Err(_)
                if self
                    .job(job.id)
                    .is_ok_and(|now| now.restarts > job.restarts) =>
            {
                Ok(())
            }
            outcome => outcome.map(drop),
        }
    }

    /// Adds nodes to those that a job in the queue may not have.
    pub fn exclude(self, job: &Details, nodes: &str) -> Result<()> {
        let shown = self.show_job(job)?;
        let all = Vec::from_iter(Shown(&shown).word("ExcNodeList").into_iter().chain([nodes]));
        self.update_job(&job.name, &format!("ExcNodeList={}", all.join(",")))
    }
}
