//! What became of a drain or an undrain, as syslog and the JSON output tell it.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::text::one_line;

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "action", rename_all = "kebab-case")]
pub enum Decision {
    /// Nothing failed.
    #[default]
    None,
    Drain {
        reason: String,
        /// The most drains that we may own afterwards. `None` for a hard fault.
        budget: Option<usize>,
    },
    DryRun {
        reason: String,
    },
    AlreadyDrained {
        reason: String,
    },
    /// The node is in somebody else's hands. It is drained when they give it back.
    HandsOff {
        reason: String,
        because: String,
    },
    /// The next health check tries again.
    Withheld {
        reason: String,
        because: String,
    },
    /// The node is back in service after a drain for this reason.
    Undrain {
        reason: String,
    },
    /// The repair's next piece of work. Its outcome is the next input.
    Repair {
        work: Work,
    },
}

/// Work that takes too long to be done while the record is locked.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Work {
    /// Run the passive checks, and find out which steps are possible.
    Examine,
    Bundle {
        with_bug_report: bool,
    },
    /// Reset the GPUs with these UUIDs, or all if there is none.
    Reset {
        gpus: Vec<String>,
    },
    /// Give the notifier a moment, since the record may not outlast the reboot, then examine.
    PrepareReboot,
    Retest,
    PairTest,
}

impl fmt::Display for Decision {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let text = match self {
            Decision::None => "nothing to drain for".to_owned(),
            Decision::Drain { reason, .. } => format!("drained: {reason}"),
            Decision::DryRun { reason } => {
                format!("dry run (drain.dry_run), would drain: {reason}")
            }
            Decision::AlreadyDrained { reason } => format!("already drained: {reason}"),
            Decision::Undrain { reason } => format!("undrained; the reason was: {reason}"),
            Decision::Repair { work } => match work {
                Work::Examine => "looking at the node".to_owned(),
                Work::Bundle { .. } => "writing a bundle".to_owned(),
                Work::Reset { gpus } if gpus.is_empty() => "resetting every GPU".to_owned(),
                Work::Reset { gpus } => format!("resetting {}", gpus.join(", ")),
                Work::PrepareReboot => "asking Slurm for a reboot".to_owned(),
                Work::Retest => "retesting the node".to_owned(),
                Work::PairTest => "testing the node with a partner".to_owned(),
            },
            Decision::HandsOff { reason, because } => {
                format!("left alone because {because}; would drain: {reason}")
            }
            Decision::Withheld { reason, because } => {
                format!("drain withheld because {because}: {reason}")
            }
        };
        f.write_str(&one_line(&text, 800))
    }
}
