//! The health check, and the work that it does for a repair.

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::record::{
    Context, Decision, Facts, Input, Origin, Outcome, PassiveRun, Turn, Work, apply,
};

use super::*;

impl World {
    fn finding(&self, fault: Fault) -> Finding {
        let (check, advice) = match fault {
            Fault::Ecc => ("kernel-log", Advice::hardware(Remedy::ResetGpu, "")),
            Fault::Lost => ("gpu", Advice::hardware(Remedy::Reboot, "")),
            Fault::Worn => ("host", Advice::hardware(Remedy::Replace, "")),
            Fault::Slow => ("bandwidth", Advice::unknown(Remedy::Reboot, "")),
            Fault::Switch => (
                "network",
                Advice {
                    remedy: Remedy::Reboot,
                    ..Advice::peer("")
                },
            ),
        };
        let has_failed = if fault == Fault::Ecc {
            self.has_unread_ecc
        } else {
            self.wrong.contains_key(&fault)
        };
        if !has_failed {
            return Finding::new(check, Verdict::Pass, "good", "");
        }
        let name = format!("{fault:?}");
        let mut finding = Finding::new(check, Verdict::Fail, &name, &name).diagnose(advice);
        (finding.hard, finding.event) = (fault != Fault::Slow, fault == Fault::Ecc);
        finding.gpu = (fault == Fault::Ecc).then(|| "GPU-0".into());
        finding
    }

    /// `None` if the program has been killed.
    fn tell(&mut self, input: Input) -> Option<Decision> {
        let (drain, mut record) = (self.drain.clone(), self.stored.clone());
        let context = Context {
            node: "n1",
            boot_id: &self.boot.to_string(),
            now: self.now,
            settings: &drain,
            is_restored: true,
            may_act: true,
        };
        let decision = apply(&mut record, input, &context, self);
        (self.life != Some(0)).then_some(decision)
    }

    fn passive_checks(&mut self) -> Option<Vec<Finding>> {
        let faults = [Fault::Ecc, Fault::Lost, Fault::Worn, Fault::Switch];
        let findings = Vec::from(faults.map(|fault| self.finding(fault)));
        if self.life != Some(0) {
            let found = faults
                .iter()
                .zip(&findings)
                .filter(|(_, it)| it.verdict == Verdict::Fail);
            self.known.extend(found.map(|(fault, _)| fault));
        }
        let active_checks = vec!["bandwidth".into()];
        self.tell(Input::Passive(PassiveRun {
            findings: findings.clone(),
            active_checks,
            has_notifier: true,
            ..PassiveRun::default()
        }))?;
        self.has_unread_ecc = false;
        Some(findings)
    }

    fn benchmark(&mut self) -> Option<Finding> {
        let mut finding = self.finding(Fault::Slow);
        if !self.is_calm && self.random.u8(..5) == 0 {
            finding = Finding::new("bandwidth", Verdict::Skip, "busy", "");
        } else if self.life != Some(0) {
            self.is_untested = false;
            self.known
                .extend((finding.verdict == Verdict::Fail).then_some(Fault::Slow));
        }
        self.tell(Input::Active {
            finding: finding.clone(),
            settings: String::new(),
            is_dry_run: false,
        })?;
        Some(finding)
    }

    pub(super) fn health_check(&mut self) {
        self.now += 300;
        if self.power == Power::Off {
            return;
        }
        self.story.push("a health check".into());
        self.life = (!self.is_calm && self.random.u8(..5) == 0).then(|| self.random.usize(..40));
        if self.checks_and_repair().is_none() {
            self.story.push("(killed)".into());
            self.met.insert("a kill");
        }
        self.note_notifications();
    }

    fn checks_and_repair(&mut self) -> Option<()> {
        self.passive_checks()?;
        if self.takes_jobs() && !self.has_job {
            self.benchmark()?;
        }
        let mut outcome = None;
        for _ in 0..100 {
            if outcome.is_none() && !self.stored.wants_repair(&self.repair, &self.drain) {
                return Some(());
            }
            let turn = Turn {
                settings: self.repair.clone(),
                by_administrator: false,
                outcome,
            };
            let Decision::Repair { work } = self.tell(Input::Repair(turn))? else {
                return Some(());
            };
            outcome = Some(self.perform(work)?);
        }
        self.require(false, "the turns never end");
        None
    }

    fn perform(&mut self, work: Work) -> Option<Outcome> {
        let facts = Facts {
            reboot_may_lose_drain: self.drops_drain && self.returns_when_up,
            ..Facts::default()
        };
        Some(match work {
            Work::Examine => self.passive_checks().map(|_| Outcome::Examined(facts))?,
            Work::PrepareReboot => Outcome::ReadyToReboot(facts),
            Work::Bundle { .. } => {
                self.has_bundle = true;
                Outcome::Bundled(if self.random.bool() {
                    Ok("a path".into())
                } else {
                    Err("a full disk".into())
                })
            }
            Work::Reset { .. } => {
                self.begin_step(RepairStep::Reset);
                let works = self.random.u8(..4) > 0;
                if works {
                    self.cure(RepairStep::Reset);
                }
                Outcome::Reset(works.then_some(()).ok_or("it failed".into()))
            }
            Work::Retest => {
                self.passive_checks()?;
                let is_clean = self
                    .stored
                    .faults_to_disprove()
                    .all(|fault| fault.origin == Origin::Active);
                let active = if is_clean {
                    Some(vec![self.benchmark()?])
                } else {
                    None
                };
                Outcome::Retested {
                    passive: self.passive_checks()?,
                    active,
                }
            }
            Work::PairTest => unreachable!("no sweep drains this node"),
        })
    }
}
