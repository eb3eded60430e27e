//! How the prolog and the epilog find out that a job needs more than they do themselves, and hand
//! that work to the `gpuwarden` command. They stay small, since they run for every job.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use gpuwarden_policy::config::{Settings, Source};
use gpuwarden_policy::finding::Check;
use gpuwarden_policy::job::Job;
use gpuwarden_policy::paths::{ALL_CLEAR, COMMAND};
use gpuwarden_policy::units::Span;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::command::Process;
use crate::{child, kmsg, node};

pub const AT_START: &str = "job-start";
pub const AT_END: &str = "job-end";
pub const PREFLIGHT: &str = "preflight";

/// How long the check at a job's start or end may take. It is rarely more than a second.
pub const CHECK_TIMEOUT: Span = Span::secs(90);

/// What becomes of a job that is about to start.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Start {
    /// With lines for its output.
    Run(Vec<String>),
    /// It has been requeued or cancelled, or another node is refusing it.
    Gone,
    /// With the reason.
    Refuse(String),
}

impl Start {
    /// If the job runs, these lines come before its others.
    pub fn after(self, lines: impl FnOnce() -> Vec<String>) -> Start {
        match self {
            Start::Run(own) => Start::Run([lines(), own].concat()),
            kept_off => kept_off,
        }
    }
}

/// The settings, unless the config is sure to leave the check at a job's start and end off, or is
/// broken, which the health check reports. The files' owner is not checked, since whatever acts on
/// them loads them again.
pub fn settings(sources: &[Source]) -> Option<Settings> {
    sources
        .iter()
        .any(Source::may_check_at_jobs)
        .then_some(())?;
    Settings::resolve_quickly(sources, &node::name()).ok()
}

/// True if the node has no open fault, and its kernel log nothing new that could be one.
pub fn is_all_clear(settings: &Settings, job: &Job, moment: &str) -> bool {
    let reads_log = (settings.checks.as_ref()).is_none_or(|it| it.contains(&Check::KernelLog));
    // A log that cannot be read is for the health check to report.
    let has_news = || kmsg::has_news(&format!("job {} {moment}", job.run.id)).unwrap_or(false);
    Path::new(ALL_CLEAR).exists() && !(reads_log && has_news())
}

/// The `gpuwarden` command, beside this program.
pub fn program() -> Result<PathBuf> {
    Ok(std::env::current_exe()?.with_file_name(COMMAND))
}

/// Runs one of the services above for the job of this hook, and returns its answer.
pub fn ask<T: DeserializeOwned>(service: &str, args: &[&str], timeout: Span) -> Result<T> {
    let mut command = Command::new(program()?);
    command.args([child::FLAG, service]).args(args);
    command.env_clear().current_dir("/").stdin(Stdio::null());
    // slurmd sets these itself. The job's owner controls only variables that begin with SPANK_.
    let is_slurms = |name: &std::ffi::OsStr| name.as_encoded_bytes().starts_with(b"SLURM");
    command.envs(std::env::vars_os().filter(|(name, _)| is_slurms(name)));
    let output = Process::start(command)?.finish(timeout, || false)?;
    let answer = child::parse_results(&output.stdout).last();
    answer.with_context(|| format!("{COMMAND} {}", output.complaint()))
}
