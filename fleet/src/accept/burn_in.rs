//! The burn-in of all the nodes. It runs in parts, each a job on one node, so that it fits a
//! partition's time limit and a kill loses only the last part.

use std::sync::Mutex;

use anyhow::Result;
use gpuwarden_checks::burn_in::{CHECK, Settings};
use gpuwarden_host::child;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::text::{counted, lasting, one_line};
use gpuwarden_policy::units::Span;

use super::on_node::{Order, SERVICE, Stage, Told};
use super::{Tested, condemn};
use crate::jobs::{Jobs, Outcome, is_interrupted};
use crate::scheduling::nodes::Node;
use crate::scheduling::placement::JobSize;
use crate::sweeper::drains::Configs;
use crate::sweeper::journal::Journal;
use crate::sweeper::rounds;
use crate::sweeper::run::Sweeper;

/// In seconds.
const LONGEST_PART: u64 = 1800;
/// For the node's own checks, and for a last round that hangs.
const SPARE: u64 = 3600;

/// Each node has an srun of its own on this host.
const MOST_AT_ONCE: usize = 256;

/// The nodes in the order of their names, each with its findings so far.
pub fn run(sweeper: &Sweeper, journal: &mut Journal, configs: Configs) -> Result<Vec<Tested>> {
    let (jobs, nodes) = (sweeper.jobs(journal)?, sweeper.look_again(journal)?);
    let time = journal.head.request.burn_in.unwrap_or_default().0.as_secs();
    let names = Vec::from_iter(journal.head.accepted.iter().map(|name| [name.clone()]));
    eprintln!(
        "gpuwarden: burn-in of {}, for {} each",
        counted(names.len(), "node"),
        lasting(time)
    );
    let shared = Mutex::new(journal);
    let journal = || shared.lock().expect("no thread panics");
    let work = |number: usize, [name]: &[String; 1]| {
        let config = configs(name)?;
        let mut tested = journal()
            .part::<Tested>(name)
            .unwrap_or_else(|| Tested::new(name));
        let mut trouble = obstacle(nodes.get(name));
        while trouble.is_none() && !tested.is_done(time) && !is_interrupted() {
            let lent = {
                let head = &journal().head;
                head.drained
                    .get(name)
                    .cloned()
                    .zip(head.drained_since.get(name).copied())
            };
            let order = Order {
                seconds: part_length(&nodes[name], time - tested.load.seconds),
                stage: if tested.load.seconds == 0 {
                    Stage::First
                } else {
                    Stage::Load
                },
                lent,
                may_be_drained: sweeper.apply,
            };
            trouble = part(&jobs, number, &nodes[name], &order, &mut tested)?;
            if is_interrupted() || trouble.is_some() {
                break;
            }
            tested.judge(config.get::<Settings>());
            // What could not be tested is tried again by a run that resumes this one.
            if tested.verdict != Verdict::Error {
                journal().keep_part(name, &tested)?;
            }
            condemn(sweeper, &mut journal(), &tested, configs)?;
            eprintln!(
                "  {name}: {} of {} under load, {}",
                lasting(tested.load.seconds.min(time)),
                lasting(time),
                tested.so_far()
            );
        }
        tested.checks.extend(trouble);
        tested.judge(config.get::<Settings>());
        condemn(sweeper, &mut journal(), &tested, configs)?;
        Ok(tested)
    };
    let mut all = Vec::new();
    rounds::run(
        names.iter().enumerate().collect(),
        MOST_AT_ONCE,
        work,
        |number, tested| {
            all.push((number, tested));
            Ok(())
        },
    )?;
    all.sort_by_key(|(number, _)| *number);
    Ok(all.into_iter().map(|(_, tested)| tested).collect())
}

/// Half of the partition's time limit at most, which leaves the rest for the checks and the last round.
fn part_length(node: &Node, left: u64) -> u64 {
    let limit = node.terms.as_ref().ok().and_then(|terms| terms.max_minutes);
    let longest = limit
        .map_or(LONGEST_PART, |minutes| LONGEST_PART.min(minutes * 30))
        .max(1);
    left.div_ceil(left.div_ceil(longest).max(1))
}

