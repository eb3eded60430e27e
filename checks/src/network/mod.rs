//! The network check: which ports a node must have, and how each is doing.

mod adapters;
mod bond;
mod efa;
mod expected;
mod gid;
mod port;
pub mod probe;
mod sysfs;

use std::collections::{BTreeMap, BTreeSet};

pub use adapters::{Context, judge_all};
pub use bond::{Bond, Member};
pub use efa::Efa;
pub use expected::{Expected, ExpectedPorts};
pub use gid::{Gid, Gids};
use gpuwarden_policy::config::Section;
use gpuwarden_policy::finding::{Check, Finding, Verdict};
use gpuwarden_policy::pcie::Widths;
use gpuwarden_policy::units::Span;
use gpuwarden_policy::values::short_deadline;
pub use port::{Port, Reading, judge};
use serde::{Deserialize, Serialize};

use crate::counters::Counters;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "short_deadline")]
    pub timeout: Span,
    /// A port with more link flaps fails. Reseating a cable or restarting a switch causes one or two.
    pub max_flaps_per_hour: u64,
    /// A port with more errors gets a warning.
    pub max_errors_per_hour: u64,
    /// The index of the GID that jobs use on RoCE ports. It overrides `NCCL_IB_GID_INDEX`.
    pub gid_index: Option<u32>,
    /// How many lanes each data adapter's PCIe link must have. It overrides the profile.
    #[serde(deserialize_with = "gpuwarden_policy::pcie::lanes")]
    pub pcie_width: Option<u32>,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            timeout: Span::secs(10),
            max_flaps_per_hour: 2,
            max_errors_per_hour: 120,
            gid_index: None,
            pcie_width: None,
        }
    }
}

/// What one run of the check leaves for the next, within one boot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    counters: Counters,
    /// The ports that have been up, each with its highest rate in Gb/s.
    best: BTreeMap<String, f64>,
    /// The ports that have had the right GID.
    right_gids: BTreeSet<String>,
    /// The members of each bond that have been up.
    bond_members: BTreeMap<String, BTreeSet<String>>,
    /// When each EFA adapter's count of keep-alive events was last seen to change.
    efa_heard: BTreeMap<String, u64>,
    /// The links' widths in this run, for the node's inventory.
    #[serde(skip)]
    pub pcie_widths: Widths,
}

impl Memory {
    pub fn restart_counts(&mut self) {
        self.counters.restart_counts();
    }
}

pub fn finding(verdict: Verdict, code: &str, message: impl AsRef<str>) -> Finding {
    Finding::new(Check::Network.name(), verdict, code, message)
}

impl Section for Settings {
    const KEY: &str = "network";
}
