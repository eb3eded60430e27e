//! The `gpuwarden` command: a file for each subcommand.

mod accept;
mod bench;
mod bundle;
mod calibrate;
mod check;
mod configuration;
mod detect;
mod doctor;
mod fleet_history;
mod fleet_status;
mod history;
mod import;
mod init;
mod job;
mod judge;
mod kernel_log;
mod leases;
mod machines;
mod metrics;
mod note;
mod on_nodes;
mod preflight;
mod repair;
mod report;
mod requested;
mod restore;
pub(crate) mod services;
mod snooze;
mod status;
mod stragglers;
mod sweep;
mod undrain;
mod write_report;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::{Parser, Subcommand, ValueEnum};
use gpuwarden_checks::checker::Checker;
use gpuwarden_checks::publish::Publisher;
use gpuwarden_checks::published;
use gpuwarden_fleet::SECTIONS;
use gpuwarden_host::{config, node};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::{Finding, Verdict};
use report::Report;
pub(crate) use report::print;

const EXIT_CODES: &str =
    "Exit codes: 0 pass or skip, 1 warn, 2 fail (the node is at fault), 3 error (could not tell).";

const ONLY_FOR_REPORT: &str = "that format is for `report`, and csv also for `status --all` and `history --all`; use text or json";

/// Keeps the GPU nodes of a Slurm cluster honest.
#[derive(Parser)]
#[command(name = "gpuwarden", version, after_help = EXIT_CODES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
    #[command(flatten)]
    global: Global,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
struct Global {
    /// Read this instead of /etc/gpuwarden/gpuwarden.toml
    #[arg(long, global = true, value_name = "FILE")]
    config: Option<PathBuf>,
    /// How to print the result
    #[arg(long, global = true, value_enum, ignore_case = true, default_value_t)]
    format: Format,
    /// The command runs in a job of gpuwarden's, which holds the whole node.
    #[arg(skip)]
    is_in_own_job: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
enum Format {
    #[default]
    Text,
    Json,
    /// Prometheus text format (the default for `metrics`)
    Prometheus,
    /// For `metrics`: InfluxDB's line protocol
    Influx,
    /// A web page (the default for `report`)
    Html,
    /// For `report`, `status --all` and `history --all`
    Csv,
}

#[derive(Subcommand)]
enum Command {
    /// Check this node or others now, and print the findings
    #[command(after_help = EXIT_CODES)]
    Check(check::Args),
    /// Measure NCCL bandwidth or train a small model, here or on the nodes of an srun
    #[command(after_help = EXIT_CODES)]
    Bench(Box<bench::Args>),
    /// Inside a job: test its nodes, each alone and over their fabric
    #[command(after_help = EXIT_CODES)]
    Preflight(preflight::Args),
    /// Say whether a hardware fault hit a job
    #[command(
        after_help = "Exit codes: 0 no fault found, 1 a fault may have hit it, 2 a fault hit it, 3 not known."
    )]
    Job(job::Args),
    /// Find the slow node, rail or switch, by testing the nodes in pairs
    #[command(after_help = EXIT_CODES)]
    Sweep(sweep::Args),
    /// Burn in new or repaired nodes inside a reservation, and write a report with their serials
    #[command(after_help = EXIT_CODES)]
    Accept(accept::Args),
    /// Learn bandwidth limits from saved sweeps, and print them as config
    #[command(after_help = EXIT_CODES)]
    Calibrate(calibrate::Args),
    /// Run pipelines along the rails of many nodes, and name the GPU that holds them up
    #[command(after_help = EXIT_CODES)]
    Stragglers(stragglers::Args),
    /// Judge the output of nccl-tests
    #[command(after_help = EXIT_CODES)]
    Judge(judge::Args),
    /// Find GPU, NVSwitch, PCIe and NIC faults in a saved kernel log
    #[command(after_help = EXIT_CODES)]
    KernelLog(kernel_log::Args),
    /// Print a first config for nodes like this one, with the lines that Slurm needs
    #[command(after_help = "Exit codes: 0, 1 if this node is a poor model for others, 3 error.")]
    Init,
    /// Check how Slurm and this host are set up for gpuwarden, and print the fix for each problem
    #[command(
        after_help = "Exit codes: 0 no problem, 1 warn, 2 fail (something cannot work), 3 error (could not tell)."
    )]
    Doctor,
    /// Write saved results, logs of nccl-tests or the fleet's health as a web page
    #[command(after_help = EXIT_CODES)]
    Report(write_report::Args),
    /// List the machine profiles, or show one
    Machines(machines::Args),
    /// Check the config, or show what applies to a node
    #[command(subcommand)]
    Config(configuration::Command),
    /// Turn another tool's config into ours
    #[command(subcommand)]
    Import(import::Command),
    /// Show whether and why this node is drained, or with --all what is wrong in the fleet
    #[command(after_help = EXIT_CODES)]
    Status(status::Args),
    /// Show this node's faults, drains, repairs and returns, or with --all the fleet's
    History(history::Args),
    /// Check this node again, and return it to service if gpuwarden drained it and it passes
    #[command(after_help = EXIT_CODES)]
    Undrain(undrain::Args),
    /// Show the next step of this node's repair, or take it
    #[command(
        after_help = "Exit codes: 0 in service, 1 a repair is due or under way, 2 the node needs a person, 3 error."
    )]
    Repair(repair::Args),
    /// Write what a vendor's ticket needs about this node, and print a summary to paste
    #[command(after_help = "Exit codes: 0, 1 if a part could not be collected, 3 error.")]
    Bundle(bundle::Args),
    /// Keep a check from warning or draining for a time
    Snooze(snooze::Args),
    /// Attach a ticket number or a remark to a node
    Note(note::Args),
    /// Print this node's metrics for Prometheus, or with --format influx for Telegraf
    Metrics(metrics::Args),
    /// Undo the settings of jobs that are gone
    #[command(after_help = EXIT_CODES)]
    Restore(restore::Args),
}

