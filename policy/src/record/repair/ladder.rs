//! Which step a node's faults call for.

use std::fmt;

use super::{Attempt, Facts};
use crate::config::{DrainSettings, RepairSettings, RepairStep};
use crate::finding::{Cause, Finding, Remedy};
use crate::record::{Fault, Origin, Record};
use crate::repair_mark::fault_name;
use crate::text::counted;

#[derive(Clone, Debug, PartialEq)]
pub enum Plan {
    /// Reset the GPUs with these UUIDs, or all if there is none.
    Reset(Box<Finding>, Vec<String>),
    Reboot(Box<Finding>),
    /// The faults are gone, or have not been measured since a reset or reboot.
    Retest,
    /// No reset or reboot would help, but the fault may end by itself.
    NoRemedy(String),
    Person(String),
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Plan::Reset(_, gpus) if gpus.is_empty() => f.write_str("reset every GPU"),
            Plan::Reset(_, gpus) => write!(f, "reset {}", gpus.join(", ")),
            Plan::Reboot(_) => f.write_str("reboot the node"),
            Plan::Retest => f.write_str("retest the node, and return it if it passes"),
            Plan::NoRemedy(why) | Plan::Person(why) => write!(f, "call a person, as {why}"),
        }
    }
}

fn first_step(fault: &Fault) -> Option<RepairStep> {
    match (fault.finding.cause, fault.finding.remedy) {
        (Cause::Config | Cause::Peer, _) | (_, Remedy::None | Remedy::Replace) => None,
        (_, Remedy::ResetGpu) => Some(RepairStep::Reset),
        (_, Remedy::Reboot) => Some(RepairStep::Reboot),
    }
}

pub(super) fn name_of(finding: &Finding) -> String {
    fault_name(&finding.check, &finding.code)
}

impl Record {
    /// The attempts that count against `repair.max_attempts`. Those of the present drain never expire.
    pub fn recent_attempts(&self, settings: &RepairSettings, now: u64) -> Vec<&Attempt> {
        let counts = |attempt: &&Attempt| {
            now.saturating_sub(attempt.time) < settings.window.0.as_secs()
                || self.is_of_this_drain(attempt)
        };
        self.repairs.attempts.iter().filter(counts).collect()
    }

    pub(super) fn is_of_this_drain(&self, attempt: &Attempt) -> bool {
        self.drain
            .as_ref()
            .is_some_and(|drain| attempt.time >= drain.since)
    }

    /// The next step for the faults that the record has now.
    pub fn plan(&self, settings: &RepairSettings, facts: &Facts, now: u64) -> Plan {
        let is_by_hand = self
            .repairs
            .turn
            .as_ref()
            .is_some_and(|turn| turn.by_administrator);
        self.choose(settings, facts, now, is_by_hand)
    }

    /// The same for `gpuwarden repair --apply`, whose user vouches for faults that have closed.
    pub fn plan_by_hand(&self, settings: &RepairSettings, facts: &Facts, now: u64) -> Plan {
        self.choose(settings, facts, now, true)
    }

    /// Worn-out hardware that passes once is still worn out, unless a person says otherwise.
    fn worn_part(&self, only_open: bool) -> Option<String> {
        let is_worn = |fault: &&Fault| {
            fault.finding.remedy == Remedy::Replace
                && !fault.is_dry_run
                && (fault.is_open || !only_open)
        };
        let fault = self.evidence().find(is_worn)?;
        Some(format!("a part must be replaced: {}", fault.finding.fact()))
    }

    fn choose(&self, settings: &RepairSettings, facts: &Facts, now: u64, is_by_hand: bool) -> Plan {
        let real = || self.evidence().filter(|fault| !fault.is_dry_run);
        let open = || real().filter(|fault| fault.is_open && fault.still_stands());
        if let Some(why) = self.worn_part(is_by_hand) {
            return Plan::Person(why);
        } else if open().any(|fault| fault.origin == Origin::Unknown) {
            return Plan::Person("the node has no record of its fault".to_owned());
        }
        let attempts = self.recent_attempts(settings, now);
        // A soft fault beside one of a switch, a server or the config is probably its effect.
        let outside =
            open().find(|fault| matches!(fault.finding.cause, Cause::Config | Cause::Peer));
        let steps = open()
            .filter(|fault| fault.finding.hard || outside.is_none())
            .filter_map(|fault| Some((first_step(fault)?, fault)));
        let Some((first, fault)) = steps.min_by_key(|(step, _)| std::cmp::Reverse(*step)) else {
            let was_tried = self.attempts_in_this_drain() > 0;
            if !was_tried && !is_by_hand && real().any(|fault| fault.is_set_aside) {
                return Plan::NoRemedy("an administrator has set its fault aside".to_owned());
            }
            let was_repairable = real().any(|fault| first_step(fault).is_some()) || was_tried;
            return match outside
                .or(open().next())
                .or(real().next().filter(|_| !was_repairable && !is_by_hand))
            {
                Some(fault) => Plan::NoRemedy(format!(
                    "no reset or reboot cures this: {}",
                    fault.finding.fact()
                )),
                None => Plan::Retest,
            };
        };
        let finding = &fault.finding;
        if attempts.len() >= settings.max_attempts.get() as usize {
            let failure = self
                .repairs
                .progress
                .as_ref()
                .and_then(|it| it.last_failure.clone());
            return Plan::Person(format!(
                "it has had {} (repair.max_attempts): {}",
                counted(attempts.len(), "repair attempt"),
                failure.unwrap_or_else(|| finding.fact())
            ));
        }
        let is_related = |attempt: &&Attempt| match &attempt.gpu {
            _ if self.is_of_this_drain(attempt) => true,
            Some(gpu) => finding.gpu.as_ref() == Some(gpu),
            None => attempt.fault == name_of(finding),
        };
        let why_not = |step: RepairStep, obstacle: &Option<String>| match settings.allows(step) {
            true => obstacle.clone(),
            false => Some(format!("repair.actions does not have \"{step}\"")),
        };
        let no_reboot = why_not(RepairStep::Reboot, &facts.no_reboot);
        let no_reset = why_not(RepairStep::Reset, &facts.no_reset);
        let was_tried = attempts.iter().any(is_related);
        match (first, no_reset, no_reboot) {
            (RepairStep::Reset, None, no_reboot) if !was_tried || no_reboot.is_some() => {
                let faults = open().filter(|fault| first_step(fault).is_some());
                // A fault with no GPU, such as an NVSwitch's, needs them all reset.
                let gpus: Option<Vec<String>> = faults.map(|it| it.finding.gpu.clone()).collect();
                let mut gpus = gpus.unwrap_or_default();
                gpus.sort();
                gpus.dedup();
                Plan::Reset(Box::new(finding.clone()), gpus)
            }
            (_, _, None) => Plan::Reboot(Box::new(finding.clone())),
            (RepairStep::Reset, Some(why), Some(nor)) => Plan::Person(format!(
                "it needs a GPU reset, but {why}; or a reboot, but {nor}"
            )),
            (_, _, Some(why)) => Plan::Person(format!("it needs a reboot, but {why}")),
        }
    }

    /// Whether a turn could do anything. On a healthy node it could not.
    pub fn wants_repair(&self, settings: &RepairSettings, drain: &DrainSettings) -> bool {
        let has_pending = settings.reset_pending && self.pending_resets().next().is_some();
        // A new record may be that of a diskless node, back from our reboot.
        let may_be_drained = self.own_drain().is_some() || self.ask_from.is_some();
        self.repairs.progress.is_some()
            || (settings.is_on(drain) && (may_be_drained || has_pending))
    }
}
