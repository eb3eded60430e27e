//! From one node's findings, run after run, to what is done about them.
//!
//! [`Warden::observe`] weighs findings, and [`Warden::act`] drains or returns the node.

mod act;
mod advice;
mod history;
mod stall;
mod watch;

pub use history::{Evidence, History, Hold, Owner, Prospect, Snooze};
pub use stall::Stall;
pub use watch::{Failure, Latest, Memory, Watch};

use std::collections::BTreeMap;

use crate::config::{Check, Drain};
use crate::drain::Decision;
use crate::finding::{Finding, Verdict};

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Warden {
    pub watch: Watch,
    pub history: History,
}

/// What is measured as one: a check, or one of the site's commands, as `command:NAME`.
pub fn source(finding: &Finding) -> String {
    match finding.check == Check::Command.name() && !finding.subject.is_empty() {
        true => format!("{}:{}", finding.check, finding.subject),
        false => finding.check.clone(),
    }
}

/// Whether two findings are about one trouble. Their figures may differ.
pub fn same_trouble(a: &Finding, b: &Finding) -> bool {
    (&a.check, &a.code, &a.subject) == (&b.check, &b.code, &b.subject)
}

impl Warden {
    /// The finding as the site's config and the snoozes have it.
    pub fn temper(&self, finding: Finding, policy: &Drain, now: u64) -> Finding {
        self.history.silence(policy.reclassify(finding), now)
    }

    /// Takes in one run of all the passive checks, and returns its findings tempered.
    pub fn observe(&mut self, findings: Vec<Finding>, policy: &Drain, now: u64) -> Vec<Finding> {
        let mut earlier = std::mem::take(&mut self.watch.latest);
        let mut by_source = BTreeMap::<String, Vec<Finding>>::new();
        let tempered = findings.iter().map(|f| self.temper(f.clone(), policy, now));
        let tempered: Vec<Finding> = tempered.collect();
        for finding in findings {
            by_source.entry(source(&finding)).or_default().push(finding);
        }
        for (name, findings) in by_source {
            let latest = self.take_in(&name, earlier.remove(&name), findings, policy, now);
            self.watch.latest.insert(name, latest);
        }
        self.watch.track(&tempered, policy, now);
        tempered
    }

    /// Takes in the result of an active check, which has confirmed it by itself.
    pub fn observe_active(&mut self, finding: Finding, policy: &Drain, now: u64) {
        let name = source(&finding);
        // A busy node's last real result says more than that it is busy.
        if finding.verdict == Verdict::Skip
            && !stall::is_result(&finding)
            && let Some(latest) = self.history.active.get_mut(&name)
        {
            latest.stall = Stall::after(latest.stall.take(), &[finding], now);
            return;
        }
        let earlier = self.history.active.remove(&name);
        let latest = self.take_in(&name, earlier, vec![finding], policy, now);
        self.history.active.insert(name, latest);
    }

    /// Takes in an active check's result that must not drain, and says what it would do.
    pub fn rehearse(&mut self, finding: &Finding, policy: &Drain, now: u64) -> Decision {
        self.observe_active(finding.clone(), policy, now);
        self.watch.pending.remove(&source(finding));
        let finding = self.temper(finding.clone(), policy, now);
        if finding.verdict != Verdict::Fail {
            return Decision::None;
        }
        let reason = crate::drain::reason(&finding.fact());
        let decision = Decision::DryRun { reason };
        self.watch
            .pending
            .insert(source(&finding), decision.clone());
        decision
    }

    fn take_in(
        &mut self,
        name: &str,
        earlier: Option<Latest>,
        findings: Vec<Finding>,
        policy: &Drain,
        now: u64,
    ) -> Latest {
        let is_measurement = |f: &Finding| !matches!(f.verdict, Verdict::Skip | Verdict::Error);
        let measured = findings.iter().any(is_measurement).then_some(now);
        let stall = earlier.as_ref().and_then(|earlier| earlier.stall.clone());
        let stall = Stall::after(stall, &findings, now);
        let findings = findings.into_iter().map(|f| self.temper(f, policy, now));
        let findings: Vec<Finding> = findings.collect();
        if let Some(hold) = &mut self.history.hold {
            hold.count_passes(name, &findings);
        }
        Latest {
            ran_at: now,
            measured_at: measured.or(earlier.and_then(|earlier| earlier.measured_at)),
            findings,
            stall,
        }
    }

    /// Forgets the active checks that the config no longer has.
    pub fn keep_active(&mut self, sources: &[String]) {
        self.history.active.retain(|name, _| sources.contains(name));
        let pending = &mut self.watch.pending;
        pending.retain(|name, _| name.is_empty() || sources.contains(name));
    }

    /// Every check's last result.
    pub fn results(&self) -> impl Iterator<Item = (&String, &Latest)> {
        self.history.active.iter().chain(&self.watch.latest)
    }

    /// The drains that are called for, of a node that is still in use.
    pub fn pending(&self) -> impl Iterator<Item = &Decision> {
        let pending = self.watch.pending.values();
        pending.filter(|_| self.history.hold.is_none())
    }

    /// The node is back in service, so what was held against it is spent.
    pub fn release(&mut self, now: u64) {
        let hold = self.history.hold.take();
        self.watch.start_afresh(hold.as_ref(), now);
    }
}