// Administrators may name a node, as they do for scontrol. The hidden argument accepts that, so
// that the error can say where to run the command.
#[derive(Default, clap::Args)]
struct Here {
    #[arg(hide = true)]
    node: Option<String>,
}

impl Here {
    fn require(&self, own_name: &str, command: &str) -> Result<()> {
        let named = self.node.as_deref().unwrap_or(own_name);
        ensure!(
            named == own_name,
            "{command} is for the node that it runs on, here {own_name}; run `gpuwarden {command} --nodes {named}`"
        );
        Ok(())
    }
}

/// Parses a nonzero integer, with a plainer error than Rust's, which speaks of types.
fn from_one<T: std::str::FromStr>(text: &str) -> Result<T, &'static str> {
    text.parse().map_err(|_| "give a whole number, 1 or more")
}

impl Global {
    fn config_for(&self, node: &str) -> Result<Config> {
        config::load(self.config.as_deref(), node, &SECTIONS)
    }

    /// The node's name in Slurm. There is no flag for it: a wrong name would drain another node
    /// for this one's result.
    fn own_name(&self) -> Result<String> {
        let host = node::name();
        let paths = self.config_for(&host)?.settings.paths;
        Ok(gpuwarden_setup::examine::slurm::alias(&host, &paths).unwrap_or(host))
    }

    fn checker<'a>(&self, config: &'a Config, node: &str) -> Checker<'a> {
        Checker {
            is_in_own_job: self.is_in_own_job,
            ..Checker::new(config, node)
        }
    }

    /// Publishes what a command has changed, and takes the snoozes and notes that wait in Slurm.
    ///
    /// A run with `--config` only tries something out. The first summary is left to the health
    /// check, which may not be set up yet.
    fn publish(&self) {
        if self.config.is_none()
            && published::read().is_some_and(|it| it.digest.is_some() || it.obstacle.is_some())
            && let Ok(node) = self.own_name()
            && let Ok(config) = self.config_for(&node)
        {
            Publisher::new(&Checker::new(&config, &node)).answer_requests(false);
        }
    }

    fn config(&self) -> Result<Config> {
        self.config_for(&node::name())
    }
}

