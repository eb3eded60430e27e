//! Checks that keep skipping or erring. Such a check protects nothing, and drains nothing to show it.

use serde::{Deserialize, Serialize};

use super::Warden;
use crate::config::{Check, Config};
use crate::finding::{Finding, Verdict};
use crate::text::ago;
use crate::units::Span;

/// A passive check has no validity of its own, and gets the active ones' default.
const PASSIVE_VALIDITY: Span = Span::secs(24 * 3600);

/// An unbroken series of runs that measured nothing.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Stall {
    pub since: u64,
    /// Why. It is replaced only by one of another code, so that most runs write nothing.
    pub finding: Finding,
}

/// Whether a check skipped because this node has nothing for it to measure.
pub(super) fn is_moot(finding: &Finding) -> bool {
    let codes = ["no-gpu", "one-rank", crate::bandwidth::MIG, "no-networks"];
    codes.contains(&&*finding.code)
}

/// Whether a check got as far as it can on this node. A run without a limit has checked the data.
pub(super) fn is_result(finding: &Finding) -> bool {
    match finding.verdict {
        Verdict::Skip => is_moot(finding) || finding.code == "no-limit",
        verdict => verdict != Verdict::Error,
    }
}

impl Stall {
    /// The series after one more run.
    pub(super) fn after(earlier: Option<Stall>, findings: &[Finding], now: u64) -> Option<Stall> {
        if findings.iter().any(is_result) {
            return None;
        }
        let finding = findings.iter().max_by_key(|finding| finding.verdict)?;
        let since = earlier.as_ref().map_or(now, |stall| stall.since.min(now));
        let same = earlier.filter(|stall| stall.finding.code == finding.code);
        let finding = same.map_or_else(|| finding.clone(), |stall| stall.finding);
        Some(Stall { since, finding })
    }

    fn warning(&self, validity: Span, now: u64) -> Finding {
        let last = &self.finding;
        let (check, since) = (&last.check, ago(self.since, now));
        let message = format!(
            "has had no result for over {validity}; its runs stopped giving one {since} ({}: {})",
            last.code, last.message
        );
        let advice = match &*last.advice {
            "" => {
                "A fault that it would find goes unnoticed. On a node that is never idle, `gpuwarden sweep --due` runs the active checks as a job."
            }
            advice => advice,
        };
        let subject = match *check == Check::Command.name() {
            true => last.subject.clone(),
            false => format!("the {check} check"),
        };
        let warning = Finding::new(check, Verdict::Warn, "stalled", message);
        warning.about(subject).advise(advice)
    }
}

/// `None` for a check that the config no longer runs.
fn validity(finding: &Finding, config: &Config) -> Option<Span> {
    let mut all = Check::ALL.into_iter();
    let check = all.find(|check| check.name() == finding.check && config.runs(*check))?;
    let settings = &config.settings;
    Some(match check {
        Check::Bandwidth | Check::Loopback => settings.bandwidth.validity,
        Check::Training => settings.training.clone().unwrap_or_default().validity,
        Check::Command => {
            let mut commands = config.commands();
            let own = commands.find(|(name, _)| name.to_string() == finding.subject);
            own?.1.validity
        }
        _ => PASSIVE_VALIDITY,
    })
}

impl Warden {
    /// A warning for each check that has only skipped or erred for longer than its validity,
    /// unless that is snoozed. Its [`source`](super::source) is that of the check.
    pub fn stalled(&self, config: &Config, now: u64) -> Vec<Finding> {
        let is_snoozed = |finding: &Finding| {
            let mut snoozes = self.history.snoozes_at(now);
            snoozes.any(|snooze| snooze.what.matches(finding))
        };
        let warning = |stall: &Stall| {
            let validity = validity(&stall.finding, config)?;
            let is_overdue = now.saturating_sub(stall.since) > validity.0.as_secs();
            let warning = is_overdue.then(|| stall.warning(validity, now));
            warning.filter(|warning| !is_snoozed(warning) && !is_snoozed(&stall.finding))
        };
        let stalls = self.results().flat_map(|(_, latest)| &latest.stall);
        stalls.filter_map(warning).collect()
    }
}
