//! `gpuwarden job`.

use std::collections::BTreeSet;

use anyhow::Result;
use gpuwarden_fleet::job_verdict::{self, Answer, Known, Watch};
use gpuwarden_fleet::jobs::programs;
use gpuwarden_host::config;
use gpuwarden_host::slurm::Commands;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::hostlist;
use gpuwarden_policy::job::comment::Kind;
use serde_json::json;

use super::{Global, Report};

/// An array with more tasks than this shows only those that have a verdict.
const MOST_PLAIN_LINES: usize = 20;

#[derive(clap::Args)]
pub struct Args {
    /// A job, like 1234; a task of an array, like 1234_7; or a component, like 1234+1
    id: String,
}

pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    let name = args.id.trim();
    job_verdict::require_id(name)?;
    let config = global.config()?;
    let (programs, mut report) = (
        programs(&config).with_plain_times(),
        Report::new(global.format),
    );
    let slurm = Commands(&programs);
    let (jobs, errors) = job_verdict::look_up(slurm, name);
    report.declare("jobs");
    if jobs.is_empty() {
        let why = String::from_iter(errors.iter().map(|error| format!("; {error:#}")));
        let message = format!("job {name}: not known: Slurm has no such job that you may see{why}");
        report.add(Finding::new("job", Verdict::Error, "no-such-job", message))?;
        return report.finish();
    }
    let has_config = !config::files(global.config.as_deref())?.is_empty();
    let watch = Watch::of(slurm, has_config.then_some(&config.settings));
    let drains = job_verdict::drains(slurm);
    let (mut verdict, mut left_out) = (Verdict::Pass, Vec::<(String, usize)>::new());
    for job in &jobs {
        let (answer, why) = job.answer(&watch, &drains);
        // A task that still waits says nothing of those that have run.
        if !job.nodes.is_empty() || jobs.iter().all(|it| it.nodes.is_empty()) {
            verdict = verdict.max(answer.verdict());
        }
        let mut entry = serde_json::to_value(job)?;
        (entry["answer"], entry["reason"]) = (json!(answer), json!(why));
        report.append("jobs", &entry)?;
        let words = words(job, answer, &why);
        if job.verdicts.is_empty() && jobs.len() > MOST_PLAIN_LINES {
            match left_out.iter_mut().find(|(own, _)| *own == words) {
                Some((_, count)) => *count += 1,
                None => left_out.push((words, 1)),
            }
            continue;
        }
        let place = if job.nodes.is_empty() { "" } else { " on " };
        report.line(format!(
            "job {} ({}{place}{}): {words}",
            job.job, job.state, job.nodes
        ))?;
        for entry in &job.verdicts {
            report.line(format!("  run {}: {}", entry.run, entry.sentence()))?;
        }
    }
    for (words, count) in left_out {
        report.line(format!("{count} of its tasks: {words}"))?;
    }
    report.finish_as(verdict)
}

fn words(job: &Known, answer: Answer, why: &str) -> String {
    let kind = match answer {
        Answer::Hardware => Kind::Hardware,
        _ => Kind::Node,
    };
    let nodes = job
        .verdicts
        .iter()
        .filter(|it| it.kind == kind)
        .map(|it| &it.node);
    let nodes = hostlist::fold(BTreeSet::from_iter(nodes));
    match answer {
        Answer::Hardware => format!("hit by a hardware fault on {nodes}"),
        Answer::Node => format!("hit by a fault on {nodes}"),
        Answer::KeptOff => "it was refused a bad node, and did not run".into(),
        Answer::Possible => "may have been hit by a fault".into(),
        Answer::Program => {
            "no fault found in the hardware, but its own program caused an error".into()
        }
        Answer::NoFaultFound if job.has_ended() => "no fault found".into(),
        Answer::NoFaultFound => "no fault found so far".into(),
        Answer::NotKnown => format!("not known: {why}"),
    }
}
