//! Acceptance of new or repaired nodes: a burn-in on each, then a sweep, all inside a reservation.
//!
//! It is a sweep with a first stage, so the sweep's journal resumes it and cleans up after it.

mod burn_in;
pub mod on_node;
mod result;

use std::collections::BTreeSet;

use anyhow::Result;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::record::reason::{self, BURN_IN};
pub use result::{Acceptance, Fate, Tested};

use crate::sweep::{Evidence, Sweep};
use crate::sweeper::drains::{self, Configs};
use crate::sweeper::journal::Journal;
use crate::sweeper::run::Sweeper;
use crate::sweeper::{finish, retest};

/// Removes its jobs and its reservation even after an error.
pub fn run(
    sweeper: &Sweeper,
    journal: &mut Journal,
    configs: Configs,
) -> Result<(Acceptance, Sweep)> {
    let jobs = sweeper.jobs(journal)?;
    let outcome =
        retest::hold(sweeper.config, journal).and_then(|()| test(sweeper, journal, configs));
    let tested = outcome.iter().flat_map(|(acceptance, _)| &acceptance.nodes);
    let returned = BTreeSet::from_iter(
        tested
            .filter(|it| it.fate == Fate::Returned)
            .map(|it| it.name.clone()),
    );
    let cancelled = jobs.cancel_all();
    retest::release(sweeper.config, journal, &returned)
        .and(cancelled)
        .and(outcome)
}

fn test(sweeper: &Sweeper, journal: &mut Journal, configs: Configs) -> Result<(Acceptance, Sweep)> {
    let mut nodes = burn_in::run(sweeper, journal, configs)?;
    finish::require_no_interrupt()?;
    let trials = sweeper.run(journal)?;
    burn_in::look_once_more(sweeper, journal, &mut nodes, configs)?;
    finish::require_no_interrupt()?;
    let sweep = finish::conclude(journal, &trials, configs)?;
    for node in &mut nodes {
        node.add_sweep(&sweep);
        condemn(sweeper, journal, node, configs)?;
        let (head, name) = (&journal.head, &node.name);
        let code = head
            .drained_for
            .get(name)
            .map(String::as_str)
            .filter(|code| *code != BURN_IN);
        let objection =
            Evidence::new(&head.selection, &sweep.trials).objection_to_return(name, code);
        let is_accepted = matches!(node.verdict, Verdict::Pass | Verdict::Warn);
        node.fate = match (
            head.drained.contains_key(name),
            head.drained_since.contains_key(name),
        ) {
            (false, _) => Fate::Unchanged,
            (true, false) => Fate::Drained,
            (true, true) if !is_accepted => Fate::StaysDrained("it has not passed".to_owned()),
            (true, true) => match objection {
                Some(why) => Fate::StaysDrained(why.to_owned()),
                None if sweeper.apply => Fate::Returned,
                None => Fate::StaysDrained("--apply was not given".to_owned()),
            },
        };
    }
    let is_tested = |name: &String| journal.head.accepted.contains(name);
    let is_other = |found: &&Finding| {
        found.verdict > Verdict::Pass && !found.node.as_ref().is_some_and(is_tested)
    };
    let acceptance = Acceptance {
        id: journal.id.replacen("sweep", "accept", 1),
        started_at: journal.head.started_at,
        time: journal.head.request.burn_in.unwrap_or_default(),
        others: sweep.findings.iter().filter(is_other).cloned().collect(),
        nodes,
    };
    Ok((acceptance, sweep))
}

/// With `--apply`, has a node that failed drained when the reservation ends, however that comes about.
fn condemn(
    sweeper: &Sweeper,
    journal: &mut Journal,
    node: &Tested,
    configs: Configs,
) -> Result<()> {
    let Some(found) = node
        .findings
        .iter()
        .find(|found| found.verdict == Verdict::Fail)
    else {
        return Ok(());
    };
    let drained = &mut journal.head.drained;
    let is_known = drained
        .get(&node.name)
        .is_some_and(|old| reason::sweep_code(old, &[BURN_IN]).is_some());
    // A node that was drained before gets the new reason in any case, or a lesser test could return it.
    let may_drain = drained.contains_key(&node.name)
        || (sweeper.apply && !configs(&node.name)?.settings.drain.dry_run);
    if may_drain && !is_known {
        let code = BURN_IN.to_owned();
        drained.insert(
            node.name.clone(),
            drains::reason_for(&Finding {
                code,
                ..found.clone()
            }),
        );
        journal.save()?;
    }
    Ok(())
}
