//! Draining the nodes that a sweep has found at fault.
//!
//! A node's record is stored on the node, out of the sweep's reach. So the sweep passes the finding
//! to `step` with a temporary record, which holds the snoozes that the node's last job reported.
//! The node adds the drain to its own record at its next health check.

use anyhow::Result;
use gpuwarden_host::record::Target;
use gpuwarden_host::slurm::Slurm;
use gpuwarden_host::{log, node, notify};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::record::{Decision, Fault, Input, NotificationKind, Origin, Record, reason};

use crate::sweep::Sweep;

/// Gives the config of any node.
pub type Configs<'a> = &'a (dyn Fn(&str) -> Result<Config> + Sync);

fn stand_in(sweep: &Sweep, node: &str) -> Record {
    let mut reports = sweep.trials.iter().rev().flat_map(|trial| &trial.snoozes);
    let mut record = Record::default();
    record.snoozes = reports
        .find(|(name, _)| name == node)
        .map(|(_, own)| own.clone())
        .unwrap_or_default();
    record
}

/// Applies each node's drain settings and snoozes to its finding, as the node's health check would.
pub fn classify(sweep: &mut Sweep, configs: Configs) -> Result<()> {
    for at in 0..sweep.findings.len() {
        let found = sweep.findings[at].clone();
        let is_own = sweep
            .trials
            .iter()
            .any(|trial| trial.checks.contains(&found));
        let Some(node) = found
            .node
            .clone()
            .filter(|_| found.verdict > Verdict::Pass && !is_own)
        else {
            continue;
        };
        let (record, settings) = (stand_in(sweep, &node), configs(&node)?.settings.drain);
        let classify = |found| record.classify(found, &settings, node::now());
        // A node that has fallen from its own past may be near the limit too, which may be a failure.
        let is_near = found
            .measured
            .is_some_and(|it| Some(it.busbw) < it.warn_below);
        let near_limit = (found.code == "fell" && is_near).then(|| {
            classify(Finding {
                code: "near-limit".into(),
                ..found.clone()
            })
        });
        let found = near_limit
            .filter(|it| it.verdict == Verdict::Fail)
            .unwrap_or_else(|| classify(found));
        // A snoozed failure becomes a warning, since a skip would mean that the node was not tested.
        let members = sweep
            .members
            .iter_mut()
            .filter(|member| member.name == node);
        members.for_each(|member| {
            member.verdict = if found.verdict == Verdict::Skip {
                Verdict::Warn
            } else {
                found.verdict
            }
        });
        sweep.findings[at] = found;
    }
    sweep
        .findings
        .sort_by_key(|found| std::cmp::Reverse(found.verdict));
    Ok(())
}

/// The nodes that failed in jobs with other nodes. A node that failed its own checks drains itself.
/// Hard faults and the slowest nodes come first, since the drain budget may not cover them all.
pub fn failures(sweep: &Sweep) -> Vec<(&String, &Finding)> {
    let is_failure = |found: &&Finding| found.verdict == Verdict::Fail;
    let checks = sweep.trials.iter().flat_map(|trial| &trial.checks);
    let own: Vec<&Finding> = checks.filter(is_failure).collect();
    let failures = sweep
        .findings
        .iter()
        .filter(is_failure)
        .filter(|found| !own.contains(found));
    let mut failures =
        Vec::from_iter(failures.filter_map(|found| Some((found.node.as_ref()?, found))));
    let speed = |found: &Finding| found.measured.map_or(0.0, |measured| measured.busbw);
    failures.sort_by(|(_, a), (_, b)| b.hard.cmp(&a.hard).then(speed(a).total_cmp(&speed(b))));
    failures
}

pub fn reason_for(found: &Finding) -> String {
    reason::of(&Fault::new(found.clone(), Origin::Sweep, 0), 0)
}

/// Without `apply` it only says what would happen.
pub fn drain(
    sweep: &Sweep,
    node: &str,
    found: &Finding,
    apply: bool,
    configs: Configs,
) -> Result<Decision> {
    let config = configs(node)?;
    let slurm = Slurm::new(node, &config.settings.paths);
    let target = Target {
        slurm: &slurm,
        settings: &config.settings.drain,
        is_restored: false,
        may_act: true,
    };
    let (mut record, input) = (
        stand_in(sweep, node),
        Input::Confirmed(Origin::Sweep, vec![found.clone()]),
    );
    Ok(match apply {
        true => {
            let decision = target.apply_unstored(&mut record, input).decision;
            // The node itself tells of a drain, but never learns of one that was withheld.
            for event in record
                .outbox
                .waiting
                .iter()
                .filter(|it| it.event == NotificationKind::Withheld)
            {
                notify::send(&config.settings, node, &record, event).unwrap_or_else(log::error);
            }
            decision
        }
        false => target.preview(record, input),
    })
}
