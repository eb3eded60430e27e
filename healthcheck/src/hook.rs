//! What slurmd runs as its `HealthCheckProgram`.
//!
//! slurmd kills it after 60 s, so it runs only the passive checks itself. A detached copy does
//! whatever takes longer.

use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use clap::Parser;
use gpuwarden_checks::checker::{Checker, Round};
use gpuwarden_checks::publish::Publisher;
use gpuwarden_checks::registry::SECTIONS;
use gpuwarden_checks::{leases, published, repair, schedule};
use gpuwarden_host::record::Locked;
use gpuwarden_host::{config, lease, limits, lock, log, node, notify, record, trust};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::machine::Catalog;
use gpuwarden_policy::record::Decision;
use gpuwarden_policy::summary;

use crate::detach;

const DEADLINE: Duration = Duration::from_secs(50);

/// How long to wait for the record, which a job's prolog or epilog holds for a moment. With the
/// longest passive check it stays within the deadline.
const PATIENCE: Duration = Duration::from_secs(10);

/// Checks a node's GPUs, kernel log, network and host, benchmarks it when that is due and it is
/// idle, drains it if it fails, and repairs it where that is allowed. slurmd runs it as HealthCheckProgram, and it reports to syslog.
#[derive(Default, Parser)]
#[command(name = "gpuwarden-healthcheck", version)]
struct Args {
    /// Do whatever is due before returning
    #[arg(long)]
    foreground: bool,
    /// Be the copy that does the slow part
    #[arg(long, hide = true)]
    detached: bool,
    /// Leave out the checks that load the GPUs
    #[arg(long, hide = true)]
    no_active_checks: bool,
}

/// What the man page is generated from.
pub fn command() -> clap::Command {
    <Args as clap::CommandFactory>::command()
}

pub fn main() -> ExitCode {
    if let Some(code) = gpuwarden_host::child::serve(crate::cli::services::ALL) {
        return code;
    }
    // slurmd gives no arguments, so its runs need not build the parser.
    let args = match std::env::args_os().len() {
        1 => Ok(Args::default()),
        _ => Args::try_parse(),
    };
    let outcome = match args {
        Ok(args) => run(&args),
        Err(usage) => return crate::cli::exit_for(&usage),
    };
    let verdict = outcome.unwrap_or_else(|error| {
        log::error(&error);
        eprintln!("gpuwarden-healthcheck: {error:#}");
        Verdict::Error
    });
    verdict.exit_code().into()
}

fn run(args: &Args) -> Result<Verdict> {
    ensure!(trust::is_root(), "the health check needs root");
    lease::remove_orphan_marker();
    if args.detached {
        limits::use_every_cpu().unwrap_or_else(log::warning);
        return slow_part(args, Vec::new());
    }
    let quick = quick_part();
    if args.foreground {
        // A lease is seen to even while the config is broken.
        return slow_part(
            args,
            quick.map(|(findings, _)| findings).unwrap_or_default(),
        );
    }
    let has_more = quick
        .as_ref()
        .map_or_else(|_| published::read().is_some(), |(_, more)| *more);
    if lease::has_ledger() || has_more {
        detach::start()?;
    }
    Ok(conclude(&quick?.0))
}

/// The passive checks' findings, and whether there is more to do.
fn quick_part() -> Result<(Vec<Finding>, bool)> {
    let (deadline, node) = (Instant::now() + DEADLINE, node::name());
    // Every run needs the built-in profiles in the end, so another CPU parses them meanwhile.
    _ = std::thread::Builder::new().spawn(|| Catalog::built_in().all().len());
    let config = config::load(None, &node, SECTIONS)?;
    let checker = Checker::new(&config, &node).finish_by(deadline);
    let Some(locked) = Locked::try_take_within(PATIENCE)? else {
        log::warning(
            "skipped: an earlier run of the passive checks, or a job's check, has not ended",
        );
        return Ok((Vec::new(), false));
    };
    let Round {
        findings,
        record,
        decision,
    } = checker.round(locked);
    if matches!(decision, Decision::DryRun { .. }) {
        repair::rehearse(&checker, &record);
    }
    let is_due = |check: &schedule::Scheduled| check.is_due(&record).unwrap_or(true);
    let more = checker.next_look_in(&record).is_some()
        || repair::is_wanted(&checker, &record)
        || schedule::all(&checker).iter().any(is_due)
        || Publisher::new(&checker).needs_call(&record::read());
    Ok((findings, more))
}

fn slow_part(args: &Args, mut findings: Vec<Finding>) -> Result<Verdict> {
    let (only_one, node) = (lock::try_named("health.lock")?, node::name());
    if only_one.is_some() {
        leases::end_stale()?;
    }
    let config = config::load(None, &node, SECTIONS).inspect_err(|error| {
        if let Ok(defaults) = Config::resolve(&[], &node, SECTIONS) {
            let checker = Checker::new(&defaults, &node);
            report(&Publisher::with_bad_config(&checker, error), args, false);
        }
    })?;
    let checker = Checker::new(&config, &node);
    let publisher = Publisher::new(&checker);
    report(
        &publisher,
        args,
        only_one.is_some() && !args.no_active_checks,
    );
    if only_one.is_none() {
        log::info("skipped: an earlier health check is still at work");
        return Ok(conclude(&findings));
    }
    checker.recall(&record::read().record);
    if let Some(round) = checker.confirm(|_| {})? {
        findings.retain(|finding| finding.event);
        findings.extend(round.findings);
    }
    let mut verdict = conclude(&findings);
    if !args.no_active_checks {
        // A repair comes first, since its retest gives the active checks new results.
        repair_if_wanted(&checker);
        let active = schedule::all(&checker);
        verdict = active
            .iter()
            .map(|check| check.do_what_is_due())
            .fold(verdict, Verdict::max);
        let record = record::read().record;
        if record.own_drain().is_some() && record.repair_status().is_none() {
            repair_if_wanted(&checker);
        }
    }
    drop(only_one);
    if publisher.is_due() {
        wait_for_turn(args);
        publisher.answer_requests(false);
    }
    if args.detached {
        notify::outlast_sender(&config.settings);
    }
    Ok(verdict)
}

/// Publishes the summary and answers requests, if there is cause to. This comes before a fault is
/// confirmed, so that a snooze which waits in Slurm is in time.
fn report(publisher: &Publisher, args: &Args, may_work: bool) {
    if publisher.needs_call(&record::read()) {
        wait_for_turn(args);
        publisher.answer_requests(may_work);
    }
}

/// Slurm may have started every node's health check at this moment. A run by hand does not wait.
fn wait_for_turn(args: &Args) {
    if args.detached {
        std::thread::sleep(summary::delay(&node::name()));
    }
}

fn repair_if_wanted(checker: &Checker) {
    let attempt = || match repair::lock()? {
        Some(_lock) => repair::run(checker, false, &mut |_| {}).map(drop),
        // An administrator's `repair` or `undrain` is at work.
        None => Ok(()),
    };
    if repair::is_wanted(checker, &record::read().record)
        && let Err(error) = attempt()
    {
        log::error(error.context("the repair is held up"));
    }
}

/// slurmd logs the output of a health check that does not exit with 0.
fn conclude(findings: &[Finding]) -> Verdict {
    let troubles = findings.iter().filter(|f| f.verdict > Verdict::Pass);
    let text: String = troubles
        .map(|f| format!("{:5}  {}\n", f.verdict, f.fact()))
        .collect();
    _ = crate::cli::print(|out| out.write_all(text.as_bytes()));
    Verdict::of(findings)
}
