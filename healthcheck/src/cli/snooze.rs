//! `gpuwarden snooze`.

use anyhow::{Result, ensure};
use gpuwarden_host::record::Locked;
use gpuwarden_host::{log, node, trust};
use gpuwarden_policy::config::Selector;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::record::{Input, Record, Snooze};
use gpuwarden_policy::summary::Action;
use gpuwarden_policy::text::{counted, one_line, timestamp};
use gpuwarden_policy::units::Span;

use super::on_nodes::OnNodes;
use super::{Global, Report};

#[derive(clap::Args)]
pub struct Args {
    /// A check, or some of its findings by code or subject: host, host:/scratch, kernel-log:xid-119
    #[arg(value_name = "CHECK[:WHAT]")]
    what: Selector,
    /// How long, like 90m or 2d
    #[arg(value_name = "TIME", required_unless_present = "cancel")]
    time: Option<Span>,
    /// Why, for `gpuwarden status` to show
    #[arg(
        long,
        value_name = "TEXT",
        default_value = "",
        hide_default_value = true
    )]
    note: String,
    /// End the snooze now
    #[arg(long, conflicts_with_all = ["time", "note"])]
    cancel: bool,
    #[command(flatten)]
    on_nodes: OnNodes,
}

pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    let (what, note) = (args.what.clone(), one_line(&args.note, 200));
    // A cancellation ends at 0, so that no difference between the hosts' clocks can make it a snooze.
    let until = args.time.map_or(0, |time| node::now() + time.0.as_secs());
    let action = Action::Snooze {
        what: what.clone(),
        until,
        note: note.clone(),
    };
    let elsewhere = args.on_nodes.run(action, global);
    elsewhere.unwrap_or_else(|| here(Snooze { what, until, note }, false, global))
}

/// With `is_one_of_many`, it is no error to cancel a snooze that this node does not have.
pub(super) fn here(snooze: Snooze, is_one_of_many: bool, global: &Global) -> Result<Verdict> {
    ensure!(trust::is_root(), "snooze needs root");
    // An earlier one that still waits in Slurm would otherwise undo this one.
    global.publish();
    let (locked, now) = (Locked::take()?, node::now());
    let (what, until, before) = (
        &snooze.what.clone(),
        snooze.until,
        locked.state.record.clone(),
    );
    let is_snoozed = before
        .snoozes
        .iter()
        .any(|own| own.what == *what && now < own.until);
    ensure!(
        until > now || is_snoozed || is_one_of_many,
        "{what} is not snoozed; `gpuwarden status` shows what is"
    );
    match until > now || is_snoozed {
        true => locked.note(Input::Snooze(snooze))?,
        false => drop(locked),
    }
    global.publish();
    let finding = |code, message| Finding::new(what.check.name(), Verdict::Pass, code, message);
    let finding = match until > now {
        true => finding(
            "snoozed",
            format!("{what} is snoozed until {}", timestamp(until)),
        )
        .advise(effect(what, &before)),
        false => finding("woken", format!("{what} is no longer snoozed")),
    };
    log::warning(format!("by an administrator: {}", finding.message));
    let mut report = Report::new(global.format);
    report.add(finding)?;
    report.finish()
}

/// Says what the snooze matches. A misspelt code or subject cannot be refused, because it looks the
/// same as one that has not occurred yet.
fn effect(what: &Selector, record: &Record) -> String {
    let results = record.results().flat_map(|(_, latest)| &latest.findings);
    let matching = results.filter(|finding| what.matches(finding)).count();
    let faults = record
        .evidence()
        .filter(|fault| what.matches(&fault.finding));
    let facts: Vec<String> = faults.map(|fault| fault.finding.fact()).collect();
    if !facts.is_empty() && record.own_drain().is_some() {
        "The node stays drained until you run `gpuwarden undrain`.".to_owned()
    } else if !facts.is_empty() {
        format!("It closes what was open: {}.", facts.join("; "))
    } else if matching == 0 {
        "It matches no finding of the last health check; see `gpuwarden check --format json` for codes and subjects.".to_owned()
    } else {
        format!(
            "It matches {} of the last health check.",
            counted(matching, "finding")
        )
    }
}
