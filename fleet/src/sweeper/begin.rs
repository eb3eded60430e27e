//! What a sweep starts from: an unfinished one, or Slurm's nodes and the saved results.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use gpuwarden_host::node;
use gpuwarden_host::slurm::Slurm;
use gpuwarden_policy::hostlist;
use gpuwarden_policy::record::reason;
use gpuwarden_policy::repair_mark::{Mark, MarkStage};
use gpuwarden_policy::text::timestamp;

use super::journal::{Journal, Request, SweepPlan};
use super::retest;
use super::run::Sweeper;
use crate::archive::{self, Archive, SWEEPS_RECALLED};
use crate::jobs::{programs, srun_args};
use crate::placer::Placer;
use crate::scope::Scope;
use crate::sweep::{Participant, Past, RETESTED_CODES, Selection, Sweep, with_partners};

/// An older unfinished sweep is discarded, because its results may no longer be true.
const SECONDS_TO_RESUME: u64 = 48 * 3600;

/// Cleans up after every sweep that was killed, and returns the one that this request resumes.
pub fn unfinished(
    sweeper: &Sweeper,
    archive: &Archive,
    request: &Request,
    fresh: bool,
) -> Result<Option<Journal>> {
    let mut found = None;
    for mut journal in Journal::abandoned(archive) {
        sweeper.jobs(&journal)?.cancel_all()?;
        let (is_same, burn_in) = (
            journal.head.request == *request,
            journal.head.request.burn_in,
        );
        let patience = SECONDS_TO_RESUME + burn_in.map_or(0, |time| time.0.as_secs());
        let is_old = node::now().abs_diff(journal.head.started_at) > patience;
        let is_resumed = is_same && !is_old && !fresh && found.is_none();
        // A user's job could take a new node between the old reservation and the next.
        if !(is_resumed && burn_in.is_some()) {
            if journal.head.is_holding && burn_in.is_some() {
                let nodes = hostlist::fold(&journal.head.accepted);
                eprintln!(
                    "gpuwarden: releasing {nodes} from an acceptance test that was killed; they have not been accepted"
                );
            }
            retest::release(sweeper.config, &mut journal, &Default::default())?;
        }
        if !is_resumed && (is_old || is_same) {
            journal.discard()?;
        } else if is_resumed {
            eprintln!(
                "gpuwarden: resuming the {} of {}; --fresh would start again",
                if burn_in.is_some() {
                    "acceptance test"
                } else {
                    "sweep"
                },
                timestamp(journal.head.started_at)
            );
            journal.forget_failures()?;
            found = Some(journal);
        }
    }
    Ok(found)
}

fn past(archive: &Archive) -> Past {
    let mut past = Past::default();
    for path in archive.files::<Sweep>().iter().take(SWEEPS_RECALLED) {
        match archive::read(path) {
            Ok(sweep) => past.add(&sweep),
            Err(error) => eprintln!("gpuwarden: {error:#}"),
        }
    }
    past
}

pub fn head(sweeper: &Sweeper, archive: &Archive, request: Request) -> Result<SweepPlan> {
    let (programs, past, now) = (programs(sweeper.config), past(archive), node::now());
    let mut nodes = request.scope.find(&programs)?;
    let mut drained = BTreeMap::new();
    let is_acceptance = request.burn_in.is_some();
    let accepted = Vec::from_iter(
        nodes
            .iter()
            .filter(|_| is_acceptance)
            .map(|node| node.name.clone()),
    );
    if request.retest || is_acceptance {
        // A node whose GPU is being reset, or which is about to reboot, can run no test.
        let is_in_step =
            |mark: &Mark| matches!(mark.stage, MarkStage::Repairing | MarkStage::Rebooting);
        let ours = nodes.iter().filter(|node| {
            let obstacle = match is_acceptance {
                true => node.state.hands_off_in_reservation(),
                false => node.state.hands_off(),
            };
            obstacle.is_none() && !node.state.mark().is_some_and(is_in_step)
        });
        drained.extend(
            ours.filter_map(|node| Some((node.name.clone(), node.state.own_drain()?.to_owned()))),
        );
        // The drained nodes' partners may come from outside `--nodes`.
        nodes = Scope {
            nodes: None,
            ..request.scope.clone()
        }
        .find(&programs)?;
    }
    let args = srun_args(sweeper.config, request.scope.reservation.as_deref());
    let mut placer = Placer::new(&programs, &args, request.scope.partition.as_deref())?;
    placer.try_and_place(&mut nodes, sweeper.need(&request))?;
    // Do not undrain a node for the retest if no partition would run a job on it.
    let wanted = BTreeSet::from_iter(drained.keys().chain(&accepted).cloned());
    for node in nodes.iter().filter(|node| node.terms.is_err()) {
        drained.remove(&node.name);
    }
    let participants = nodes.iter().map(|node| {
        Participant::new(
            node,
            request.scope.reservation.is_some() || wanted.contains(&node.name),
            &past,
        )
    });
    let mut participants: Vec<Participant> = participants.collect();
    if request.retest || is_acceptance {
        let lent = participants
            .iter_mut()
            .filter(|node| drained.contains_key(&node.name));
        lent.for_each(|node| (node.obstacle, node.is_idle) = (None, false));
        participants = with_partners(participants, |node| wanted.contains(&node.name));
    } else if request.due {
        // A node that no partition takes stays in, so that the sweep reports it as not tested.
        let is_reserved = request.scope.reservation.is_some();
        let in_service = nodes
            .iter()
            .filter(|node| node.state.refuses_jobs(is_reserved).is_none() && node.gpus > 0);
        let in_service = BTreeSet::from_iter(in_service.map(|node| &node.name));
        participants = with_partners(participants, |node| {
            in_service.contains(&node.name)
                && past.is_due(&node.name, sweeper.settings.validity, now)
        });
    }
    let since = |node: &String| {
        (
            node.clone(),
            Slurm::new(node, &sweeper.config.settings.paths)
                .reason_time()
                .unwrap_or(now),
        )
    };
    // A drain reason in format 1 has no finding code, so take that from the saved sweeps.
    let code = |(node, reason): (&String, &String)| {
        let saved = || {
            past.last_failure(node)
                .filter(|_| reason::is_from_sweep(reason))
        };
        Some((
            node.clone(),
            reason::sweep_code(reason, &RETESTED_CODES)
                .or_else(saved)?
                .to_owned(),
        ))
    };
    Ok(SweepPlan {
        drained_since: drained.keys().map(since).collect(),
        drained_for: drained.iter().filter_map(code).collect(),
        started_at: now,
        selection: Selection {
            participants,
            group: request.group,
            is_retest: request.retest || !drained.is_empty(),
        },
        request,
        drained,
        accepted,
        is_holding: false,
        refused: placer.rules.refused,
        rounds: Vec::new(),
    })
}
