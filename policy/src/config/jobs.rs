//! The `[jobs]` and `[preflight]` sections.

use serde::{Deserialize, Serialize};

use super::Settings;
use crate::units::Span;
use crate::values::deadline;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct JobSettings {
    /// See [`Settings::checks_at_jobs`].
    check: Option<bool>,
    /// See [`Settings::tells_jobs`].
    tell: Option<bool>,
    /// Requeue a batch job that failed after a hardware fault hit it.
    pub requeue_failed: bool,
    /// Neither that nor a pre-flight requeues a job that has been restarted this often.
    pub max_requeues: u32,
}

impl Default for JobSettings {
    fn default() -> Self {
        JobSettings {
            check: None,
            tell: None,
            requeue_failed: false,
            max_requeues: 3,
        }
    }
}

impl Settings {
    /// Whether the prolog and the epilog check the node for faults.
    pub fn checks_at_jobs(&self) -> bool {
        self.jobs.check.unwrap_or(!self.drain.dry_run)
    }

    /// Whether a job that a fault hits is told, in its output and in Slurm.
    pub fn tells_jobs(&self) -> bool {
        self.jobs.tell.unwrap_or(!self.drain.dry_run)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct PreflightSettings {
    /// When false, gpuwarden treats `preflight` as an ordinary Slurm feature.
    pub enabled: bool,
    /// A node's own bandwidth result is reused while it is younger than this.
    pub max_age: Span,
    /// How long the nodes wait for each other before the first test.
    #[serde(deserialize_with = "deadline")]
    pub wait: Span,
    /// How long one test may take before it counts as hung.
    #[serde(deserialize_with = "deadline")]
    pub test_timeout: Span,
    /// How long the whole pre-flight may take.
    #[serde(deserialize_with = "deadline")]
    pub timeout: Span,
    /// Refuse a job whose nodes have not passed, where it would otherwise start with a warning.
    pub must_pass: bool,
}

impl Default for PreflightSettings {
    fn default() -> Self {
        PreflightSettings {
            enabled: true,
            max_age: Span::secs(3600),
            wait: Span::secs(120),
            test_timeout: Span::secs(60),
            timeout: Span::secs(300),
            must_pass: false,
        }
    }
}
