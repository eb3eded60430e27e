//! Doing the work that the record's repair asks for, until it asks for none.

mod examine;
mod retest;

use std::time::Duration;

use anyhow::Result;
pub use examine::facts;
use gpuwarden_host::lock::{self, NodeLock};
use gpuwarden_host::record::{self, Locked};
use gpuwarden_host::{lease, log, node, notify};
use gpuwarden_policy::record::{Decision, Facts, Input, Outcome, Record, Turn, Work};

use crate::bundle;
use crate::checker::Checker;

/// How long a reboot waits for the notifier.
const BEFORE_REBOOT: Duration = Duration::from_secs(5);

/// Only its holder gives the record turns.
pub fn lock() -> Result<Option<lock::Lock>> {
    lock::try_named("repair.lock")
}

pub fn is_wanted(checker: &Checker, record: &Record) -> bool {
    record.wants_repair(&checker.config.settings.repair, checker.settings())
}

/// In a dry run, what would follow the drain.
pub fn rehearse(checker: &Checker, record: &Record) {
    let settings = &checker.config.settings.repair;
    if !settings.actions.is_empty() {
        let plan = record.plan(settings, &Facts::default(), node::now());
        log::info(format!("dry run (drain.dry_run), the repair would {plan}"));
    }
}

/// `show` gets a line for each piece of work. The caller holds the [`lock`].
pub fn run(
    checker: &Checker,
    by_administrator: bool,
    show: &mut dyn FnMut(&str),
) -> Result<Record> {
    let mut tell = |line: &str| {
        log::info(format!("repair: {line}"));
        show(line);
    };
    // An administrator's turn may take up a node that was handed over, and needs the facts for that.
    let mut outcome = by_administrator
        .then(|| examine(checker))
        .transpose()?
        .map(Outcome::Examined);
    let (mut status, mut is_by_hand) = (record::read().record.repair_status(), by_administrator);
    loop {
        let turn = Turn {
            settings: checker.config.settings.repair.clone(),
            by_administrator: is_by_hand,
            outcome: outcome.take(),
        };
        let mut locked = Locked::take()?;
        let known = locked.state.record.events.last().cloned();
        let answer = locked.apply(Input::Repair(turn), checker.target(true));
        // An attempt that is not counted could be repeated without end.
        locked.save()?;
        let record = checker.close(locked);
        let news = record
            .events
            .iter()
            .rev()
            .take_while(|event| Some(*event) != known.as_ref());
        Vec::from_iter(news)
            .iter()
            .rev()
            .for_each(|event| tell(&event.text));
        let work = match answer.decision {
            Decision::Repair { work } => work,
            Decision::Drain { .. } => continue,
            _ => {
                let earlier = std::mem::replace(&mut status, record.repair_status());
                if status != earlier
                    && !record.needs_person(&checker.config.settings.repair, checker.settings())
                {
                    status
                        .iter()
                        .for_each(|status| log::info(format!("repair: {status}")));
                }
                return answer
                    .error
                    .map_or(Ok(record), |error| Err(anyhow::anyhow!(error)));
            }
        };
        if work != Work::Examine {
            tell(&Decision::Repair { work: work.clone() }.to_string());
        }
        // The administrator's word holds for one step. A node that fails again goes by the usual rules.
        is_by_hand &= matches!(work, Work::Examine | Work::Bundle { .. });
        outcome = Some(perform(checker, &record, work)?);
    }
}

/// The passive checks run first, so that no log line from before a step is read after it.
fn examine(checker: &Checker) -> Result<Facts> {
    checker.round(Locked::take()?);
    facts(checker)
}

fn perform(checker: &Checker, record: &Record, work: Work) -> Result<Outcome> {
    let settings = &checker.config.settings;
    let failure = |error: anyhow::Error| {
        log::error(&error);
        format!("{error:#}")
    };
    Ok(match work {
        Work::Examine => Outcome::Examined(examine(checker)?),
        Work::PrepareReboot => {
            notify::wait(settings, BEFORE_REBOOT);
            Outcome::ReadyToReboot(facts(checker)?)
        }
        Work::Bundle { with_bug_report } => {
            let path = bundle::keep(checker.config, &checker.slurm.node, record, with_bug_report);
            Outcome::Bundled(
                path.map(|(path, _)| path.display().to_string())
                    .map_err(failure),
            )
        }
        Work::Reset { gpus } => {
            let lock = NodeLock::take(settings.repair.timeout);
            Outcome::Reset(
                lock.and_then(|lock| lease::reset_gpus(&lock, &gpus, settings))
                    .map_err(failure),
            )
        }
        Work::Retest => retest::alone(checker)?,
        Work::PairTest => retest::with_partner(checker),
    })
}
