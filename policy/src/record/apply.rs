//! The one loop that carries out what [`step`] decides.

use anyhow::{Result, anyhow};

use super::action::{Action, RepairCall, Scope, View};
use super::decision::Decision;
use super::input::Input;
use super::step::step;
use super::{Context, Record};
use crate::node_state::Cluster;

/// How often a node drains itself and steps back before it leaves the budget to others.
const ATTEMPTS: u32 = 6;

/// The world outside the record: its file, slurmctld, the clock and syslog.
pub trait Effects {
    /// A record that cannot be stored must not keep a failing node in service, so this has no error.
    fn store(&mut self, record: &Record);
    fn ask(&mut self, scope: Scope) -> View;
    fn drain(&mut self, reason: &str) -> Result<()>;
    fn undrain(&mut self) -> Result<()>;
    fn repair(&mut self, call: &RepairCall) -> Result<()>;
    /// Waits a random time, longer with each attempt. False if there is no time for another.
    fn back_off(&mut self, attempt: u32) -> bool;
    fn report(&mut self, decision: &Decision);
}

/// Takes the record through `input` and all that follows from it. Returns the last decision.
pub fn apply(
    record: &mut Record,
    input: Input,
    context: &Context,
    effects: &mut impl Effects,
) -> Decision {
    let (mut next, mut decision, mut attempt) = (Some((input, View::NotAsked)), Decision::None, 0);
    while let Some((input, slurm)) = next.take() {
        let actions;
        (*record, actions) = step(std::mem::take(record), input, &slurm, context);
        effects.store(record);
        for action in actions {
            let outcome = match action {
                Action::Ask(scope) => {
                    next = Some((Input::Answer, effects.ask(scope)));
                    continue;
                }
                Action::Report(report) => {
                    effects.report(&report);
                    decision = report;
                    continue;
                }
                Action::Drain { reason, .. } => effects.drain(&reason),
                Action::Undrain => effects.undrain(),
                Action::Repair(call) => effects.repair(&call),
                Action::BackOff => {
                    attempt += 1;
                    let goes_on = attempt < ATTEMPTS && effects.back_off(attempt);
                    goes_on
                        .then_some(())
                        .ok_or_else(|| anyhow!("other nodes took the budget (drain.max_nodes)"))
                }
            };
            let has_failed = outcome.is_err();
            let input = outcome.map_or_else(
                |error| Input::Failed(format!("{error:#}")),
                |()| Input::Done,
            );
            next = Some((input, View::NotAsked));
            if has_failed {
                break;
            }
        }
    }
    decision
}

/// What [`apply`] would decide.
pub fn preview(
    mut record: Record,
    mut input: Input,
    context: &Context,
    mut ask: impl FnMut(Scope) -> View,
) -> Decision {
    let mut slurm = View::NotAsked;
    loop {
        let actions;
        (record, actions) = step(record, input, &slurm, context);
        match actions.into_iter().next() {
            Some(Action::Ask(scope)) => (input, slurm) = (Input::Answer, ask(scope)),
            Some(Action::Drain { reason, budget }) => return Decision::Drain { reason, budget },
            Some(Action::Report(decision)) => return decision,
            Some(Action::Undrain | Action::Repair(_) | Action::BackOff) | None => {
                return Decision::None;
            }
        }
    }
}

/// The record once it has learnt from `nodes` what others have done with the node.
pub fn refreshed(record: Record, nodes: &Cluster, context: &Context) -> Record {
    let context = Context {
        may_act: false,
        ..*context
    };
    step(
        record,
        Input::Refresh,
        &View::Seen(Scope::Node, nodes.clone()),
        &context,
    )
    .0
}
