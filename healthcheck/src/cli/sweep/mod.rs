//! `gpuwarden sweep`.

mod act;
mod begin;

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

use anyhow::{Result, bail, ensure};
use gpuwarden_host::trust;
use gpuwarden_policy::bandwidth::finding;
use gpuwarden_policy::bench::Engine;
use gpuwarden_policy::config::hostlist;
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::fleet::{Evidence, Field, Settings, Sweep};
use gpuwarden_policy::text::counted;
use gpuwarden_policy::units::Span;

use super::{Global, Report};
use crate::fleet::archive::Archive;
use crate::fleet::journal::{Journal, Request};
use crate::fleet::retest;
use crate::fleet::scope::Scope;
use crate::fleet::sweep::Sweeper;

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    /// Only show the first round's pairs
    #[arg(long)]
    plan: bool,
    /// Drain the nodes that fail (drain.dry_run and the budget still hold)
    #[arg(long)]
    apply: bool,
    /// Take only nodes whose result has expired, and run their due single-node checks too
    #[arg(long)]
    due: bool,
    /// Test the nodes that gpuwarden drained, inside a reservation, and return those that pass
    #[arg(long, conflicts_with_all = ["due", "reservation", "group"])]
    retest: bool,
    /// After the pairs, test so many nodes together, and bisect a group that fails
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(3..))]
    group: Option<u16>,
    /// built-in or nccl-tests [default: sweep.engine]
    #[arg(long)]
    engine: Option<Engine>,
    /// The most jobs at a time [default: sweep.parallel]
    #[arg(long, value_name = "N", value_parser = super::from_one::<NonZeroUsize>)]
    parallel: Option<NonZeroUsize>,
    /// How long a job may wait for its nodes, such as 2h [default: sweep.wait]
    #[arg(long, value_name = "TIME")]
    wait: Option<Span>,
    /// Start afresh instead of resuming an unfinished sweep
    #[arg(long)]
    fresh: bool,
    #[command(flatten)]
    archive: Archive,
}

pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    let config = global.config()?;
    ensure!(
        trust::is_root() || args.plan || !(args.apply || args.retest),
        "--apply and --retest need root"
    );
    let usual = config.settings.sweep.clone();
    let settings = Settings {
        parallel: args.parallel.unwrap_or(usual.parallel),
        wait: args.wait.unwrap_or(usual.wait),
        ..usual
    };
    let request = Request {
        scope: args.scope.clone(),
        engine: args.engine.unwrap_or(settings.engine),
        due: args.due,
        retest: args.retest,
        group: args.group.map(usize::from),
    };
    let sweeper = Sweeper {
        config: &config,
        settings,
        apply: args.apply,
    };
    let mut report = Report::new(global.format);
    let unfinished = match args.plan {
        true => None,
        false => begin::unfinished(&sweeper, &args.archive, &request, args.fresh)?,
    };
    let mut journal = match unfinished {
        Some(journal) => journal,
        None => {
            let head = begin::head(&sweeper, &args.archive, request)?;
            if head.field.entrants.is_empty() {
                let why = if args.retest {
                    "gpuwarden holds none of these nodes drained"
                } else {
                    "no node is due"
                };
                report.add(finding(Verdict::Skip, "nothing-to-test", why))?;
                return report.finish();
            } else if args.plan {
                return plan(&head.field, report);
            }
            Journal::begin(&args.archive, head)?
        }
    };
    let (sweep, objections) = to_the_end(&sweeper, &mut journal, global)?;
    let path = args.archive.save(&sweep.id, &sweep)?;
    let verdict = show(&sweep, &mut report)?;
    act::on_retest(&journal, &objections, &mut report)?;
    act::on_failures(&sweep, &journal, args.apply, global, &mut report)?;
    journal.discard()?;
    report.remark("saved", &path, Some(args.archive.receipt(&path)))?;
    report.finish_as(verdict)
}

