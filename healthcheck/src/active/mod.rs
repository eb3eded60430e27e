//! The checks that load the GPUs: when each runs, what it remembers, and what follows from a result.

mod bandwidth;
mod command;
mod idle;
mod training;

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpuwarden_host::{inventory, log, node, store};
use gpuwarden_policy::bandwidth::{MIG, Next, Plan, Record};
use gpuwarden_policy::config::{Check, Config};
use gpuwarden_policy::drain::Decision;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::machine::Hardware;
use gpuwarden_policy::nccl::{NodeFault, Run};
use gpuwarden_policy::paths::HISTORY_DIR;
use gpuwarden_policy::units::Span;
use xxhash_rust::xxh3::xxh3_128;

use bandwidth::BandwidthCheck;
pub use idle::IdleNode;
use training::TrainingCheck;

use crate::patrol::{Patrol, report};
use crate::probe::gpu;
use crate::state;

pub const FABRIC_STARTING: &str = "the NVLink fabric is still coming up";

/// By hand, an administrator may test a node that is out of service, or not in Slurm at all.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Occasion {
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
    /// What a result depends on. It expires as soon as any of that changes.
    fn basis(&self) -> serde_json::Value;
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
    Finding::new(check.name(), Verdict::Error, code, format!("{error:#}")).into()
}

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
    patrol: &'a Patrol<'a>,
    check: Box<dyn ActiveCheck + 'a>,
    basis: serde_json::Value,
}

/// Those that the config asks for.
pub fn all<'a>(patrol: &'a Patrol<'a>) -> Vec<Scheduled<'a>> {
    let (config, node): (&Config, &str) = (patrol.config, &patrol.slurm.node);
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
    let schedule = |check: Box<dyn ActiveCheck + 'a>| Scheduled {
        patrol,
        // The record is for anybody to read, and the settings may hold a secret.
        basis: xxh3_128(check.basis().to_string().as_bytes())
            .to_string()
            .into(),
        check,
    };
    checks.into_iter().map(schedule).collect()
}

