//! The config's `[gpu]` section. docs/gpu-check.md gives the source of each default.

use std::fmt;
use std::num::NonZeroU64;

use gpuwarden_policy::config::Section;
use gpuwarden_policy::units::Span;
use gpuwarden_policy::values::short_deadline;
use serde::{Deserialize, Serialize};

/// The number of retired pages at which DCGM's health watch fails a GPU.
pub(super) const MOST_RETIRED_PAGES: u64 = 63;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(deserialize_with = "short_deadline")]
    pub timeout: Span,
    #[serde(skip_serializing)]
    pub driver: Option<DriverRule>,
    /// How many links each GPU must have up.
    pub nvlinks: Option<usize>,
    /// How many lanes each GPU's PCIe link must have. It overrides the profile.
    #[serde(deserialize_with = "gpuwarden_policy::pcie::lanes")]
    pub pcie_width: Option<u32>,
    /// The power limit that the site has chosen.
    pub power_limit_watts: Option<u32>,
    pub ignore: Vec<SetupCode>,
    /// How long the links and the fabric may take to come up after a load of the driver.
    pub settle: Span,
    /// How long a slowdown must last to count.
    pub slowdown: Span,
    pub retired_pages: NonZeroU64,
    pub ecc_corrected_per_hour: NonZeroU64,
    pub pcie_replays_per_hour: NonZeroU64,
    pub nvlink_retries_per_hour: NonZeroU64,
    pub nvlink_crc_errors_per_hour: NonZeroU64,
}

impl Default for Settings {
    fn default() -> Self {
        let limit = |count| NonZeroU64::new(count).expect("the defaults are above zero");
        Settings {
            timeout: Span::secs(20),
            driver: None,
            nvlinks: None,
            pcie_width: None,
            power_limit_watts: None,
            ignore: Vec::new(),
            settle: Span::secs(600),
            slowdown: Span::secs(600),
            retired_pages: limit(MOST_RETIRED_PAGES),
            ecc_corrected_per_hour: limit(1000),
            pcie_replays_per_hour: limit(31 * 60),
            nvlink_retries_per_hour: limit(60),
            nvlink_crc_errors_per_hour: limit(100 * 3600),
        }
    }
}

impl Settings {
    /// Whether links and fabric that began to come up at `started` may still be doing so.
    pub fn is_settling(&self, started: u64, now: u64) -> bool {
        now < started.saturating_add(self.settle.0.as_secs())
    }
}

/// The code of a warning about a setting that a site may have chosen.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum SetupCode {
    EccOff,
    PowerLimit,
    Acs,
    Iommu,
    PeerMemory,
    FabricManagerVersion,
    FabricClique,
    Imex,
}

impl SetupCode {
    pub fn name(self) -> String {
        let name = serde_json::json!(self);
        name.as_str().unwrap_or_default().to_owned()
    }
}

/// "580.95.05", "580" for all of that branch, or ">=570.86".
#[derive(Clone, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "String")]
pub struct DriverRule {
    written: String,
    numbers: Vec<u32>,
    is_minimum: bool,
}

fn numbers(version: &str) -> Option<Vec<u32>> {
    version.trim().split('.').map(|n| n.parse().ok()).collect()
}

impl TryFrom<String> for DriverRule {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        let minimum = written.trim().strip_prefix(">=");
        let version = minimum.unwrap_or(written.trim().trim_end_matches(".*"));
        let numbers = numbers(version).ok_or_else(|| {
            format!(
                "{written:?} is not a driver version, like \"580.95.05\", \"580\" or \">=570.86\""
            )
        })?;
        Ok(DriverRule {
            is_minimum: minimum.is_some(),
            numbers,
            written,
        })
    }
}

impl DriverRule {
    /// `None` for a version that is not made of numbers.
    pub fn accepts(&self, version: &str) -> Option<bool> {
        let found = numbers(version)?;
        Some(found.starts_with(&self.numbers) || self.is_minimum && found > self.numbers)
    }
}

impl fmt::Display for DriverRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.written.trim().fmt(f)
    }
}

impl Section for Settings {
    const KEY: &str = "gpu";
}
