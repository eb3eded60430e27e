//! What the checks that load the GPUs have in common.

pub mod built_in;
pub mod idle;
pub mod last_result;

use std::path::Path;

use anyhow::Result;
use gpuwarden_bench::nccl_tests::Run;
use gpuwarden_host::{log, store};
use gpuwarden_policy::finding::{Check, Finding, Verdict};
use gpuwarden_policy::paths::HISTORY_DIR;
use gpuwarden_policy::units::Span;
pub use idle::IdleNode;

pub const FABRIC_STARTING: &str = "the NVLink fabric is still coming up";

/// How an active check was started. Every mode but `HealthCheck` is a manual run, which may test a
/// node that is out of service, or not in Slurm at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    HealthCheck,
    Apply,
    Look,
    /// A run with `--config`, whose result is not stored.
    TryConfig,
}

/// A measurement, or the finding that says why none was made.
pub type Attempt<T> = Result<T, Box<Finding>>;

pub type Measurement = (Finding, Vec<Run>);

/// One measurement on an idle node. The flag is true when it repeats a measurement that failed.
pub type Measure<'a> = Box<dyn Fn(&IdleNode, bool) -> Attempt<Measurement> + 'a>;

pub trait ActiveCheck {
    fn check(&self) -> Check;
    /// The name that sets this instance apart from others of the same check, such as a command's name.
    fn subject(&self) -> Option<String> {
        None
    }
    /// See [`Finding::source`].
    fn source(&self) -> String {
        let subject = self.subject().map(|subject| format!(":{subject}"));
        self.check().name().to_owned() + &subject.unwrap_or_default()
    }
    /// The settings that a result depends on. It expires as soon as they change.
    fn settings(&self) -> serde_json::Value;
    /// State outside the config, such as the fabric manager's start. A result expires when it changes.
    fn circumstances(&self) -> Option<String> {
        None
    }
    /// How long a good result stays valid, and how long a bad one does.
    fn lifetimes(&self) -> (Span, Span);
    /// Whether it must skip while MIG is on.
    fn needs_whole_gpus(&self) -> bool {
        false
    }
    /// Whether this node has anything for the check to measure. It must read only local files.
    fn applies(&self) -> Result<bool>;
    /// Does the work that needs no idle node, and returns the measurement to run. An `error`
    /// finding from here is stored like a result, so the check is tried again when that expires.
    fn prepare(&self) -> Attempt<Measure<'_>>;
}

pub fn cannot_tell(check: Check, code: &str, error: &anyhow::Error) -> Box<Finding> {
    let finding = Finding::new(check.name(), Verdict::Error, code, format!("{error:#}"));
    Finding {
        stops_jobs: error.is::<Stuck>(),
        ..finding
    }
    .into()
}

/// The error of a benchmark that hung so badly that it could not say where.
#[derive(Debug)]
pub struct Stuck(pub String);

impl std::fmt::Display for Stuck {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Stuck {}

pub fn no_gpu(check: Check) -> Box<Finding> {
    Finding::new(
        check.name(),
        Verdict::Skip,
        "no-gpu",
        "the node has no NVIDIA GPU",
    )
    .into()
}

/// Saves the output of a check's last run, and returns the file's path.
pub fn keep_log(check: Check, text: &str) -> Option<String> {
    let path = Path::new(HISTORY_DIR).join(format!("{}.log", check.name()));
    let saved = store::replace(&path, text.as_bytes()).inspect_err(|error| log::warning(error));
    saved.ok().map(|()| path.display().to_string())
}
