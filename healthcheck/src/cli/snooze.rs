//! `gpuwarden snooze`.

use anyhow::{Result, ensure};
use gpuwarden_host::record::{Locked, Target};
use gpuwarden_host::slurm::Slurm;
use gpuwarden_host::{config, log, node, trust};
use gpuwarden_policy::config::Selector;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::record::{Input, Record, Snooze};
use gpuwarden_policy::text::{counted, one_line, timestamp};
use gpuwarden_policy::units::Span;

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
}

pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    ensure!(trust::is_root(), "snooze needs root");
    let (mut locked, now, what) = (Locked::take()?, node::now(), &args.what);
    let until = now + args.time.map_or(0, |time| time.0.as_secs());
    let before = locked.state.record.clone();
    ensure!(
        until > now
            || before
                .snoozes
                .iter()
                .any(|snooze| snooze.what == *what && now < snooze.until),
        "{what} is not snoozed; `gpuwarden status` shows what is"
    );
    let snooze = Snooze {
        what: what.clone(),
        until,
        note: one_line(&args.note, 200),
    };
    let settings = config::settings_or_defaults(&node::name());
    let slurm = Slurm::new(&node::name(), &settings.paths);
    let target = Target {
        slurm: &slurm,
        settings: &settings.drain,
        is_restored: false,
        may_act: false,
    };
    locked.apply(Input::Snooze(snooze), target);
    locked.save()?;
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
