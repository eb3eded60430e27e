//! Findings that an administrator has set aside for a time.

use serde::{Deserialize, Serialize};

use crate::config::Selector;
use crate::finding::{Finding, Verdict};
use crate::text::timestamp;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Snooze {
    pub what: Selector,
    pub until: u64,
    pub note: String,
}

impl Snooze {
    pub fn covers(&self, finding: &Finding, now: u64) -> bool {
        now < self.until && finding.verdict > Verdict::Pass && self.what.matches(finding)
    }

    /// The finding becomes a skip, and keeps its code.
    pub(super) fn silence(&self, mut finding: Finding) -> Finding {
        finding.message += &format!(" (snoozed until {})", timestamp(self.until));
        (finding.verdict, finding.hard) = (Verdict::Skip, false);
        finding.advice.clear();
        finding
    }
}
