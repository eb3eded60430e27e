//! The `[status]` section.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::units::Span;
use crate::values::deadline;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct StatusSettings {
    pub field: NodeField,
    /// How often a node publishes a summary that has not changed.
    #[serde(deserialize_with = "deadline")]
    pub interval: Span,
}

impl Default for StatusSettings {
    fn default() -> Self {
        StatusSettings {
            field: NodeField::Extra,
            interval: Span::secs(12 * 3600),
        }
    }
}

/// The field of its node in Slurm in which a node publishes its summary.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum NodeField {
    #[default]
    #[serde(alias = "Extra")]
    Extra,
    #[serde(alias = "Comment")]
    Comment,
    #[serde(alias = "None")]
    None,
}

impl fmt::Display for NodeField {
    /// As scontrol spells it.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            NodeField::Extra => "Extra",
            NodeField::Comment => "Comment",
            NodeField::None => "none",
        })
    }
}