/// Why no job can run on the node. If gpuwarden has drained it meanwhile, that is its verdict.
fn obstacle(node: Option<&Node>) -> Option<Finding> {
    if let Some(reason) = node.and_then(|node| node.state.own_drain()) {
        let found = Finding::new(
            CHECK,
            Verdict::Fail,
            "drained",
            format!("is drained: {reason}"),
        );
        return Some(found.advise("`gpuwarden status` on it has the evidence."));
    }
    let why = node.map_or(Some("Slurm no longer lists it".to_owned()), |node| {
        node.obstacle(true)
    })?;
    Some(Finding::new(CHECK, Verdict::Error, "not-tested", format!("no job can run on it: {why}")).advise(
        "A node that somebody else has drained must be undrained first. Put it in a reservation of your own, to keep users off it.",
    ))
}

/// The pair tests may have caused a fault, and a node may have waited hours for the others.
pub fn look_once_more(
    sweeper: &Sweeper,
    journal: &mut Journal,
    all: &mut [Tested],
    configs: Configs,
) -> Result<()> {
    let (jobs, nodes) = (sweeper.jobs(journal)?, sweeper.look_again(journal)?);
    let (before, order) = (
        all.to_vec(),
        Order {
            seconds: 0,
            stage: Stage::LastLook,
            lent: None,
            may_be_drained: sweeper.apply,
        },
    );
    let names = Vec::from_iter(before.iter().map(|tested| [tested.name.clone()]));
    let work = |number: usize, [name]: &[String; 1]| {
        let mut tested = before[number].clone();
        let trouble = match obstacle(nodes.get(name)) {
            None => part(&jobs, number, &nodes[name], &order, &mut tested)?,
            obstacle => obstacle,
        };
        tested.checks.extend(trouble);
        tested.judge(configs(name)?.get::<Settings>());
        Ok(tested)
    };
    let sound = names
        .iter()
        .enumerate()
        .filter(|(at, _)| before[*at].verdict <= Verdict::Warn);
    rounds::run(sound.collect(), MOST_AT_ONCE, work, |number, tested| {
        all[number] = tested;
        Ok(())
    })
}

/// Adds what the job found to `tested`. Returns the finding for a job that did not do its part.
fn part(
    jobs: &Jobs,
    number: usize,
    node: &Node,
    order: &Order,
    tested: &mut Tested,
) -> Result<Option<Finding>> {
    let need = JobSize::new(
        1,
        Span::secs(order.seconds),
        Span::secs(order.seconds + SPARE),
    );
    let error = |code, message: String, advice| {
        Ok(Some(
            Finding::new(CHECK, Verdict::Error, code, message).advise(advice),
        ))
    };
    let again = "Run `gpuwarden accept` for it again.";
    let output = match jobs.run(
        &format!("burn-in-{number}"),
        &[node],
        SERVICE,
        &serde_json::to_string(order)?,
        need,
    )? {
        Outcome::Ended(output) => output,
        Outcome::NotSubmitted(why) => {
            return error("not-tested", format!("its job never started: {why}"), again);
        }
        Outcome::Preempted => {
            return error("not-tested", "Slurm preempted its job".to_owned(), again);
        }
    };
    let (mut has_begun, mut has_load) = (false, false);
    for told in child::parse_results(&output.stdout) {
        has_begun = true;
        match told {
            Told::Hardware(hardware) => tested.hardware = hardware,
            Told::Checked(findings) => tested.checks.extend(findings),
            Told::Load(load) => {
                has_load = true;
                tested.load.absorb(load);
                tested.load.seconds = tested.load.seconds.max(1);
            }
        }
    }
    let why = one_line(&output.complaint(), 300);
    match (
        has_begun,
        has_load || Verdict::of(&tested.checks) == Verdict::Fail,
    ) {
        (_, true) => Ok(None),
        (false, _) => error(
            "not-tested",
            format!("its job never started: srun {why}"),
            "If users' jobs are still on it, give a longer --wait.",
        ),
        (true, _) => error(
            "job-died",
            format!("its job ended without a result: srun {why}"),
            "If the node crashed or rebooted under load, read its kernel log and its BMC's event log.",
        ),
    }
}
