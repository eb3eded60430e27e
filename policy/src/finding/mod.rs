//! Findings: the results of checks, and the only input of the drain policy and the reports.

mod advice;
mod check;

use std::collections::BTreeMap;
use std::fmt;

pub use advice::{Advice, Cause, Remedy};
pub use check::Check;
use serde::{Deserialize, Serialize};

use crate::text::one_line;

/// Ordered by precedence: the verdict of several findings is their maximum.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Verdict {
    /// Does not apply, or the node is busy.
    Skip,
    /// Measured and good.
    Pass,
    /// Worth a look.
    Warn,
    /// Could not tell. Never drains.
    Error,
    /// The node is at fault.
    Fail,
}

impl Verdict {
    pub fn of(findings: &[Finding]) -> Verdict {
        let verdicts = findings.iter().map(|finding| finding.verdict);
        verdicts.max().unwrap_or(Verdict::Skip)
    }

    /// The exit code, by the convention of Nagios plugins.
    pub fn exit_code(self) -> u8 {
        match self {
            Verdict::Pass | Verdict::Skip => 0,
            Verdict::Warn => 1,
            Verdict::Fail => 2,
            Verdict::Error => 3,
        }
    }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Verdict::Skip => "skip",
            Verdict::Pass => "pass",
            Verdict::Warn => "warn",
            Verdict::Error => "error",
            Verdict::Fail => "fail",
        })
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Finding {
    pub check: String,
    /// A stable name for scripts, such as `below-limit`.
    pub code: String,
    pub node: Option<String>,
    /// What was examined, such as a collective.
    pub subject: String,
    pub verdict: Verdict,
    pub message: String,
    pub advice: String,
    #[serde(default)]
    pub cause: Cause,
    #[serde(default)]
    pub remedy: Remedy,
    /// The UUID of the GPU that it is about.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub gpu: Option<String>,
    /// The check could not run, and what stopped it would stop a job too.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub stops_jobs: bool,
    /// A fault that neither noise nor a config can cause. It needs no second measurement and
    /// is exempt from the drain budget.
    #[serde(default)]
    pub hard: bool,
    /// A one-off event that cannot be measured again, so it needs no confirmation. The fault stays
    /// open until its remedy has been applied.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub event: bool,
    /// The log that the finding came from.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub file: Option<String>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub measured: Option<Measured>,
    /// The libraries' versions and NCCL's settings in a benchmark.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub conditions: BTreeMap<String, String>,
}

/// The figures behind a finding on speed, in GB/s.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Measured {
    pub size_bytes: u64,
    pub busbw: f64,
    pub fail_below: Option<f64>,
    pub warn_below: Option<f64>,
}

/// The code of an active check that skipped because a GPU is divided by MIG.
pub const MIG: &str = "mig";

const LONGEST_TEXT: usize = 600;

impl Finding {
    pub fn new(check: &str, verdict: Verdict, code: &str, message: impl AsRef<str>) -> Finding {
        Finding {
            check: check.to_owned(),
            code: code.to_owned(),
            node: None,
            subject: String::new(),
            verdict,
            message: one_line(message.as_ref(), LONGEST_TEXT),
            advice: String::new(),
            cause: Cause::Unknown,
            remedy: Remedy::None,
            gpu: None,
            stops_jobs: false,
            hard: false,
            event: false,
            file: None,
            measured: None,
            conditions: BTreeMap::new(),
        }
    }

    pub fn advise(mut self, advice: impl AsRef<str>) -> Finding {
        self.advice = one_line(advice.as_ref(), LONGEST_TEXT);
        self
    }

    /// Sets the advice, together with the cause and the remedy.
    pub fn diagnose<'a>(mut self, advice: impl Into<Advice<'a>>) -> Finding {
        let advice = advice.into();
        (self.cause, self.remedy) = (advice.cause, advice.remedy);
        self.advise(advice.text)
    }

    pub fn diagnosis(&self) -> Advice<'_> {
        Advice::new(self.cause, self.remedy, &self.advice)
    }

    pub fn stops_jobs(mut self) -> Finding {
        self.stops_jobs = true;
        self
    }

    pub fn about(mut self, subject: impl AsRef<str>) -> Finding {
        self.subject = one_line(subject.as_ref(), LONGEST_TEXT);
        self
    }

    /// Records the library versions and NCCL's variables. Other variables may hold a secret, and
    /// are left out.
    pub fn under(
        mut self,
        versions: &BTreeMap<String, String>,
        env: &BTreeMap<String, String>,
    ) -> Finding {
        let matters = |name: &str| name.starts_with("NCCL_") && !name.starts_with("NCCL_DEBUG");
        let kept = versions
            .iter()
            .chain(env.iter().filter(|(name, _)| matters(name)));
        let kept = kept.map(|(name, value)| (name.clone(), value.clone()));
        self.conditions.extend(kept);
        self
    }

    pub fn event(mut self) -> Finding {
        self.event = true;
        self
    }

    pub fn hard(mut self) -> Finding {
        self.hard = true;
        self
    }

    /// The name under which results are tracked: the check, or `command:NAME` for a site's command.
    pub fn source(&self) -> String {
        match self.check == Check::Command.name() && !self.subject.is_empty() {
            true => format!("{}:{}", self.check, self.subject),
            false => self.check.clone(),
        }
    }

    /// Whether both have the same check, code and subject. Their messages and figures may differ.
    pub fn is_same_fault(&self, other: &Finding) -> bool {
        (&self.check, &self.code, &self.subject) == (&other.check, &other.code, &other.subject)
    }

    /// The check skipped because this node has nothing for it to measure.
    pub fn does_not_apply(&self) -> bool {
        ["no-gpu", "one-rank", MIG, "no-networks"].contains(&&*self.code)
    }

    /// Any user can fill a disk or the memory, raise the load, or leave a process of any name behind.
    pub fn may_be_a_users_doing(&self) -> bool {
        [
            "low-space",
            "low-inodes",
            "low-free-memory",
            "high-load",
            "leftover-process",
            "forbidden-process",
            "stray-process",
            "process-outside-job",
        ]
        .contains(&&*self.code)
    }

    /// Whether the check measured anything. A benchmark that skips for lack of a limit counts,
    /// because it still ran and checked its data.
    pub fn has_measured(&self) -> bool {
        !matches!(self.verdict, Verdict::Skip | Verdict::Error)
            || (self.verdict == Verdict::Skip && self.code == "no-limit")
    }

    /// Whether the check measured something, or found that it does not apply to this node.
    pub fn is_result(&self) -> bool {
        self.has_measured() || (self.verdict == Verdict::Skip && self.does_not_apply())
    }

    /// The subject and the message as one sentence.
    pub fn fact(&self) -> String {
        format!("{} {}", self.subject, self.message)
            .trim()
            .to_owned()
    }
}