/// However it ends, no job or reservation of it stays.
fn to_the_end(
    sweeper: &Sweeper,
    journal: &mut Journal,
    global: &Global,
) -> Result<(Sweep, act::Objections)> {
    // From here on a signal no longer ends this process.
    let jobs = sweeper.jobs(journal)?;
    let outcome = retest::hold(sweeper.config, journal).and_then(|()| sweeper.run(journal));
    let (objections, updated) = match &outcome {
        Ok(Some(sweep)) => (
            act::objections(sweep, journal),
            act::update_reasons(sweep, journal, global),
        ),
        _ => (Default::default(), Ok(())),
    };
    let passed = objections.iter().filter(|(_, why)| why.is_none());
    let passed = passed.map(|(node, _)| node.clone()).collect();
    let cancelled = jobs.cancel_all();
    retest::release(sweeper.config, journal, &passed)
        .and(cancelled)
        .and(updated)?;
    match outcome? {
        Some(sweep) => Ok((sweep, objections)),
        None => {
            bail!("interrupted, and the sweep's jobs are cancelled; the same command resumes it")
        }
    }
}

fn plan(field: &Field, mut report: Report) -> Result<Verdict> {
    let first = Evidence::new(field, &[]).next_round();
    let entrants: BTreeMap<_, _> = field
        .entrants
        .iter()
        .map(|node| (&node.name, node))
        .collect();
    report.declare("plan");
    for job in &first {
        let node = entrants[&job.nodes[0]];
        let switch = node.switch.as_ref().map(|name| format!(", under {name}"));
        report.line(format!(
            "{}  {}{}",
            job.nodes.join(" + "),
            node.build,
            switch.unwrap_or_default()
        ))?;
        report.append("plan", job)?;
    }
    let paired: BTreeSet<&String> = first.iter().flat_map(|job| &job.nodes).collect();
    let later = field
        .entrants
        .iter()
        .filter(|node| node.obstacle.is_none() && !paired.contains(&node.name));
    let later: Vec<&String> = later.map(|node| &node.name).collect();
    let odd = if later.is_empty() {
        String::new()
    } else {
        format!(", and for {}", hostlist::fold(later))
    };
    let groups = field
        .group
        .map(|size| format!(" Then good nodes run in groups of up to {size}."));
    report.line(format!(
        "{} in round 1. Later rounds are for suspects and uplinks{odd}.{}",
        counted(first.len(), "job"),
        groups.unwrap_or_default()
    ))?;
    (field.islands().into_iter()).try_for_each(|found| report.add(found))?;
    for node in &field.entrants {
        if let Some(why) = &node.obstacle {
            let mut found = finding(Verdict::Skip, "not-tested", format!("left out: {why}"));
            found.node = Some(node.name.clone());
            report.add(found)?;
        }
    }
    report.finish()
}

fn show(sweep: &Sweep, report: &mut Report) -> Result<Verdict> {
    let count = |verdict| {
        sweep
            .members
            .iter()
            .filter(|member| member.verdict == verdict)
            .count()
    };
    let mut findings = sweep.findings.clone();
    if count(Verdict::Skip) == sweep.members.len() {
        let advice = "The lines above say why. A sweep takes two nodes of a kind, and --retest those that gpuwarden drained. For busy nodes give a longer --wait, and for an account or a QOS set sweep.srun_args.";
        findings
            .push(finding(Verdict::Error, "nothing-tested", "no node was tested").advise(advice));
    }
    let verdict = Verdict::of(&findings).max(Verdict::Pass);
    findings
        .into_iter()
        .try_for_each(|found| report.add(found))?;
    sweep
        .members
        .iter()
        .try_for_each(|member| report.append("nodes", member))?;
    let counts = [
        (Verdict::Pass, "passed"),
        (Verdict::Warn, "warned"),
        (Verdict::Fail, "failed"),
        (Verdict::Error, "undecided"),
        (Verdict::Skip, "not tested"),
    ];
    let counts = counts
        .iter()
        .filter(|(verdict, _)| count(*verdict) > 0)
        .map(|(verdict, word)| format!("{} {word}", count(*verdict)));
    let rounds = sweep.trials.last().map_or(0, |trial| trial.round);
    let line = format!(
        "{}: {}, in {} and {}.",
        counted(sweep.members.len(), "node"),
        counts.collect::<Vec<_>>().join(", "),
        counted(sweep.trials.len(), "job"),
        counted(rounds, "round")
    );
    report.remark("rounds", &rounds, Some(line))?;
    Ok(verdict)
}
