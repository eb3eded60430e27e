//! Running a round's jobs side by side, and reading what they print.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::mpsc;

use anyhow::Result;
use gpuwarden_bench::finding;
use gpuwarden_host::command::{End, Output};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::hostlist;
use gpuwarden_policy::text::one_line;

use super::task_report::{self, TaskReport};
use crate::jobs::{Outcome, is_interrupted};
use crate::sweep::{DISTURBED, MIXED, NEVER_STARTED, Planned, Trial};

/// Runs at most `parallel` jobs at a time, each of which names its nodes. Two never share a node, or the second could use up its
/// wait in the queue. Each result goes to `arrived` as it comes.
pub fn run<J: AsRef<[String]> + Sync, T: Send>(
    mut queue: Vec<(usize, &J)>,
    parallel: usize,
    work: impl Fn(usize, &J) -> Result<T> + Sync,
    mut arrived: impl FnMut(usize, T) -> Result<()>,
) -> Result<()> {
    let (sender, results) = mpsc::channel();
    let (mut busy, mut running, mut outcome) = (BTreeSet::new(), 0, Ok(()));
    std::thread::scope(|scope| {
        loop {
            queue.retain(|&(number, job)| {
                let must_wait = running >= parallel
                    || outcome.is_err()
                    || is_interrupted()
                    || job.as_ref().iter().any(|node| busy.contains(node));
                if !must_wait {
                    let (sender, work) = (sender.clone(), &work);
                    busy.extend(job.as_ref());
                    running += 1;
                    scope.spawn(move || _ = sender.send((number, job, work(number, job))));
                }
                must_wait
            });
            if running == 0 {
                return outcome;
            }
            let (number, job, result) = results.recv()?;
            job.as_ref().iter().for_each(|node| _ = busy.remove(node));
            running -= 1;
            // A job that we cancelled says nothing of its nodes.
            if !is_interrupted() {
                outcome = result
                    .and_then(|result| arrived(number, result))
                    .and(outcome);
            }
        }
    })
}

/// Why the job failed: the start of standard error, where a task's message comes before srun's own.
fn complaint(output: &Output) -> String {
    match one_line(&output.stderr, 300) {
        said if said.is_empty() => format!("srun {}", output.end),
        said => said,
    }
}

/// A trial with nothing measured.
fn bare(round: u32, job: &Planned, mut finding: Finding) -> Trial {
    finding.node = Some(hostlist::fold(&job.nodes));
    Trial {
        round,
        purpose: job.purpose,
        nodes: job.nodes.clone(),
        machines: Vec::new(),
        collective: None,
        finding,
        curve: Vec::new(),
        rails: Vec::new(),
        checks: Vec::new(),
        checks_expire_at: Vec::new(),
        snoozes: Vec::new(),
        ended_at: gpuwarden_host::node::now(),
    }
}

pub fn never_started(round: u32, job: &Planned, why: &str) -> Trial {
    let message = format!("the job never started ({why})");
    bare(round, job, finding(Verdict::Skip, NEVER_STARTED, message))
}

pub fn trial(round: u32, job: &Planned, outcome: &Outcome) -> Trial {
    let output = match outcome {
        Outcome::Ended(output) => output,
        Outcome::NotSubmitted(why) => return never_started(round, job, why),
        Outcome::Preempted => {
            let void = finding(Verdict::Skip, DISTURBED, "Slurm preempted the job");
            return bare(round, job, void);
        }
    };
    let unexplained = match output.end {
        End::TimedOut(_) => finding(Verdict::Error, "hang", format!("the job {}", output.end)),
        _ => finding(
            Verdict::Error,
            "no-result",
            format!("gave no result: {}", complaint(output)),
        ),
    };
    let advice = "Run `srun -N2 gpuwarden bench` on these nodes by hand.";
    let mut trial = bare(round, job, unexplained.advise(advice));
    let (mut arrivals, mut others) = (BTreeMap::new(), Vec::new());
    for (node, account) in task_report::read(&output.stdout) {
        match account {
            TaskReport::Arrived { machine, snoozes } => {
                trial.snoozes.push((node.clone(), snoozes));
                arrivals.insert(node, machine);
            }
            TaskReport::Disturbed { why, was_before } => {
                others.push((format!("on {node} {why}"), was_before))
            }
            TaskReport::Measured(it) => {
                (trial.collective, trial.finding, trial.curve, trial.rails) =
                    (Some(it.collective), it.finding, it.curve, it.rails)
            }
            TaskReport::Checked {
                findings,
                expire_at,
            } => {
                trial.checks.extend(findings);
                trial
                    .checks_expire_at
                    .extend(expire_at.map(|time| (node, time)));
            }
        }
    }
    let machines = job.nodes.iter().map(|node| arrivals.get(node).cloned());
    let has_result = trial.collective.is_some();
    trial.machines = machines
        .collect::<Option<_>>()
        .filter(|_| has_result)
        .unwrap_or_default();
    // A hung benchmark leaves its process on the GPUs, where it would look like a user's.
    others.retain(|(_, was_before)| *was_before || trial.finding.verdict != Verdict::Error);
    if arrivals.is_empty() {
        return never_started(round, job, &complaint(output));
    } else if trial
        .machines
        .iter()
        .any(|machine| *machine != trial.machines[0])
    {
        trial.finding = finding(
            Verdict::Skip,
            MIXED,
            "its partner was another kind of machine",
        );
        (trial.curve, trial.rails) = Default::default();
    } else if let Some((why, _)) = others.first() {
        trial.finding = finding(Verdict::Skip, DISTURBED, why);
        (trial.curve, trial.rails) = Default::default();
    }
    trial.finding.node = Some(hostlist::fold(&job.nodes));
    trial
}
