//! Leaving a request in each node's field in Slurm, and waiting for the answers.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use gpuwarden_checks::publish::requests::TIMEOUT;
use gpuwarden_host::command::poll;
use gpuwarden_host::slurm::{Commands, Slurm};
use gpuwarden_host::trust;
use gpuwarden_policy::config::{Config, NodeField};
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::hostlist;
use gpuwarden_policy::summary::{Action, Content, Request};
use gpuwarden_policy::text::counted;
use gpuwarden_policy::units::Span;

use super::expectation::{self, Expectation};
use super::{How, Outcome};
use crate::jobs::{is_interrupted, programs};
use crate::status::{Cluster, Listed, listing};

/// Seconds. Without `--wait`, the command waits for the nodes that will read the request this soon.
const SOON: u64 = 120;

/// Longer than a node takes between reading its field and writing it.
const UNTIL_SAFE: Duration = Duration::from_secs(1);

/// The field is read again just before, so that the node's newest summary is kept.
fn leave(config: &Config, node: &str, request: &Request) -> Result<()> {
    let slurm = Slurm::new(node, &config.settings.paths);
    let (state, fields) = slurm.fields()?;
    let configured = config.settings.status.field;
    let (field, mut entry) = match fields.entry() {
        Some((_, entry)) if entry.knows(request.id) => return Ok(()),
        Some((field, entry)) => (field, entry.clone()),
        None if fields.both().iter().any(|(_, it)| **it == Content::Newer) => {
            bail!("it has a newer gpuwarden than this host")
        }
        // A note is of use on a node that is dead.
        None if request.note().is_some() && configured != NodeField::None => {
            (configured, Default::default())
        }
        None => bail!(
            "it has published no summary, so it would read no request; run the command on the node"
        ),
    };
    if state.would_lose_reason() {
        bail!("Slurm would forget the reason for its pending reboot; try again after that");
    }
    entry.add_request(request.clone())?;
    let changes = fields
        .changes(field, &entry)
        .with_context(|| format!("its {field} holds something of the site's"))?;
    slurm
        .set_fields(&changes)
        .map_err(|error| match trust::is_root() {
            true => error,
            false => error.context(
                "only root and Slurm's administrators (AdminLevel=Administrator) may change a node",
            ),
        })
}

pub fn run(
    config: &Config,
    cluster: &Cluster,
    nodes: &[&Listed],
    request: &Request,
    wait: Option<Span>,
    arrived: &mut dyn FnMut(Outcome) -> Result<()>,
) -> Result<()> {
    let mut waiting = BTreeMap::<&str, Expectation>::new();
    let refused = |node: &str, error: anyhow::Error| {
        Outcome::new(
            node,
            Verdict::Error,
            How::NotAsked,
            format!("no request was left: {error:#}"),
        )
    };
    for node in nodes {
        match leave(config, &node.name, request) {
            Ok(()) => {
                _ = waiting.insert(&node.name, expectation::of(node, &request.action, cluster))
            }
            Err(error) => arrived(refused(&node.name, error))?,
        }
    }
    // The fleet's status shows a note at once.
    let is_note = matches!(request.action, Action::Note { .. });
    let is_soon = |it: &Expectation| it.within.filter(|within| *within <= SOON && !is_note);
    let soon = waiting.values().filter_map(is_soon).max();
    let patience = wait.map_or(Duration::from_secs(2 * soon.unwrap_or(0)), |wait| wait.0);
    if !waiting.is_empty() && !patience.is_zero() {
        let (count, list) = (
            counted(waiting.len(), "node"),
            hostlist::fold(waiting.keys()),
        );
        eprintln!(
            "gpuwarden: left the request for {count} ({list}), and waiting; Ctrl-C leaves it there"
        );
    }
    let (start, programs, mut at_work) = (Instant::now(), programs(config), Vec::new());
    while !waiting.is_empty() {
        let pause = (start.elapsed() / 8).clamp(UNTIL_SAFE, Duration::from_secs(15));
        poll(pause, || is_interrupted().then_some(()));
        let mut was_lost = false;
        at_work.clear();
        for node in listing::read(Commands(&programs))
            .context("the requests are left, but their answers cannot be read")?
        {
            let Some((&name, _)) = waiting.get_key_value(&*node.name) else {
                continue;
            };
            let entry = node.entry().cloned().unwrap_or_default();
            let outcome = match entry.answer_to(request.id).map(|it| (it.verdict, &it.text)) {
                Some((Some(verdict), text)) => {
                    Some(Outcome::new(name, verdict, How::Request, text))
                }
                Some((None, _)) => {
                    at_work.push(name);
                    None
                }
                None if entry.knows(request.id) => None,
                None if entry
                    .requests
                    .iter()
                    .any(|it| it.at >= request.at && it.action.replaces(&request.action)) =>
                {
                    Some(Outcome::new(
                        name,
                        Verdict::Warn,
                        How::Waiting,
                        "a later request has taken its place",
                    ))
                }
                None => {
                    was_lost = true;
                    leave(config, name, request)
                        .err()
                        .map(|error| refused(name, error))
                }
            };
            if let Some(outcome) = outcome {
                waiting.remove(name);
                arrived(outcome)?;
            }
        }
        let is_worth_waiting = match wait {
            Some(_) => start.elapsed() < patience,
            None if !at_work.is_empty() => start.elapsed() < TIMEOUT.0,
            None => start.elapsed() < patience && waiting.values().any(|it| is_soon(it).is_some()),
        };
        if is_interrupted()
            || !(is_worth_waiting || (was_lost && start.elapsed() < patience + 10 * UNTIL_SAFE))
        {
            break;
        }
    }
    for (node, expectation) in waiting {
        let later = "`gpuwarden status --all` will show the answer";
        let (verdict, text) = match request.note() {
            Some(note) => (Verdict::Pass, note.receipt().to_owned()),
            None if at_work.contains(&node) => {
                (Verdict::Warn, format!("the node is at work on it; {later}"))
            }
            None => (
                Verdict::Warn,
                format!("the request waits in Slurm; {}", expectation.words),
            ),
        };
        arrived(Outcome::new(node, verdict, How::Waiting, text))?;
    }
    Ok(())
}
