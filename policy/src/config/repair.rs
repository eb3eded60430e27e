//! The `[repair]`, `[notify]` and `[bundle]` sections.

use std::fmt;
use std::num::NonZeroU32;
use std::path::Path;

use serde::{Deserialize, Serialize};

use super::drain::{Budget, DrainSettings};
use crate::paths::HISTORY_DIR;
use crate::units::{Size, Span};
use crate::values::{AbsolutePath, Argv, deadline};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct RepairSettings {
    /// The steps that may be taken. With none, there is no automatic repair.
    pub actions: Vec<RepairStep>,
    /// The most resets and reboots of one node within `window`, and within one drain.
    pub max_attempts: NonZeroU32,
    pub window: Span,
    /// The most nodes in repair at once.
    pub max_nodes: Budget,
    /// This many nodes drained for the same fault within an hour have a common cause.
    pub common_cause: Option<Budget>,
    /// Reset a GPU with a pending row remap or page retirement when its node is idle.
    pub reset_pending: bool,
    /// How long a repair may be held up, other than by a job, before a person is called.
    pub patience: Span,
    /// The deadline of a GPU reset.
    #[serde(deserialize_with = "deadline")]
    pub timeout: Span,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum RepairStep {
    Reset,
    Reboot,
}

impl fmt::Display for RepairStep {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            RepairStep::Reset => "reset",
            RepairStep::Reboot => "reboot",
        })
    }
}

impl Default for RepairSettings {
    fn default() -> Self {
        RepairSettings {
            actions: Vec::new(),
            max_attempts: const { NonZeroU32::new(3).unwrap() },
            window: Span::secs(7 * 24 * 3600),
            max_nodes: Budget::Percent(2.0),
            common_cause: None,
            reset_pending: false,
            patience: Span::secs(6 * 3600),
            timeout: Span::secs(300),
        }
    }
}

impl RepairSettings {
    pub fn is_on(&self, drain: &DrainSettings) -> bool {
        !self.actions.is_empty() && !drain.dry_run
    }

    pub fn allows(&self, step: RepairStep) -> bool {
        self.actions.contains(&step)
    }

    /// By default 1% of the cluster, but at least three nodes. One node alone is never many, and 0 means never.
    pub fn common_cause_from(&self, cluster_size: usize) -> usize {
        let usual = Budget::Percent(1.0).of(cluster_size).max(3);
        match self
            .common_cause
            .map_or(usual, |many| many.of(cluster_size))
        {
            0 => usize::MAX,
            many => many.max(2),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct NotifySettings {
    /// It gets one JSON event on standard input.
    pub run: Option<Argv>,
    #[serde(deserialize_with = "deadline")]
    pub timeout: Span,
}

impl Default for NotifySettings {
    fn default() -> Self {
        NotifySettings {
            run: None,
            timeout: Span::secs(30),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct BundleSettings {
    /// Where repairs leave their bundles.
    pub dir: AbsolutePath,
    /// The most space that this node's bundles may take there.
    pub max_size: Size,
    /// Whether to run nvidia-bug-report.sh.
    pub bug_report: bool,
    /// Its deadline.
    #[serde(deserialize_with = "deadline")]
    pub timeout: Span,
}

impl Default for BundleSettings {
    fn default() -> Self {
        BundleSettings {
            dir: AbsolutePath(Path::new(HISTORY_DIR).join("bundles")),
            max_size: Size(200 << 20),
            bug_report: true,
            timeout: Span::secs(300),
        }
    }
}
