//! Undrains nodes for a retest, inside a reservation that keeps users off them.
//!
//! The journal saves their drain reasons before anything changes, and the reservation never ends by
//! itself, so a sweep that is killed leaves no bad node open to jobs.

use std::collections::BTreeSet;

use anyhow::{Context, Result, anyhow};
use gpuwarden_host::record::Target;
use gpuwarden_host::slurm::{Commands, Slurm};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::hostlist;
use gpuwarden_policy::record::{Input, Loan, Record};

use super::journal::Journal;
use crate::jobs::programs;
use crate::scope::reserved_nodes;

/// What the names of our reservations begin with.
pub const RESERVATIONS: &str = "gpuwarden-";

pub fn reservation(journal: &Journal) -> String {
    format!("{RESERVATIONS}{}", journal.id)
}

fn slurm(config: &Config, node: &str) -> Slurm {
    Slurm::new(node, &config.settings.paths)
}

fn lend(config: &Config, node: &str, loan: Loan) -> Result<()> {
    let (slurm, settings) = (&slurm(config, node), &config.settings.drain);
    let target = Target {
        slurm,
        settings,
        is_restored: false,
        may_act: true,
    };
    let error = target
        .apply_unstored(&mut Record::default(), Input::Loan(loan))
        .error;
    error.map_or(Ok(()), |error| Err(anyhow!(error)))
}

pub fn hold(config: &Config, journal: &mut Journal) -> Result<()> {
    // A killed acceptance test keeps its reservation, and the drains that it has lifted.
    let (programs, name) = (programs(config), reservation(journal));
    let is_reserved = journal.head.is_holding && reserved_nodes(&programs, &name)?.is_some();
    // An administrator may have taken a node over, or returned it, since the sweep began.
    let cluster = slurm(config, "").cluster()?;
    let is_acceptance = journal.head.request.burn_in.is_some();
    let is_as_it_was = |node: &String, reason: &mut String| {
        cluster.get(node).is_some_and(|state| match is_acceptance {
            true if is_reserved && !state.is_drained() => true,
            true => state.has_reason(reason) && state.hands_off_in_reservation().is_none(),
            false => state.has_reason(reason) && state.hands_off().is_none(),
        })
    };
    journal.head.drained.retain(is_as_it_was);
    let nodes = hostlist::fold(journal.head.drained.keys().chain(&journal.head.accepted));
    if nodes.is_empty() {
        return Ok(());
    }
    journal.head.is_holding = true;
    journal.save()?;
    if !is_reserved {
        Commands(&programs).reserve_for_maintenance(&name, &nodes)?;
    }
    journal
        .head
        .drained
        .iter()
        .try_for_each(|(node, reason)| lend(config, node, Loan::Begin(reason.clone())))
}

/// Drains the nodes again, other than those that passed, and only then ends the reservation.
pub fn release(config: &Config, journal: &mut Journal, passed: &BTreeSet<String>) -> Result<()> {
    if !journal.head.is_holding {
        return Ok(());
    }
    let (programs, name) = (programs(config), reservation(journal));
    let attempt = || {
        for (node, reason) in journal
            .head
            .drained
            .iter()
            .filter(|(node, _)| !passed.contains(*node))
        {
            lend(config, node, Loan::End(reason.clone()))?;
        }
        if reserved_nodes(&programs, &name)?.is_some() {
            // Slurm refuses while a job in it is still ending.
            let delete = || Commands(&programs).delete_reservation(&name);
            gpuwarden_host::command::retry(programs.timeout, delete)?;
        }
        anyhow::Ok(())
    };
    attempt().with_context(|| {
        format!(
            "the reservation {name} still keeps users off the nodes; the next sweep drains them again and removes it"
        )
    })?;
    journal.head.is_holding = false;
    journal.save()
}
