//! `gpuwarden sweep`.

use std::collections::{BTreeMap, BTreeSet};
use std::num::NonZeroUsize;

use anyhow::{Result, ensure};
use gpuwarden_bench::finding;
use gpuwarden_bench::workload::Engine;
use gpuwarden_fleet::archive::Archive;
use gpuwarden_fleet::scope::Scope;
use gpuwarden_fleet::sweep::{self, Evidence, Selection, Settings, Sweep};
use gpuwarden_fleet::sweeper::finish::Finished;
use gpuwarden_fleet::sweeper::journal::{Journal, Request};
use gpuwarden_fleet::sweeper::run::Sweeper;
use gpuwarden_fleet::sweeper::{begin, finish};
use gpuwarden_host::{log, trust};
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::hostlist;
use gpuwarden_policy::record::Decision;
use gpuwarden_policy::text::{counted, one_line};
use gpuwarden_policy::units::Span;

use super::{Global, Report};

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
    /// After the pairs, test N nodes together, and bisect a group that fails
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
    let usual = config.get::<sweep::Settings>().clone();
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
        burn_in: None,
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
            if head.selection.participants.is_empty() {
                let why = if args.retest {
                    "gpuwarden holds none of these nodes drained"
                } else {
                    "no node is due"
                };
                report.add(finding(Verdict::Skip, "nothing-to-test", why))?;
                return report.finish();
            } else if args.plan {
                return plan(&head.selection, report);
            }
            Journal::begin(&args.archive, head)?
        }
    };
    let finished = finish::run(&sweeper, &mut journal, &|node| global.config_for(node))?;
    let path = args
        .archive
        .save(&finished.sweep.id, &finished.sweep, sweeper.settings.keep)?;
    let verdict = show(&finished.sweep, &mut report)?;
    show_decisions(&finished, &journal.head.drained, args.apply, &mut report)?;
    journal.discard()?;
    report.remark("saved", &path, Some(args.archive.receipt(&path)))?;
    report.finish_as(verdict)
}

/// `retested` maps each node of a retest to its drain reason.
fn show_decisions(
    finished: &Finished,
    retested: &BTreeMap<String, String>,
    apply: bool,
    report: &mut Report,
) -> Result<()> {
    report.declare("decisions");
    let mut tell = |node: &str, decision: &Decision, line: String| {
        report.append(
            "decisions",
            &serde_json::json!({"node": node, "decision": decision}),
        )?;
        report.line(format!("{node}: {line}"))
    };
    for (node, reason) in retested.clone() {
        let shown = one_line(&reason, 200);
        let (decision, line) = match finished.objections[&node] {
            None => (Decision::Undrain { reason }, None),
            Some(why) => (
                Decision::AlreadyDrained { reason },
                Some(format!("stays drained, as {why}: {shown}")),
            ),
        };
        let line = line.unwrap_or_else(|| decision.to_string());
        log::info(format!("retest of {node}: {line}"));
        tell(&node, &decision, line)?;
    }
    for (node, decision) in &finished.decisions {
        let line = match decision {
            Decision::Drain { reason, .. } if !apply => format!("--apply would drain: {reason}"),
            decision => decision.to_string(),
        };
        tell(node, decision, line)?;
    }
    report.remark("applied", &apply, None)
}

fn plan(selection: &Selection, mut report: Report) -> Result<Verdict> {
    let first = Evidence::new(selection, &[]).next_round();
    let participants: BTreeMap<_, _> = selection
        .participants
        .iter()
        .map(|node| (&node.name, node))
        .collect();
    report.declare("plan");
    for job in &first {
        let node = participants[&job.nodes[0]];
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
    let later = selection
        .participants
        .iter()
        .filter(|node| node.obstacle.is_none() && !paired.contains(&node.name));
    let later: Vec<&String> = later.map(|node| &node.name).collect();
    let odd = if later.is_empty() {
        String::new()
    } else {
        format!(", and for {}", hostlist::fold(later))
    };
    let groups = selection
        .group
        .map(|size| format!(" Then good nodes run in groups of up to {size}."));
    report.line(format!(
        "{} in round 1. Later rounds are for suspects and uplinks{odd}.{}",
        counted(first.len(), "job"),
        groups.unwrap_or_default()
    ))?;
    (selection.islands().into_iter()).try_for_each(|found| report.add(found))?;
    for node in &selection.participants {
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
