//! One node's health: run the passive checks, weigh the findings, act, and tell the world.

use std::cell::Cell;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuwarden_host::slurm::Slurm;
use gpuwarden_host::{drain, lease, log, node};
use gpuwarden_policy::config::{Check, Config, Drain};
use gpuwarden_policy::drain::Decision;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::health::{Warden, same_trouble};

use crate::probe::{self, Survey};
use crate::state::{self, Held};
use crate::{active, leases, metrics};

pub struct Patrol<'a> {
    pub config: &'a Config,
    pub slurm: Slurm,
    /// A benchmark on a GPU that is lost or hung would only leave another stuck process.
    pub gpus_are_failing: Cell<bool>,
    /// The job on the node is ours, and holds all of it.
    pub is_in_own_job: bool,
}

/// One run of the passive checks.
#[derive(Default)]
pub struct Round {
    pub findings: Vec<Finding>,
    pub decision: Decision,
}

impl<'a> Patrol<'a> {
    pub fn new(config: &'a Config, node: &str) -> Self {
        Patrol {
            config,
            slurm: Slurm::new(node, &config.settings.paths),
            gpus_are_failing: Cell::new(false),
            is_in_own_job: false,
        }
    }

    pub fn in_own_job(mut self) -> Self {
        self.is_in_own_job = true;
        self
    }

    pub fn finish_by(mut self, deadline: Instant) -> Self {
        self.slurm.programs.finish_by(deadline);
        self
    }

    pub fn policy(&self) -> &'a Drain {
        &self.config.settings.drain
    }

    pub fn temper(&self, finding: Finding) -> Finding {
        state::read().temper(finding, self.policy(), node::now())
    }

    /// Runs the passive checks into `warden`. Only with `learn` is anything stored.
    pub fn survey(&self, warden: &mut Warden, learn: bool) -> Vec<Finding> {
        let inventory = probe::inventory(&self.slurm.node, self.config);
        if learn {
            inventory.keep();
        }
        let (config, remembered) = (self.config, &inventory.hardware);
        let ledger = lease::ledger().ok().flatten();
        let survey = Survey {
            config,
            slurm: &self.slurm,
            now: node::now(),
            remembered,
            ledger: ledger.as_ref(),
        };
        let findings = survey.run(&mut warden.watch.memory);
        let findings = warden.observe(findings, self.policy(), survey.now);
        self.recall(warden);
        findings
    }

    /// Takes over what the last run of the passive checks found.
    pub fn recall(&self, warden: &Warden) {
        let gpu = warden.watch.latest.get(Check::Gpu.name());
        let verdict = gpu.map(|latest| Verdict::of(&latest.findings));
        self.gpus_are_failing.set(verdict == Some(Verdict::Fail));
    }

    /// Runs the passive checks, and acts on them.
    pub fn round(&self, mut held: Held) -> Round {
        let warden = &mut held.warden;
        let earlier = warden
            .watch
            .latest
            .values()
            .flat_map(|l| l.findings.clone());
        let earlier: Vec<Finding> = earlier.collect();
        let findings = self.survey(warden, true);
        log_news(&earlier, &findings);
        let configured: Vec<String> = active::all(self).iter().map(|a| a.source()).collect();
        warden.keep_active(&configured);
        let decision = self.act(warden, None);
        self.close(held);
        Round { findings, decision }
    }

    /// If a failure is only suspected, waits until a second round can confirm it, and makes that.
    pub fn confirm(&self, waiting: impl FnOnce(u64)) -> Result<Option<Round>> {
        let Some(seconds) = state::read()
            .watch
            .confirmation_in(self.policy(), node::now())
        else {
            return Ok(None);
        };
        waiting(seconds);
        std::thread::sleep(Duration::from_secs(seconds));
        Ok(Some(self.round(Held::take()?)))
    }

    fn act(&self, warden: &mut Warden, active: Option<&Finding>) -> Decision {
        let was_held = warden.history.hold.is_some();
        let may_return = leases::are_in_order();
        let decision = warden.act(&self.slurm, active, may_return, self.policy(), node::now());
        if was_held && warden.history.hold.is_none() && decision == Decision::None {
            log::info("the node is back in service; only new evidence will drain it");
        }
        drain::report(&decision);
        decision
    }

    /// Notes an active check's result, without acting on it.
    pub fn note_active(&self, finding: &Finding) {
        self.with_state(|warden| {
            warden.observe_active(finding.clone(), self.policy(), node::now())
        });
    }

    /// The training check has a dry run of its own.
    pub fn only_reports(&self, finding: &Finding) -> bool {
        let training = self.config.settings.training.as_ref();
        finding.check == Check::Training.name() && training.is_some_and(|own| own.dry_run)
    }

    /// Notes an active check's result, and the drain that it would have called for.
    pub fn rehearse(&self, finding: &Finding) -> Decision {
        self.with_state(|warden| {
            let decision = warden.rehearse(finding, self.policy(), node::now());
            drain::report(&decision);
            decision
        })
    }

    pub fn act_on_active(&self, finding: &Finding, is_new: bool) -> Decision {
        self.with_state(|warden| {
            if is_new {
                warden.observe_active(finding.clone(), self.policy(), node::now());
            }
            self.act(warden, Some(finding))
        })
    }

    /// State that cannot be locked is not stored, but a failing node is drained all the same.
    fn with_state<T>(&self, change: impl FnOnce(&mut Warden) -> T) -> T {
        match Held::take() {
            Ok(mut held) => {
                let outcome = change(&mut held.warden);
                self.close(held);
                outcome
            }
            Err(error) => {
                log::error(error);
                change(&mut state::read())
            }
        }
    }

    /// Stores the state, and exports it.
    pub fn close(&self, mut held: Held) {
        held.warden.watch.leases = leases::names();
        let outcomes = [
            held.save(),
            metrics::write_textfile(self.config, &held.warden),
        ];
        outcomes
            .into_iter()
            .filter_map(Result::err)
            .for_each(log::error);
    }
}

/// A trouble is logged when it comes and when it goes, not at every run between.
fn log_news(earlier: &[Finding], findings: &[Finding]) {
    let is_trouble = |finding: &&Finding| finding.verdict > Verdict::Pass;
    for finding in findings.iter().filter(is_trouble) {
        let is_same = |old: &Finding| same_trouble(old, finding) && old.verdict == finding.verdict;
        let is_entry = finding.event
            || finding.check == Check::KernelLog.name() && finding.verdict != Verdict::Error;
        if is_entry || !earlier.iter().any(is_same) {
            report(finding);
        }
    }
    for old in earlier.iter().filter(is_trouble) {
        let could_last = !old.event && old.check != Check::KernelLog.name();
        if could_last && !findings.iter().any(|finding| same_trouble(old, finding)) {
            log::info(format!(
                "{} no longer finds ({}): {}",
                old.check,
                old.code,
                old.fact()
            ));
        }
    }
}

pub fn report(finding: &Finding) {
    let Finding {
        check,
        verdict,
        code,
        advice,
        ..
    } = finding;
    let line = format!("{check} {verdict} ({code}): {}", finding.fact());
    match verdict {
        Verdict::Skip | Verdict::Pass => log::info(line),
        Verdict::Warn => log::warning(format!("{line}. {advice}")),
        Verdict::Error | Verdict::Fail => log::error(format!("{line}. {advice}")),
    }
}
