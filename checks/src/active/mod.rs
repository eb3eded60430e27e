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

/// By hand, an administrator may test a node that is out of service, or not in Slurm at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    HealthCheck,
    Apply,
    Look,
    /// Its result is not stored.
    TryConfig,
}

/// A measurement, or the finding that says why none was made.
pub type Attempt<T> = Result<T, Box<Finding>>;

pub type Measurement = (Finding, Vec<Run>);

/// One measurement on an idle node. The flag says that it confirms a failure.
pub type Measure<'a> = Box<dyn Fn(&IdleNode, bool) -> Attempt<Measurement> + 'a>;

pub trait ActiveCheck {
    fn check(&self) -> Check;
    /// What tells it from others of the same check.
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
    /// Anything else whose change ends a result.
    fn circumstances(&self) -> Option<String> {
        None
    }
    /// How long a good result stands, and a bad one.
    fn lifetimes(&self) -> (Span, Span);
    /// Whether it must skip while MIG is on.
    fn needs_whole_gpus(&self) -> bool {
        false
    }
    /// Answers from local files alone.
    fn applies(&self) -> Result<bool>;
    /// Whatever can be found out before the node is claimed. An `error` here is remembered like a
    /// measurement, to be tried again when that expires.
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

/// Keeps the output of a check's last run, and says where.
pub fn keep_log(check: Check, text: &str) -> Option<String> {
    let path = Path::new(HISTORY_DIR).join(format!("{}.log", check.name()));
    let saved = store::replace(&path, text.as_bytes()).inspect_err(|error| log::warning(error));
    saved.ok().map(|()| path.display().to_string())
}
