//! Carrying a request out in a job on each idle node.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, ensure};
use gpuwarden_checks::publish::requests::{Order, Reply, SERVICE, TIMEOUT};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::hostlist;
use gpuwarden_policy::summary::Request;
use gpuwarden_policy::text::counted;
use gpuwarden_policy::units::Span;

use super::{How, Outcome};
use crate::jobs::{self, Jobs, is_interrupted};
use crate::placer::Placer;
use crate::scheduling::placement::JobSize;
use crate::scope::Scope;
use crate::status::Listed;
use crate::sweep;
use crate::sweeper::rounds;

/// The node was idle a moment ago. If a user's job has got there first, the request is left instead.
const WAIT: Span = Span::secs(15);

/// The job prints this first, so that one which has begun is never repeated as a request.
pub const BEGUN: &str = "gpuwarden has begun";

/// Returns the nodes on which no job started.
pub fn run<'a>(
    config: &Config,
    mut listed: Vec<&'a Listed>,
    request: &Request,
    arrived: &mut dyn FnMut(Outcome) -> Result<()>,
) -> Result<Vec<&'a Listed>> {
    let is_idle = |node: &&&Listed| {
        node.state.is_free()
            && node.state.refuses_jobs(false).is_none()
            && !node.partitions.is_empty()
    };
    let idle = Vec::from_iter(listed.iter().filter(is_idle).map(|node| &node.name));
    if idle.is_empty() {
        return Ok(listed);
    }
    let mut jobs = Jobs::new(config, &format!("request-{}", request.id), None)?;
    jobs.wait = WAIT;
    let need = JobSize::new(
        1,
        Span::secs(60),
        if request.is_quick() {
            Span::secs(60)
        } else {
            TIMEOUT
        },
    );
    let scope = Scope {
        nodes: Some(hostlist::fold(idle)),
        ..Scope::default()
    };
    let mut nodes = scope.find(&jobs.programs)?;
    Placer::new(&jobs.programs, &jobs.srun_args, None)?.try_and_place(&mut nodes, need)?;
    nodes.retain(|node| node.obstacle(false).is_none());
    let nodes = BTreeMap::from_iter(nodes.into_iter().map(|node| (node.name.clone(), node)));
    let plan = Vec::from_iter(nodes.keys().map(|name| [name.clone()]));
    if !plan.is_empty() {
        eprintln!(
            "gpuwarden: running `{}` as a job on {}",
            request.action,
            counted(plan.len(), "idle node")
        );
    }
    let order = serde_json::to_string(&Order {
        request: request.clone(),
        is_in_own_job: true,
    })?;
    let work = |number: usize, [name]: &[String; 1]| {
        let node = &nodes[name];
        Ok(outcome(
            &node.name,
            jobs.run(&number.to_string(), &[node], SERVICE, &order, need)?,
        ))
    };
    let mut done = BTreeSet::new();
    let parallel = config.get::<sweep::Settings>().parallel.get();
    let ran = rounds::run(
        plan.iter().enumerate().collect(),
        parallel,
        work,
        |_, outcome| {
            done.extend(outcome.iter().map(|it| it.node.clone()));
            outcome.map_or(Ok(()), &mut *arrived)
        },
    );
    ran.and(jobs.cancel_all())?;
    ensure!(
        !is_interrupted(),
        "interrupted; the jobs are cancelled, and no request was left"
    );
    listed.retain(|node| !done.contains(&node.name));
    Ok(listed)
}

fn outcome(node: &str, job: jobs::Outcome) -> Option<Outcome> {
    let error = |text: String| Some(Outcome::new(node, Verdict::Error, How::Job, text));
    let output = match job {
        jobs::Outcome::NotSubmitted(_) => return None,
        jobs::Outcome::Preempted => return error("Slurm preempted the job".to_owned()),
        jobs::Outcome::Ended(output) => output,
    };
    match Reply::find(&output.stdout) {
        Some(reply) => Some(Outcome {
            text: reply.text(),
            verdict: reply.verdict,
            reply: Some(reply),
            ..Outcome::new(node, Verdict::Error, How::Job, "")
        }),
        None if output.stdout.contains(BEGUN) => error(format!("the job {}", output.complaint())),
        None => None,
    }
}
