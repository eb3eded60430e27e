//! Slurm's major releases.

use std::fmt;

/// Its year and month.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Release(pub u8, pub u8);

impl Release {
    /// From `22.05.8`, or a command's `slurm-wlm 22.05.8`.
    pub fn parse(version: &str) -> Option<Release> {
        let mut numbers = version.split_whitespace().last()?.split('.');
        let mut next = || numbers.next()?.parse().ok();
        Some(Release(next()?, next()?))
    }

    /// From a plugin's `plugin_version`.
    pub fn of_number(number: u32) -> Release {
        let [_, year, month, _] = number.to_be_bytes();
        Release(year, month)
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:02}", self.0, self.1)
    }
}
