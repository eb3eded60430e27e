//! Runs a sweep to its end: measures failed nodes again if need be, drains them, and undrains the
//! nodes that pass a retest.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Result, bail};
use gpuwarden_host::{log, node};
use gpuwarden_policy::record::{Decision, reason};

use super::drains::Configs;
use super::journal::Journal;
use super::run::Sweeper;
use super::{drains, retest};
use crate::jobs::is_interrupted;
use crate::sweep::{Evidence, Planned, Sweep, Trial};

/// A soft failure whose last job ended more seconds ago than this is measured again before it drains.
const FRESH_SECONDS: u64 = 600;

pub struct Finished {
    pub sweep: Sweep,
    /// For the nodes of a retest, why each stays drained. `None` for one that has returned.
    pub objections: BTreeMap<String, Option<&'static str>>,
    /// The drain decision for each other node that failed.
    pub decisions: Vec<(String, Decision)>,
}

/// Runs the sweep, and removes its jobs and its reservation even after an error.
pub fn run(sweeper: &Sweeper, journal: &mut Journal, configs: Configs) -> Result<Finished> {
    // From here on a signal no longer ends this process.
    let jobs = sweeper.jobs(journal)?;
    let outcome = retest::hold(sweeper.config, journal)
        .and_then(|()| measure_and_drain(sweeper, journal, configs));
    let objections = outcome.iter().flat_map(|finished| &finished.objections);
    let passed: BTreeSet<String> = objections
        .filter(|(_, why)| why.is_none())
        .map(|(node, _)| node.clone())
        .collect();
    let cancelled = jobs.cancel_all();
    retest::release(sweeper.config, journal, &passed)
        .and(cancelled)
        .and(outcome)
}

pub(crate) fn require_no_interrupt() -> Result<()> {
    if is_interrupted() {
        bail!("interrupted, and its jobs are cancelled; the same command resumes it");
    }
    Ok(())
}

fn measure_and_drain(
    sweeper: &Sweeper,
    journal: &mut Journal,
    configs: Configs,
) -> Result<Finished> {
    let mut trials = sweeper.run(journal)?;
    require_no_interrupt()?;
    let mut decisions = Vec::new();
    let mut sweep = conclude(journal, &trials, configs)?;
    let stale = drain_fresh(sweeper, journal, &sweep, configs, &mut decisions)?;
    if !stale.is_empty() {
        eprintln!(
            "gpuwarden: the figures of some nodes are too old to drain on, so they are measured again"
        );
        let nodes = sweeper.look_again(journal)?;
        let (journal, earlier) = (&*journal, trials.clone());
        let plan: Vec<Planned> =
            Evidence::new(&journal.head.selection, &earlier).final_retests(&stale);
        // Each node is drained as soon as its job ends, since another node's job may wait for hours.
        sweeper.round(
            journal,
            (journal.head.rounds.len() as u32 + 1, &plan),
            &nodes,
            &earlier,
            |trial| {
                trials.push(trial.clone());
                sweep = conclude(journal, &trials, configs)?;
                drain_fresh(sweeper, journal, &sweep, configs, &mut decisions).map(drop)
            },
        )?;
        require_no_interrupt()?;
    }
    for (node, found) in drains::failures(&sweep) {
        match journal.head.drained.get_mut(node) {
            // Replace the old drain reason, or a pass of the node's own checks would undrain it.
            Some(old) if !reason::is_from_sweep(old) => *old = drains::reason_for(found),
            None if decisions.iter().all(|(done, _)| done != node) => {
                let because = "it could not be measured again".to_owned();
                let decision = Decision::Withheld {
                    reason: drains::reason_for(found),
                    because,
                };
                log::warning(format!("{node}: {decision}"));
                decisions.push((node.clone(), decision));
            }
            _ => {}
        }
    }
    journal.save()?;
    let (head, evidence) = (
        &journal.head,
        Evidence::new(&journal.head.selection, &sweep.trials),
    );
    let objection = |node: &String| {
        (
            node.clone(),
            evidence.objection_to_return(node, head.drained_for.get(node).map(String::as_str)),
        )
    };
    let objections = head.drained.keys().map(objection).collect();
    Ok(Finished {
        sweep,
        objections,
        decisions,
    })
}

pub(crate) fn conclude(journal: &Journal, trials: &[Trial], configs: Configs) -> Result<Sweep> {
    let (members, findings) = Evidence::new(&journal.head.selection, trials).conclude();
    let (id, started_at) = (journal.id.clone(), journal.head.started_at);
    let mut sweep = Sweep {
        id,
        started_at,
        members,
        trials: trials.to_vec(),
        findings,
    };
    drains::classify(&mut sweep, configs).map(|()| sweep)
}

/// Drains the failed nodes that have no decision yet. Returns those whose evidence is too old for that.
fn drain_fresh(
    sweeper: &Sweeper,
    journal: &Journal,
    sweep: &Sweep,
    configs: Configs,
    decisions: &mut Vec<(String, Decision)>,
) -> Result<Vec<String>> {
    let (evidence, mut stale) = (
        Evidence::new(&journal.head.selection, &sweep.trials),
        Vec::new(),
    );
    for (node, found) in drains::failures(sweep) {
        let is_fresh = evidence
            .last_failed_at(node)
            .is_some_and(|at| node::now().abs_diff(at) <= FRESH_SECONDS);
        if journal.head.drained.contains_key(node) || decisions.iter().any(|(done, _)| done == node)
        {
            continue;
        } else if sweeper.apply && !found.hard && !is_fresh {
            stale.push(node.clone());
        } else {
            decisions.push((
                node.clone(),
                drains::drain(sweep, node, found, sweeper.apply, configs)?,
            ));
        }
    }
    Ok(stale)
}
