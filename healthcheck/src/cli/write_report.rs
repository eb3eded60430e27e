//! `gpuwarden report`.

use std::fs;
use std::io::{self, IsTerminal};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gpuwarden_fleet::archive::Archive;
use gpuwarden_fleet::history::History;
use gpuwarden_fleet::report::{LatestResults, Results, document, page, table};
use gpuwarden_fleet::scheduling::topology;
use gpuwarden_fleet::status::{Choice, Status};
use gpuwarden_fleet::stragglers::Stragglers;
use gpuwarden_fleet::sweep::Sweep;
use gpuwarden_host::slurm::Commands;
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::text::one_line;
use gpuwarden_policy::units::Span;

use super::fleet_status::read_cluster;
use super::judge::Criteria;
use super::report::SCHEMA;
use super::{Format, Global, print};

#[derive(clap::Args)]
pub struct Args {
    /// Saved results and logs of nccl-tests; - reads standard input [default: the latest sweeps
    /// and straggler test]
    #[arg(value_name = "FILE")]
    files: Vec<PathBuf>,
    /// Write here instead of to standard output; a name that ends in .csv or .json sets the format
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// The report's heading [default: GPU fleet report, or GPU fleet health]
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// Draw the fleet's state and history from Slurm, instead of saved results.
    #[arg(long, conflicts_with_all = ["files", "folder", "machine", "collective", "nodes", "env", "min_busbw"])]
    health: bool,
    /// With --health: the period, like 7d [default: 30d]
    #[arg(long, value_name = "TIME", requires = "health")]
    since: Option<Span>,
    /// With --health: only the nodes of this partition
    #[arg(long, short, value_name = "NAME", requires = "health")]
    partition: Option<String>,
    #[command(flatten)]
    archive: Archive,
    #[command(flatten, next_help_heading = "For logs of nccl-tests")]
    criteria: Criteria,
}

pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    let output = args.output.as_deref().filter(|it| *it != Path::new("-"));
    let ending = output.and_then(Path::extension).unwrap_or_default();
    let format = match global.format {
        Format::Text if ending.eq_ignore_ascii_case("csv") => Format::Csv,
        Format::Text if ending.eq_ignore_ascii_case("json") => Format::Json,
        Format::Text => Format::Html,
        chosen => chosen,
    };
    ensure!(
        format != Format::Html || args.output.is_some() || !io::stdout().is_terminal(),
        "the report is a web page; give -o report.html, or --format csv or json"
    );
    if let Some(output) = output {
        refuse_to_overwrite(output, args)?;
    }
    let (report, verdict, headline) = match args.health {
        true => of_health(args, format, global)?,
        false => of_results(args, format, global)?,
    };
    match output {
        None => print(|out| out.write_all(&report))?,
        Some(path) => {
            let name = path.display();
            fs::write(path, report).with_context(|| format!("cannot write {name}"))?;
            print(|out| writeln!(out, "{verdict:5}  {headline}  [{name}]"))?;
        }
    }
    Ok(verdict)
}

/// A report, its verdict and its headline.
type Rendered = (Vec<u8>, Verdict, String);

fn of_results(args: &Args, format: Format, global: &Global) -> Result<Rendered> {
    let results = if args.files.is_empty() {
        Results::latest(&args.archive)?
    } else {
        Results::of_files(&args.files, &args.criteria.standard(&global.config()?)?)?
    };
    let latest = LatestResults::of(&results);
    let title = one_line(args.title.as_deref().unwrap_or("GPU fleet report"), 200);
    let report = match format {
        Format::Csv => table::render(&latest)?,
        Format::Json => document::render(&latest, &title, SCHEMA)?,
        _ => page::render(&latest, &title)?,
    };
    Ok((report, latest.verdict, page::headline(&latest)))
}

fn of_health(args: &Args, format: Format, global: &Global) -> Result<Rendered> {
    ensure!(
        format == Format::Html,
        "--health writes only a web page; `status --all` and `history --all` give its data as JSON or CSV"
    );
    let (cluster, programs) = read_cluster(global)?;
    let choice = Choice {
        nodes: None,
        partition: args.partition.clone(),
    };
    let (chosen, slurm) = (choice.of(&cluster.nodes)?, Commands(&programs));
    let status = Status::of(&cluster.nodes, &chosen, cluster.clock);
    let history = History::read(slurm, &cluster, &chosen, args.since);
    let positions = topology::parse(&slurm.topology(None)?)?;
    let title = one_line(args.title.as_deref().unwrap_or("GPU fleet health"), 200);
    let report = page::health::render(&status, &history, &positions, &title)?;
    Ok((report, status.verdict(), status.headline()))
}

fn refuse_to_overwrite(output: &Path, args: &Args) -> Result<()> {
    let identity = |path: &Path| fs::metadata(path).map(|it| (it.dev(), it.ino())).ok();
    let Some(target) = identity(output) else {
        return Ok(());
    };
    let archive = &args.archive;
    let saved = [archive.files::<Sweep>(), archive.files::<Stragglers>()].concat();
    let mut inputs = args.files.iter().chain(&saved);
    ensure!(
        !inputs.any(|input| identity(input) == Some(target)),
        "{} holds results, which the report would overwrite; give -o another name",
        output.display()
    );
    Ok(())
}
