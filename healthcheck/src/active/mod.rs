//! The checks that load the GPUs: when each runs, what it remembers, and what follows from a result.

mod bandwidth;
mod command;
mod idle;
mod training;

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpuwarden_host::{inventory, log, node, record, store};
use gpuwarden_policy::bandwidth::{LastResult, Next, is_measured_again};
use gpuwarden_policy::config::{Check, Config};
use gpuwarden_policy::finding::{Finding, MIG, Verdict};
use gpuwarden_policy::machine::Hardware;
use gpuwarden_policy::nccl::{NodeFault, Run};
use gpuwarden_policy::paths::HISTORY_DIR;
use gpuwarden_policy::record::{Decision, Input, Record};
use gpuwarden_policy::units::Span;
use serde_json::json;
use xxhash_rust::xxh3::xxh3_128;

use bandwidth::BandwidthCheck;
pub use idle::IdleNode;
use training::TrainingCheck;

use crate::checker::{Checker, report};
use crate::probe::gpu;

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

/// `None` on a node with no GPU.
pub fn hardware(node: &str) -> Result<Option<Hardware>> {
    match node::gpu_count()? {
        0 => Ok(None),
        _ => inventory::remembered(node).map_or_else(node::hardware, |known| Ok(Some(known))),
    }
}

fn no_gpu(check: Check) -> Box<Finding> {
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

pub struct Checked {
    pub finding: Finding,
    pub runs: Vec<Run>,
    pub decision: Decision,
}

/// An active check on this node.
pub struct Scheduled<'a> {
    checker: &'a Checker<'a>,
    check: Box<dyn ActiveCheck + 'a>,
    /// A digest of its settings.
    settings: String,
    /// A digest of all that its result depends on.
    basis: serde_json::Value,
}

/// Those that the config asks for.
pub fn all<'a>(checker: &'a Checker<'a>) -> Vec<Scheduled<'a>> {
    let (config, node): (&Config, &str) = (checker.config, &checker.slurm.node);
    let mut checks: Vec<Box<dyn ActiveCheck>> = vec![
        Box::new(BandwidthCheck {
            config,
            node,
            check: Check::Bandwidth,
        }),
        Box::new(BandwidthCheck {
            config,
            node,
            check: Check::Loopback,
        }),
        Box::new(TrainingCheck::new(config, node)),
    ];
    checks.extend(command::all(config, node));
    checks.retain(|check| config.runs(check.check()));
    // The files are for anybody to read, and the settings may hold a secret.
    let digest = |value: serde_json::Value| xxh3_128(value.to_string().as_bytes()).to_string();
    let schedule = |check: Box<dyn ActiveCheck + 'a>| {
        // A new release of ours may be what no longer works.
        let settings = digest(json!([check.settings(), env!("CARGO_PKG_VERSION")]));
        // A reboot ends a result because it is how most repairs end.
        let basis = json!([
            settings,
            node::boot_id(),
            config.settings.drain.dry_run,
            check.circumstances()
        ]);
        Scheduled {
            checker,
            check,
            settings,
            basis: digest(basis).into(),
        }
    };
    checks.into_iter().map(schedule).collect()
}

