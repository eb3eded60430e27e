//! Warns of checks that have given only skips or errors for longer than a result stays valid.

use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::{Check, Finding};
use gpuwarden_policy::record::{Record, Stall};
use gpuwarden_policy::units::Span;

use crate::{bandwidth, command, training};

/// A passive check has no validity of its own, and gets the active ones' default.
const PASSIVE_VALIDITY: Span = Span::secs(24 * 3600);

/// A warning for each stalled check that is not snoozed. Its [`Finding::source`] is that of the check.
pub fn warnings(record: &Record, config: &Config, now: u64) -> Vec<Finding> {
    let is_snoozed = |finding: &Finding| {
        let mut snoozes = record.snoozes.iter();
        snoozes.any(|snooze| now < snooze.until && snooze.what.matches(finding))
    };
    let warning = |stall: &Stall| {
        let warning = stall.warning(validity(&stall.finding, config)?, now);
        warning.filter(|warning| !is_snoozed(warning) && !is_snoozed(&stall.finding))
    };
    let stalls = record.results().flat_map(|(_, latest)| &latest.stall);
    stalls.filter_map(warning).collect()
}

/// `None` for a check that the config no longer runs.
fn validity(finding: &Finding, config: &Config) -> Option<Span> {
    let mut all = Check::ALL.into_iter();
    let check = all.find(|check| check.name() == finding.check && config.runs(*check))?;
    Some(match check {
        Check::Bandwidth | Check::Loopback => config.get::<bandwidth::Settings>().validity,
        Check::Training => config.get::<training::Settings>().validity,
        Check::Command => {
            let mut commands = config.get::<command::Settings>().enabled();
            let own = commands.find(|(name, _)| name.to_string() == finding.subject);
            own?.1.validity
        }
        _ => PASSIVE_VALIDITY,
    })
}