impl Scheduled<'_> {
    /// See [`gpuwarden_policy::health::source`].
    pub fn source(&self) -> String {
        let subject = self.check.subject().map(|subject| format!(":{subject}"));
        self.check.check().name().to_owned() + &subject.unwrap_or_default()
    }

    fn record_path(&self) -> PathBuf {
        Path::new(HISTORY_DIR).join(self.source().replace(':', "-") + ".json")
    }

    /// An unreadable record is as good as none: the node is measured again.
    fn record(&self) -> Option<Record> {
        let record = store::read(&self.record_path(), Record::FORMAT);
        record.inspect_err(|error| log::warning(error)).ok()?
    }

    fn is_current(&self, record: &Record) -> bool {
        let (validity, retry) = self.check.lifetimes();
        let policy = &self.patrol.config.settings.drain;
        // A drained node would otherwise need days for its passes.
        let is_awaited =
            policy.auto_undrain && state::read().history.awaits(&self.source(), policy);
        let validity = if is_awaited {
            validity.min(retry)
        } else {
            validity
        };
        record.stands(validity, retry, &self.basis, node::now())
    }

    fn owes_drain(&self, record: &Record) -> bool {
        record.owes_within(self.check.lifetimes().0, &self.basis, node::now())
    }

    pub fn is_due(&self) -> Result<bool> {
        match self.record() {
            Some(record) if self.is_current(&record) && !self.owes_drain(&record) => Ok(false),
            _ => self.check.applies(),
        }
    }

    pub fn standing_result(&self) -> Option<Finding> {
        let record = self.record().filter(|record| self.is_current(record))?;
        Some(self.patrol.temper(record.finding))
    }

    /// When it is next due. `None` if it never is.
    pub fn expires_at(&self) -> Option<u64> {
        let (validity, retry) = self.check.lifetimes();
        match self.record().filter(|record| self.is_current(record)) {
            Some(record) => Some(record.measured_at + record.lifetime(validity, retry).0.as_secs()),
            None => self.check.applies().unwrap_or(true).then(node::now),
        }
    }

    pub fn do_what_is_due(&self) -> Verdict {
        let before = self.record();
        let mut verdict = Verdict::Skip;
        if !before
            .as_ref()
            .is_some_and(|record| self.is_current(record))
        {
            verdict = self.run(Occasion::HealthCheck).finding.verdict;
        }
        // Unless a new result has replaced it, a drain that was withheld is still owed.
        let still_owed =
            |record: &Record| self.owes_drain(record) && self.record().as_ref() == Some(record);
        if let Some(record) = before.filter(still_owed) {
            verdict = record.finding.verdict;
            self.act_on(record, false);
        }
        verdict
    }

    pub fn run(&self, occasion: Occasion) -> Checked {
        let (mut finding, runs, measured) = match self.measure(occasion) {
            Ok((finding, runs)) => (finding, runs, true),
            Err(finding) => (*finding, Vec::new(), false),
        };
        finding.node = Some(self.patrol.slurm.node.clone());
        finding.subject = self.check.subject().unwrap_or(finding.subject);
        let record = |next| Record {
            measured_at: node::now(),
            basis: self.basis.clone(),
            finding: finding.clone(),
            next,
        };
        let tempered = self.patrol.temper(finding.clone());
        report(&tempered);
        let mut decision = Decision::None;
        match occasion {
            Occasion::TryConfig => {}
            Occasion::HealthCheck | Occasion::Apply if measured => {
                decision = self.act_on(record(Next::Drain), true);
            }
            Occasion::Look if measured && finding.verdict > Verdict::Pass => {
                self.remember(&record(Next::Measurement));
            }
            Occasion::Look if !measured => {}
            _ => {
                measured.then(|| self.remember(&record(Next::Nothing)));
                self.patrol.note_active(&finding);
            }
        }
        Checked {
            finding: tempered,
            runs,
            decision,
        }
    }

    fn act_on(&self, mut record: Record, is_new: bool) -> Decision {
        let finding = &record.finding;
        let decision = match self.patrol.only_reports(finding) {
            true => self.patrol.rehearse(finding),
            false => self.patrol.act_on_active(finding, is_new),
        };
        record.next = Next::after(&decision);
        self.remember(&record);
        decision
    }

    /// A full disk must not keep a failing node in service.
    fn remember(&self, record: &Record) {
        if let Err(error) = store::write(&self.record_path(), Record::FORMAT, record) {
            log::error(error);
        }
    }

    fn measure(&self, occasion: Occasion) -> Attempt<Measurement> {
        let measure = match self.check.prepare() {
            Ok(measure) => measure,
            Err(finding) if finding.verdict == Verdict::Skip || finding.code == "no-driver" => {
                return Err(finding);
            }
            Err(finding) => return Ok((*finding, Vec::new())),
        };
        let (config, check) = (self.patrol.config, self.check.check());
        // That is a result, so that such a node is not looked at again with every run.
        if self.check.needs_whole_gpus()
            && !self.patrol.gpus_are_failing.get()
            && let Some(why) = gpu::mig(config)
        {
            return Ok((*idle::skip(check, MIG, &why), Vec::new()));
        }
        let node = IdleNode::claim(self.patrol, check, occasion)?;
        let lacks_fabric =
            |found: &Finding| NodeFault::of(found) == Some(NodeFault::FabricNotReady);
        let run = |confirming| match measure(&node, confirming)? {
            (found, _) if lacks_fabric(&found) && gpu::fabric::may_be_starting(config) => {
                Err(idle::skip(check, "starting", FABRIC_STARTING))
            }
            measurement => Ok(measurement),
        };
        let first = run(false)?;
        if !Plan::needs_confirming(&self.patrol.temper(first.0.clone())) {
            return Ok(first);
        }
        log::warning(format!(
            "{}: {}; measuring again",
            first.0.check,
            first.0.fact()
        ));
        // An administrator may be in the middle of restarting the fabric manager.
        if lacks_fabric(&first.0) && matches!(occasion, Occasion::HealthCheck | Occasion::Apply) {
            node.pause(config.settings.drain.confirm_after)?;
        }
        let (finding, runs) = run(true)?;
        Ok((finding, [first.1, runs].concat()))
    }
}