impl Scheduled<'_> {
    /// See [`Finding::source`].
    pub fn source(&self) -> String {
        let subject = self.check.subject().map(|subject| format!(":{subject}"));
        self.check.check().name().to_owned() + &subject.unwrap_or_default()
    }

    fn path(&self) -> PathBuf {
        Path::new(HISTORY_DIR).join(self.source().replace(':', "-") + ".json")
    }

    /// `None` once it has expired. If the file cannot be read, the node is measured again.
    fn current_result(&self, record: &Record) -> Option<LastResult> {
        let last = store::read::<LastResult>(&self.path(), LastResult::FORMAT);
        let last = last.inspect_err(|error| log::warning(error)).ok()??;
        let (mut validity, retry) = self.check.lifetimes();
        // A drained node would otherwise need days for its passes.
        if record.awaits_passes(&self.source(), self.checker.settings()) {
            validity = validity.min(retry);
        }
        let stands = last.stands(validity, retry, &self.basis, node::now());
        (stands && !record.wants_measurement(&self.source())).then_some(last)
    }

    pub fn is_due(&self, record: &Record) -> Result<bool> {
        match self.current_result(record) {
            Some(_) => Ok(false),
            None => self.check.applies(),
        }
    }

    pub fn standing_result(&self, record: &Record) -> Option<Finding> {
        let last = self.current_result(record)?;
        Some(self.checker.classify(record, last.finding))
    }

    /// When it is next due. `None` if it never is.
    pub fn expires_at(&self, record: &Record) -> Option<u64> {
        let (validity, retry) = self.check.lifetimes();
        match self.current_result(record) {
            Some(last) => Some(last.measured_at + last.lifetime(validity, retry).0.as_secs()),
            None => self.check.applies().unwrap_or(true).then(node::now),
        }
    }

    pub fn do_what_is_due(&self) -> Verdict {
        match self.current_result(&record::read().record) {
            Some(_) => Verdict::Skip,
            None => self.run(Mode::HealthCheck).finding.verdict,
        }
    }

    /// The finding to store, and the same as the site's config and the snoozes class it.
    fn assess(&self, mut finding: Finding) -> (Finding, Finding) {
        let record = record::read().record;
        finding.node = Some(self.checker.slurm.node.clone());
        finding.subject = self.check.subject().unwrap_or(finding.subject);
        let finding = record.fail_if_it_worked_before(finding, &self.settings);
        (finding.clone(), self.checker.classify(&record, finding))
    }

    pub fn run(&self, mode: Mode) -> Checked {
        let (finding, runs, measured) = match self.measure(mode) {
            Ok((finding, runs)) => (finding, runs, true),
            Err(finding) => (
                Finding {
                    stops_jobs: false,
                    ..*finding
                },
                Vec::new(),
                false,
            ),
        };
        let (finding, classified) = self.assess(finding);
        report(&classified);
        // A failure that is found by hand, only to look, is for the health check to measure again.
        let is_only_a_hint = mode == Mode::Look && finding.verdict > Verdict::Pass;
        let mut decision = Decision::None;
        if mode != Mode::TryConfig && !is_only_a_hint && (measured || mode != Mode::Look) {
            let input = Input::Active {
                is_dry_run: is_only_reported(self.checker.config, &finding),
                finding: finding.clone(),
                settings: self.settings.clone(),
            };
            decision = self.checker.tell(input, measured && mode != Mode::Look);
        }
        if mode != Mode::TryConfig && measured {
            let next = if is_only_a_hint {
                Next::Measurement
            } else {
                Next::Nothing
            };
            let last = LastResult {
                measured_at: node::now(),
                basis: self.basis.clone(),
                finding,
                next,
            };
            store::update(&self.path(), LastResult::FORMAT, &last).unwrap_or_else(log::error);
        }
        Checked {
            finding: classified,
            runs,
            decision,
        }
    }

    fn measure(&self, mode: Mode) -> Attempt<Measurement> {
        let measure = match self.check.prepare() {
            Ok(measure) => measure,
            Err(finding) if finding.verdict == Verdict::Skip || finding.code == "no-driver" => {
                return Err(finding);
            }
            Err(finding) => return Ok((*finding, Vec::new())),
        };
        let (config, check) = (self.checker.config, self.check.check());
        // That is a result, so that such a node is not looked at again with every run.
        if self.check.needs_whole_gpus()
            && !self.checker.gpus_are_failing.get()
            && let Some(why) = gpu::mig(config)
        {
            return Ok((*idle::skip(check, MIG, &why), Vec::new()));
        }
        let node = IdleNode::claim(self.checker, check, mode)?;
        let lacks_fabric =
            |found: &Finding| NodeFault::of(found) == Some(NodeFault::FabricNotReady);
        let run = |confirming| match measure(&node, confirming)? {
            (found, _) if lacks_fabric(&found) && gpu::fabric::may_be_starting(config) => {
                Err(idle::skip(check, "starting", FABRIC_STARTING))
            }
            measurement => Ok(measurement),
        };
        let (mut failures, mut runs) = (Vec::new(), Vec::new());
        loop {
            let (finding, more) = run(!failures.is_empty())?;
            runs.extend(more);
            let classified = self.assess(finding.clone()).1;
            if !is_measured_again(&classified, &failures) {
                return Ok((finding, runs));
            }
            log::warning(format!(
                "{}: {}; measuring again",
                finding.check,
                finding.fact()
            ));
            // An administrator may be in the middle of restarting the fabric manager.
            if lacks_fabric(&finding) && matches!(mode, Mode::HealthCheck | Mode::Apply) {
                node.pause(config.settings.drain.confirm_after)?;
            }
            failures.push(classified);
        }
    }
}

/// The training check has a dry run of its own.
pub fn is_only_reported(config: &Config, finding: &Finding) -> bool {
    let training = config.settings.training.as_ref();
    finding.check == Check::Training.name() && training.is_some_and(|own| own.dry_run)
}
