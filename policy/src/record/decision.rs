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