pub fn main() -> ExitCode {
    if let Some(code) = gpuwarden_host::child::serve(services::ALL) {
        return code;
    }
    let Cli { command, global } = match Cli::try_parse() {
        Ok(cli) => cli,
        Err(usage) if usage.use_stderr() && json_was_asked_for() => {
            let text = usage.to_string();
            let first = text.split("\n\n").next().unwrap_or_default();
            return give_up(Format::Json, "usage", first.trim_start_matches("error: "));
        }
        Err(usage) => return exit_for(&usage),
    };
    let outcome = match &command {
        Command::Metrics(args) => metrics::run(args, &global),
        _ if matches!(global.format, Format::Prometheus | Format::Influx) => {
            return give_up(
                Format::Text,
                "usage",
                "that format is for `metrics`; use text or json",
            );
        }
        Command::Report(args) => write_report::run(args, &global),
        Command::Status(args) if args.fleet.is_wanted() && global.format != Format::Html => {
            fleet_status::run(&args.fleet, &global)
        }
        Command::History(args) if args.fleet.is_wanted() && global.format != Format::Html => {
            fleet_history::run(&args.fleet, args.since, &global)
        }
        _ if matches!(global.format, Format::Html | Format::Csv) => {
            return give_up(Format::Text, "usage", ONLY_FOR_REPORT);
        }
        Command::History(args) => history::run(args, &global),
        Command::Undrain(args) => undrain::run(args, &global),
        Command::Repair(args) => repair::run(args, &global),
        Command::Bundle(args) => bundle::run(args, &global),
        Command::Snooze(args) => snooze::run(args, &global),
        Command::Note(args) => note::run(args, &global),
        Command::Accept(args) => accept::run(args, &global),
        Command::Check(args) => check::run(args, &global),
        Command::Bench(args) => bench::run(args, &global),
        Command::Preflight(args) => preflight::run(args, &global),
        Command::Job(args) => job::run(args, &global),
        Command::Sweep(args) => sweep::run(args, &global),
        Command::Calibrate(args) => calibrate::run(args, &global),
        Command::Stragglers(args) => stragglers::run(args, &global),
        Command::Judge(args) => judge::run(args, &global),
        Command::KernelLog(args) => kernel_log::run(args, &global),
        Command::Init => init::run(&global),
        Command::Doctor => doctor::run(&global),
        Command::Machines(args) => machines::run(args, &global),
        Command::Config(command) => configuration::run(command, &global),
        Command::Import(command) => import::run(command, &global),
        Command::Status(args) => status::run(&args.here, &global),
        Command::Restore(args) => restore::run(args, &global),
    };
    exit_with(outcome, global.format)
}

fn exit_with(outcome: Result<Verdict>, format: Format) -> ExitCode {
    match outcome {
        Ok(verdict) => verdict.exit_code().into(),
        Err(error) => give_up(format, "cannot-run", &format!("{error:#}")),
    }
}

/// What the man pages and shell completions are generated from.
pub fn command() -> clap::Command {
    <Cli as clap::CommandFactory>::command()
}

/// clap's own code for bad usage is 2, which here would mean that the node is at fault.
pub(crate) fn exit_for(usage: &clap::Error) -> ExitCode {
    _ = usage.print();
    let verdict = if usage.use_stderr() {
        Verdict::Error
    } else {
        Verdict::Pass
    };
    verdict.exit_code().into()
}

fn json_was_asked_for() -> bool {
    let args = Vec::from_iter(std::env::args_os().map(|arg| arg.to_ascii_lowercase()));
    args.iter().any(|arg| arg == "--format=json")
        || args.windows(2).any(|pair| pair == ["--format", "json"])
}

fn give_up(format: Format, code: &str, message: &str) -> ExitCode {
    let finding = Finding::new("gpuwarden", Verdict::Error, code, message);
    eprintln!("gpuwarden: {}", finding.message);
    if format == Format::Json {
        let mut report = Report::new(format);
        _ = report.add(finding).and_then(|()| report.finish());
    }
    Verdict::Error.exit_code().into()
}
