//! A profile's limits for each of its GPUs.

use serde::{Deserialize, Serialize};

use crate::units::{Rate, Span};

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub min_memory: Option<Rate>,
    pub min_host_copy: Option<Rate>,
    /// The longest that a step of the built-in training check may take.
    pub max_step_time: Option<Span>,
}
