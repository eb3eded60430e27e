//! Users' processes that no job accounts for.

use std::cell::LazyCell;
use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::job::job_cgroup;
use serde::{Deserialize, Serialize};

use super::{Process, Sighting, Table};
use crate::host::{Patterns, cannot_tell, finding};

const NOBODY: u32 = 65534;
/// One user's containers can have thousands of uids.
const MOST_USERS: usize = 20;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Strays {
    /// Look for the processes of users who have no job on the node.
    pub without_job: bool,
    /// Look for users' processes that are not part of a job, even if the user has one here.
    pub outside_job: bool,
    pub ignore_users: Vec<String>,
    pub ignore_programs: Patterns,
}

/// A user's first process outside any job.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Stray {
    pub process: Sighting,
    /// Other processes of the user are in a job.
    pub has_job: bool,
}

/// Debian adds a suffix to the names of Slurm's daemons: slurmstepd-wlm.
fn is_daemon(process: &Process, name: &str) -> bool {
    process.name().starts_with(name)
        && process.is_roots()
        && process.program().name().starts_with(name)
}

fn is_step_daemon(process: &Process) -> bool {
    is_daemon(process, "slurmstepd")
}

/// slurmd does some of a job's work as its user, such as reading the login environment.
fn works_for_jobs(process: &Process) -> bool {
    is_step_daemon(process) || is_daemon(process, "slurmd")
}

fn job_cgroups(process: &Process) -> impl Iterator<Item = &str> {
    process.cgroups().filter_map(job_cgroup)
}

/// Whether the cgroup is that of the step daemon's job. Its title is like `slurmstepd: [12.batch]`.
fn runs_job(daemon: &Process, cgroup: &str) -> bool {
    let is_named = |(_, id)| daemon.command().contains(&format!("[{id}."));
    job_cgroups(daemon).any(|own| own == cgroup)
        || cgroup.rsplit_once("/job_").is_some_and(is_named)
}

impl Strays {
    pub fn is_wanted(&self) -> bool {
        self.without_job || self.outside_job
    }

    /// A name in `ignore_users` that has no uid has no processes either.
    pub fn find(&self, table: &Table, uid_of: impl Fn(&str) -> Result<u32>) -> Vec<Stray> {
        let all = || table.processes.iter();
        let ignored =
            LazyCell::new(|| Vec::from_iter(self.ignore_users.iter().flat_map(|n| uid_of(n))));
        let daemons = LazyCell::new(|| Vec::from_iter(all().filter(|p| is_step_daemon(p))));
        let is_in_job = |process: &Process| {
            let parents = std::iter::successors(Some(process), |child| table.parent_of(child));
            // A table that was read while pids were reused can have a loop.
            parents.take(table.processes.len()).any(works_for_jobs)
                || job_cgroups(process).any(|own| daemons.iter().any(|d| runs_job(d, own)))
        };
        let is_ignored = |process: &Process| {
            let mut patterns = self.ignore_programs.0.iter();
            patterns.any(|p| {
                (p.finds(process.name()) || p.finds(process.first_word())) != p.is_negated()
            })
        };
        let (mut at_work, mut outside) = (BTreeSet::new(), BTreeMap::new());
        for process in all() {
            let is_user = |uid: &u32| *uid >= table.first_user && *uid != NOBODY;
            let Some(uid) = process.uid().filter(is_user) else {
                continue;
            };
            let is_settled =
                at_work.contains(&uid) && (!self.outside_job || outside.contains_key(&uid));
            if is_settled || ignored.contains(&uid) || !process.is_alive() || process.is_roots() {
                continue;
            }
            if is_in_job(process) {
                at_work.insert(uid);
            } else if !outside.contains_key(&uid) && !is_ignored(process) {
                // One that has ended since may have taken its parents and its cgroup with it.
                let seen = Sighting::of(process).filter(|_| process.is_unchanged());
                outside.extend(seen.map(|seen| (uid, seen)));
            }
        }
        let stray = |(uid, process)| Stray {
            process,
            has_job: at_work.contains(&uid),
        };
        let strays = outside.into_iter().map(stray);
        let strays = strays.filter(|stray| self.outside_job || !stray.has_job);
        strays.take(MOST_USERS).collect()
    }
}

/// `job_owners` asks the controller whose jobs are on the node, as an allocation need not have a
/// process here. It is called only if a user seems to have none.
pub fn judge_strays(
    settings: &Strays,
    strays: &[Stray],
    job_owners: impl FnOnce() -> Result<BTreeSet<u32>>,
) -> Vec<Finding> {
    const ADVICE: Advice = Advice::software(
        Remedy::None,
        "End it, or list its user in host.strays.ignore_users. proctrack/cgroup and pam_slurm_adopt keep processes within jobs.",
    );
    let owners = LazyCell::new(job_owners);
    let judge = |Stray { process, has_job }: &Stray| {
        let Sighting { pid, uid, name } = process;
        let is_jobless = match settings.without_job && !has_job {
            true => owners.as_ref().map(|owners| !owners.contains(uid)),
            false => Ok(false),
        };
        let warn = |code, what| {
            let message = format!("{what} pid {pid}: {name:?}");
            finding(Verdict::Warn, code, message).diagnose(ADVICE)
        };
        let jobless = match is_jobless {
            Ok(is_jobless) => {
                is_jobless.then(|| warn("stray-process", "has no job here, and runs"))
            }
            Err(why) => Some(cannot_tell(
                format!("Slurm did not say whether it has a job: {why:#}"),
                Advice::peer("See whether slurmctld answers."),
            )),
        };
        // A site may have only one of the two codes drain, so neither hides the other.
        let outside = settings
            .outside_job
            .then(|| warn("process-outside-job", "runs outside any job"));
        let subject = format!("uid {uid}");
        jobless
            .into_iter()
            .chain(outside)
            .map(move |found| found.about(&subject))
    };
    let mut findings = Vec::from_iter(strays.iter().flat_map(judge));
    if findings.is_empty() {
        findings.push(
            finding(Verdict::Pass, "no-strays", "are all accounted for").about("users' processes"),
        );
    }
    findings
}
