//! The command line of `gpuwarden bench`, laid over a preset.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use clap::{Arg, ArgAction, ArgMatches, Command};
use gpuwarden_bench::workload::matrix::Test;
use gpuwarden_bench::workload::{Engine, FLAGS, Preset, Settings};
use gpuwarden_policy::units::Span;
use gpuwarden_policy::values::Argv;

use crate::cli::judge::assignment;

#[derive(clap::Args)]
pub struct Args {
    /// Collectives such as all_reduce or all_gather_perf_mpi, `gpus` or `training` [default: the
    /// collective of the machine's limit]
    #[arg(value_name = "TEST", value_delimiter = ',')]
    tests: Vec<Test>,
    /// Start from [bench.presets.NAME] in the config
    #[arg(long, value_name = "NAME")]
    preset: Option<String>,
    /// built-in or nccl-tests [default: built-in]
    #[arg(long)]
    engine: Option<Engine>,
    /// Set a variable; give the same one again to compare its values
    #[arg(long, value_name = "NAME=VALUE", value_parser = assignment)]
    env: Vec<(String, String)>,
    /// The profile whose limits and environment apply [default: this node's]
    #[arg(long, value_name = "NAME")]
    pub machine: Option<String>,
    /// Go through the NICs instead of NVLink, and confirm that NCCL did
    #[arg(long)]
    pub loopback: bool,
    /// Use these GPUs; one that is named twice gets two ranks
    #[arg(long, value_name = "N,N", value_delimiter = ',', conflicts_with_all = ["ngpus", "nthreads"])]
    pub devices: Vec<u32>,
    /// Look here first for libcuda, libnccl and libcublas (repeatable)
    #[arg(long, value_name = "DIR")]
    pub library_dir: Vec<PathBuf>,
    /// The deadline of each phase, or of a whole run of nccl-tests [default: bandwidth.timeout]
    #[arg(long, short = 'T', value_name = "TIME", value_parser = seconds_or_span)]
    pub timeout: Option<Span>,
    /// Refuse lists that make more runs than this
    #[arg(long, value_name = "N", default_value_t = 256)]
    pub max_runs: usize,
    /// Only list the runs
    #[arg(long)]
    pub plan: bool,
    /// nccl-tests' build folder; implies that engine
    #[arg(long, value_name = "DIR")]
    pub nccl_tests_dir: Option<PathBuf>,
    /// What starts nccl-tests, such as "srun -N2 --ntasks-per-node=8 --mpi=pmix"; implies that engine
    #[arg(long, value_name = "COMMAND")]
    launcher: Option<String>,
    /// More arguments for nccl-tests
    #[arg(last = true, value_name = "ARG")]
    more: Vec<String>,
    #[command(flatten)]
    flags: FlagLists,
}

/// Accepts a bare number as seconds, as nccl-tests' -T does, or a time with a unit.
fn seconds_or_span(text: &str) -> Result<Span> {
    let span = text
        .parse::<u32>()
        .map(|seconds| Span::secs(seconds.into()))
        .or_else(|_| text.parse())?;
    Some(span)
        .filter(|span| *span >= Span::secs(1))
        .context("a timeout must be at least 1s")
}

struct FlagLists(BTreeMap<char, Vec<String>>);

impl clap::Args for FlagLists {
    fn augment_args(command: Command) -> Command {
        command.args(FLAGS.iter().map(|flag| {
            let arg = Arg::new(flag.long)
                .short(flag.short)
                .long(flag.long)
                .help(flag.help);
            arg.value_name("LIST")
                .value_delimiter(',')
                .action(ArgAction::Append)
                .allow_negative_numbers(true)
                .help_heading("nccl-tests' flags; a list such as 1,2 runs each")
        }))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for FlagLists {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = FLAGS
            .iter()
            .filter_map(|flag| Some((flag.short, matches.get_many(flag.long)?.cloned().collect())));
        Ok(FlagLists(given.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}

impl Args {
    /// The preset with the command line laid over it. The result always has an engine, and has a
    /// launcher only if that is nccl-tests.
    pub fn over(&self, settings: &Settings) -> Result<Preset> {
        let named = self.preset.as_ref().map(|name| {
            settings.presets.get(name).cloned().with_context(|| {
                let names = Vec::from_iter(settings.presets.keys().cloned());
                let hint = match names.is_empty() {
                    true => "add it, or make one with `gpuwarden import cloudai`".to_owned(),
                    false => format!("it has {}", names.join(", ")),
                };
                format!("the config has no [bench.presets.{name}]; {hint}")
            })
        });
        let mut preset = named.transpose()?.unwrap_or_default();
        if !self.tests.is_empty() {
            preset.tests = self.tests.clone();
        }
        preset.flags.extend(self.flags.0.clone());
        preset
            .env
            .retain(|name, _| self.env.iter().all(|(own, _)| own != name));
        for (name, value) in &self.env {
            preset
                .env
                .entry(name.clone())
                .or_default()
                .push(value.clone());
        }
        preset.args.extend(self.more.clone());
        if let Some(line) = &self.launcher {
            let words = shlex::split(line).context("--launcher has a quote that is not closed")?;
            preset.launcher =
                Some(Argv::try_from(words).map_err(|error| anyhow!("--launcher: {error}"))?);
        }
        let is_implied =
            preset.launcher.is_some() || self.nccl_tests_dir.is_some() || !preset.args.is_empty();
        let implied = if is_implied {
            Engine::NcclTests
        } else {
            Engine::BuiltIn
        };
        let engine = *preset
            .engine
            .insert(self.engine.or(preset.engine).unwrap_or(implied));
        let has_own =
            self.launcher.is_some() || self.nccl_tests_dir.is_some() || !self.more.is_empty();
        anyhow::ensure!(
            engine == Engine::NcclTests || !has_own,
            "--launcher, --nccl-tests-dir and arguments after -- are for nccl-tests; for the built-in engine, run `srun gpuwarden bench`"
        );
        preset.launcher = preset
            .launcher
            .or(settings.launcher.clone())
            .filter(|_| engine == Engine::NcclTests);
        Ok(preset)
    }
}
