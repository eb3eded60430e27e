//! `gpuwarden accept`.

use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use gpuwarden_checks::burn_in;
use gpuwarden_fleet::accept::{self, Acceptance, Fate};
use gpuwarden_fleet::archive::Archive;
use gpuwarden_fleet::report::page::acceptance;
use gpuwarden_fleet::scope::Scope;
use gpuwarden_fleet::sweep::Settings;
use gpuwarden_fleet::sweeper::begin;
use gpuwarden_fleet::sweeper::journal::{Journal, Request};
use gpuwarden_fleet::sweeper::run::Sweeper;
use gpuwarden_host::{log, trust};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::text::{lasting, one_line};
use gpuwarden_policy::units::Span;

use super::{Global, Report};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    scope: Scope,
    /// How long each node is under load, such as 8h [default: accept.time]
    #[arg(long, value_name = "TIME")]
    time: Option<Span>,
    /// Drain the nodes that fail (drain.dry_run still holds), and return those of gpuwarden's drains that pass
    #[arg(long)]
    apply: bool,
    /// Write the report here [default: beside the saved result]
    #[arg(short, long, value_name = "FILE.html")]
    output: Option<PathBuf>,
    /// The report's heading
    #[arg(long, value_name = "TEXT", default_value = "GPU node acceptance")]
    title: String,
    /// How long a job may wait for its nodes, such as 2h [default: sweep.wait]
    #[arg(long, value_name = "TIME")]
    wait: Option<Span>,
    /// Start afresh instead of resuming an unfinished test
    #[arg(long)]
    fresh: bool,
    #[command(flatten)]
    archive: Archive,
}

pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    ensure!(
        args.scope != Scope::default(),
        "accept keeps users off its nodes for hours, so name them with --nodes, --partition or --reservation"
    );
    ensure!(trust::is_root(), "accept needs root, for its reservation");
    let config = global.config()?;
    let time = args.time.unwrap_or(config.get::<burn_in::Settings>().time);
    ensure!(time >= Span::secs(1), "--time must be at least 1s");
    if let Some(output) = &args.output {
        let folder = std::path::absolute(output)?.with_file_name("");
        ensure!(
            folder.is_dir() && !output.is_dir(),
            "cannot write {}: name a file in a folder that exists",
            output.display()
        );
    }
    let usual = config.get::<Settings>().clone();
    let sweeper = Sweeper {
        config: &config,
        settings: Settings {
            wait: args.wait.unwrap_or(usual.wait),
            rails: true,
            ..usual
        },
        apply: args.apply,
    };
    let request = Request {
        scope: args.scope.clone(),
        engine: sweeper.settings.engine,
        due: false,
        retest: false,
        group: None,
        burn_in: Some(time),
    };
    let mut journal = match begin::unfinished(&sweeper, &args.archive, &request, args.fresh)? {
        Some(journal) => journal,
        None => Journal::begin(
            &args.archive,
            begin::head(&sweeper, &args.archive, request)?,
        )?,
    };
    let (result, sweep) = accept::run(&sweeper, &mut journal, &|node| global.config_for(node))?;
    args.archive
        .save(&sweep.id, &sweep, sweeper.settings.keep)?;
    let saved = args
        .archive
        .save(&result.id, &result, sweeper.settings.keep)?;
    journal.discard()?;
    let mut report = Report::new(global.format);
    show(&result, &mut report)?;
    report.remark("saved", &saved, None)?;
    let page = acceptance::render(&result, &one_line(&args.title, 200))?;
    // Hours of work must not be lost over a path, so the page is kept beside the result in any case.
    let kept = saved.with_extension("html");
    for path in [&kept].into_iter().chain(&args.output) {
        std::fs::write(path, &page).with_context(|| format!("cannot write {}", path.display()))?;
    }
    let path = args.output.as_ref().unwrap_or(&kept);
    let line = format!(
        "{}. The report is {}.",
        acceptance::headline(&result),
        path.display()
    );
    report.remark("report", path, Some(line))?;
    report.finish_as(result.verdict())
}

fn show(result: &Acceptance, report: &mut Report) -> Result<()> {
    result
        .others
        .iter()
        .try_for_each(|found| report.add(found.clone()))?;
    for node in &result.nodes {
        report.append("nodes", node)?;
        node.findings
            .iter()
            .try_for_each(|found| report.add_for_nodes(&node.name, found.clone()))?;
        if node.findings.is_empty() {
            let message = format!(
                "showed no fault in {} under load, nor with a partner",
                lasting(node.load.seconds)
            );
            report.add_for_nodes(
                &node.name,
                Finding::new(burn_in::CHECK, Verdict::Pass, "accepted", message),
            )?;
        }
        let fate = match &node.fate {
            Fate::Unchanged if node.verdict == Verdict::Fail => {
                "is not drained; that takes --apply, and drain.dry_run = false".to_owned()
            }
            Fate::Unchanged => continue,
            Fate::Drained => "is drained".to_owned(),
            Fate::Returned => "is returned to service".to_owned(),
            Fate::StaysDrained(why) => format!("stays drained, as {why}"),
        };
        log::info(format!("acceptance test: {} {fate}", node.name));
        report.line(format!("       {} {fate}.", node.name))?;
    }
    Ok(())
}
