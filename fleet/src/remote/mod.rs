//! Having many nodes do one thing. An idle node does it at once, in a job. For any other, the request
//! is left in Slurm.

mod by_job;
mod by_request;
mod expectation;

use anyhow::Result;
pub use by_job::BEGUN;
use gpuwarden_checks::publish::requests::Reply;
use gpuwarden_host::slurm::Commands;
use gpuwarden_host::{node, trust};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::record::Stage;
use gpuwarden_policy::record::reason::Proof;
use gpuwarden_policy::summary::{Action, Request};
use gpuwarden_policy::units::Span;
use serde::Serialize;

use crate::jobs::programs;
use crate::status::{Choice, Cluster, Listed};

/// One node's result.
#[derive(Clone, Debug, Serialize)]
pub struct Outcome {
    pub node: String,
    pub verdict: Verdict,
    pub how: How,
    pub text: String,
    /// The whole output of a job.
    #[serde(skip)]
    pub reply: Option<Reply>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum How {
    /// Slurm's state and the summary gave the answer.
    NotAsked,
    Job,
    Request,
    /// The request is in Slurm, and has no answer yet.
    Waiting,
}

impl Outcome {
    fn new(node: &str, verdict: Verdict, how: How, text: impl Into<String>) -> Outcome {
        Outcome {
            node: node.to_owned(),
            verdict,
            how,
            text: text.into(),
            reply: None,
        }
    }
}

/// `arrived` gets each node's one result as it comes, and the number of nodes.
pub fn run(
    config: &Config,
    hostlist: &str,
    action: Action,
    wait: Option<Span>,
    arrived: &mut dyn FnMut(Outcome, usize) -> Result<()>,
) -> Result<()> {
    let programs = programs(config);
    let cluster = Cluster::read(Commands(&programs), config.settings.status.field)?;
    let choice = Choice {
        nodes: Some(hostlist.to_owned()),
        partition: None,
    };
    let mut left = choice.of(&cluster.nodes)?;
    let total = left.len();
    let arrived = &mut |outcome| arrived(outcome, total);
    let request = Request {
        id: fastrand::u32(..),
        at: node::now(),
        by: programs.user_name(),
        action,
    };
    for node in std::mem::take(&mut left) {
        match without_asking(node, &request.action, &cluster) {
            Some((verdict, text)) => {
                arrived(Outcome::new(&node.name, verdict, How::NotAsked, text))?
            }
            None => left.push(node),
        }
    }
    // Only root's job can do these things.
    if trust::is_root() {
        left = by_job::run(config, left, &request, arrived)?;
    }
    by_request::run(config, &cluster, &left, &request, wait, arrived)
}

fn without_asking(node: &Listed, action: &Action, cluster: &Cluster) -> Option<(Verdict, String)> {
    let is_undrain = matches!(action, Action::Undrain { .. });
    if !is_undrain && !matches!(action, Action::Repair { .. }) {
        return None;
    }
    let is_sound = !cluster.clock.is_silent(node)
        && node
            .summary()
            .is_some_and(|it| it.stage == Stage::InService);
    match (node.state.own_drain(), node.state.hands_off()) {
        (Some(_), _) if is_undrain && node.proof() != Proof::OwnChecks => {
            let command = node.proof().command();
            let text = format!(
                "no check on one node can clear its fault; run `gpuwarden {command} --nodes {}`",
                node.name
            );
            Some((Verdict::Error, text))
        }
        (None, Some(why)) if !node.state.has_lost_reason() => {
            Some((Verdict::Error, format!("is left alone because {why}")))
        }
        (None, None) if is_sound => Some((
            Verdict::Pass,
            "is in service, and has no open fault".to_owned(),
        )),
        _ => None,
    }
}
