//! One node in a small cluster, and everything that can happen to either.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use gpuwarden_policy::config::{Budget, DrainSettings};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::node_state::{Cluster, NodeState};
use gpuwarden_policy::record::{
    Context, Decision, Effects, Input, PassiveRun, Record, Scope, Stage, View, apply,
};

use crate::oracle::Kind::{self, *};
use crate::oracle::{KINDS, Oracle};

const BUDGET: usize = 2;
const FOREIGN: &str = "ticket 7";

#[derive(Default)]
pub struct World {
    pub random: fastrand::Rng,
    pub met: BTreeSet<&'static str>,
    seed: u64,
    story: Vec<&'static str>,
    settings: DrainSettings,
    now: u64,
    boot: u32,
    /// What is wrong with the node. An event is here until a stored run has read it.
    wrong: BTreeSet<Kind>,
    was_reset: bool,
    stored: Record,
    first_input_at: Option<u64>,
    oracle: Oracle,
    /// In Slurm.
    reason: Option<String>,
    flag: Option<&'static str>,
    others_drained: usize,
    is_controller_dead: bool,
    /// The effects that the running program has left before it is killed.
    life: Option<usize>,
    /// It has had an answer to everything so far.
    is_unhindered: bool,
    /// Our soft drain has not been counted a second time.
    is_uncounted: bool,
    is_calm: bool,
}

impl World {
    pub fn new(seed: u64) -> World {
        let mut random = fastrand::Rng::with_seed(seed);
        let settings = DrainSettings {
            dry_run: random.u8(..8) == 0,
            max_nodes: Budget::Nodes(BUDGET),
            auto_undrain: random.bool(),
            undrain_passes: 1.try_into().unwrap(),
            ..DrainSettings::default()
        };
        let others_drained = random.usize(..=BUDGET);
        World {
            random,
            seed,
            settings,
            others_drained,
            now: 1_800_000_000,
            ..World::default()
        }
    }

    #[track_caller]
    fn require(&self, holds: bool, rule: &str) {
        let World {
            seed,
            story,
            oracle,
            reason,
            flag,
            stored,
            ..
        } = self;
        if holds {
            return;
        }
        let faults = stored.faults.iter().map(|it| {
            format!(
                "{} open {} shown {}",
                it.finding.code, it.is_open, it.is_shown
            )
        });
        let faults = Vec::from_iter(faults);
        panic!("{rule}\nseed {seed}: {story:?}\n{reason:?} {flag:?}\n{oracle:?}\n{faults:#?}");
    }

    fn is_ours(&self) -> bool {
        self.reason
            .as_ref()
            .is_some_and(|reason| reason.starts_with("gpuwarden:"))
    }

    fn can_get_jobs(&self) -> bool {
        self.reason.is_none() && self.flag != Some("maintenance")
    }

    pub fn something_happens(&mut self) {
        let kind = KINDS[self.random.usize(..KINDS.len())];
        let kind = if self.random.bool() {
            kind
        } else {
            [Mount, Slow][self.random.usize(..2)]
        };
        let what = match self.random.u8(..40) {
            0..=13 => return self.health_check(),
            14..=17 => return self.benchmark(),
            18..=23 => return self.break_down(kind),
            24..=26 => {
                self.wrong.retain(|own| own.is_event() || *own != kind);
                "a repair"
            }
            27 => {
                self.flag = [None, None, Some("maintenance"), Some("reboot_requested")]
                    [self.random.usize(..4)];
                "another flag"
            }
            28 => {
                self.reason = Some(FOREIGN.into());
                "an administrator drains"
            }
            29..=31 => return self.resume(),
            32 => return self.reboot(),
            33 => {
                self.is_controller_dead ^= true;
                "the controller stops or starts"
            }
            34 | 35 => {
                self.others_drained = self.random.usize(..=BUDGET);
                "other nodes are drained or returned"
            }
            36 => {
                self.settings.dry_run ^= self.settings.dry_run || self.random.bool();
                "the dry run is switched"
            }
            37 if self.random.bool() => {
                (
                    self.stored,
                    self.first_input_at,
                    self.oracle,
                    self.is_uncounted,
                ) = Default::default();
                self.met.insert("a lost record");
                "the record is lost"
            }
            37 | 38 => {
                self.was_reset |= !self.wrong.contains(&Ecc);
                "the GPU is reset"
            }
            _ => return self.undrain_command(),
        };
        self.story.push(what);
    }

    fn break_down(&mut self, kind: Kind) {
        self.story
            .push(["Mount", "Remap", "Slow", "Corrupt", "Ecc", "Xid", "Restore"][kind as usize]);
        self.wrong.insert(kind);
        self.was_reset &= kind != Ecc;
        if kind == Restore {
            self.tell(
                Input::RestoreFailed(kind.finding(Verdict::Fail)),
                |oracle| oracle.confirm(kind),
            );
        }
    }

    fn resume(&mut self) {
        self.story.push("an administrator resumes");
        if self.reason.take().is_some() {
            self.oracle.resume();
        }
    }

    fn reboot(&mut self) {
        self.story.push("a reboot");
        self.boot += 1;
        self.wrong
            .retain(|kind| !kind.is_event() && *kind != Restore);
        self.oracle.reboot();
        if self
            .flag
            .take_if(|flag| *flag == "reboot_requested")
            .is_some()
        {
            self.reason
                .iter_mut()
                .for_each(|reason| *reason += " : reboot issued");
        }
    }

    fn verdict_on(&mut self, kind: Kind) -> Verdict {
        match self.wrong.contains(&kind) {
            _ if !self.is_calm && self.random.u8(..10) == 0 => Verdict::Error,
            true => Verdict::Fail,
            false => Verdict::Pass,
        }
    }

    /// Returns the findings, or `None` if it was killed before it had stored them.
    fn passive_checks(&mut self) -> Option<Vec<Finding>> {
        self.now += [60, 300, 300, 100_000][self.random.usize(..4)];
        let measured = [Mount, Remap].map(|kind| (kind, self.verdict_on(kind)));
        let events: Vec<Kind> = self
            .wrong
            .iter()
            .copied()
            .filter(|kind| kind.is_event())
            .collect();
        let mut findings = Vec::from(measured.map(|(kind, verdict)| kind.finding(verdict)));
        findings.extend(events.iter().map(|kind| kind.finding(Verdict::Fail)));
        findings.push(Finding::new("kernel-log", Verdict::Pass, "quiet", ""));
        let run = PassiveRun {
            findings: findings.clone(),
            gpus: [("0000:18:00".into(), "GPU-0".into())].into(),
            reset_gpus: Vec::from_iter(self.was_reset.then(|| "GPU-0".into())),
            active_checks: vec!["bandwidth".into()],
        };
        let (now, was_reset, is_restored) =
            (self.now, self.was_reset, !self.wrong.contains(&Restore));
        let is_stored = self.tell(Input::Passive(run), |oracle| {
            for (kind, verdict) in measured {
                oracle
                    .seen
                    .extend((verdict == Verdict::Fail).then_some(kind));
                match verdict {
                    Verdict::Fail
                        if kind.is_hard()
                            || *oracle.seen_since.entry(kind).or_insert(now) < now =>
                    {
                        oracle.confirm(kind)
                    }
                    Verdict::Fail => {}
                    Verdict::Pass => oracle.close(kind),
                    _ => _ = oracle.seen_since.remove(&kind),
                }
            }
            events.iter().for_each(|kind| oracle.confirm(*kind));
            let remedied = [(was_reset, Ecc), (is_restored, Restore)].into_iter();
            remedied
                .filter(|(is, _)| *is)
                .for_each(|(_, kind)| oracle.remedy(kind));
        });
        // The place in the kernel log is stored last of all.
        if self.life != Some(0) {
            self.wrong.retain(|kind| !kind.is_event());
            self.was_reset = false;
        }
        is_stored.then_some(findings)
    }

    fn health_check(&mut self) {
        self.story.push("a health check");
        self.passive_checks();
        if self.stored.wants_measurement("bandwidth") && (self.is_calm || self.random.bool()) {
            self.met.insert("a new measurement");
            self.benchmark();
        }
    }

    fn measure(&mut self) -> (Kind, Verdict) {
        let kind = if self.wrong.contains(&Corrupt) {
            Corrupt
        } else {
            Slow
        };
        (kind, self.verdict_on(kind))
    }

    fn benchmark(&mut self) {
        self.story.push("a benchmark");
        let (kind, verdict) = self.measure();
        let input = Input::Active {
            finding: kind.finding(verdict),
            settings: String::new(),
            is_dry_run: false,
        };
        self.tell(input, |oracle| {
            if verdict != Verdict::Error {
                [Slow, Corrupt]
                    .into_iter()
                    .for_each(|kind| oracle.close(kind));
            }
            if verdict == Verdict::Fail {
                oracle.confirm(kind);
            }
        });
    }

    fn undrain_command(&mut self) {
        self.story.push("gpuwarden undrain");
        let Some(mut findings) = self
            .passive_checks()
            .filter(|_| self.is_ours() && self.is_unhindered)
        else {
            return;
        };
        let ((kind, verdict), force) = (self.measure(), self.random.bool());
        findings.push(kind.finding(verdict));
        let lacks_remedy = !force && self.oracle.owed.iter().any(|kind| kind.is_event());
        let still_fails = findings
            .iter()
            .any(|it| it.verdict == Verdict::Fail && !it.event)
            || self.wrong.contains(&Restore);
        let is_refused = self
            .stored
            .objection(&findings, force, !self.wrong.contains(&Restore))
            .is_some();
        self.require(
            is_refused || !(lacks_remedy || still_fails),
            "undrain returns a node that is not repaired",
        );
        self.tell(Input::Undrain { findings, force }, |oracle| {
            KINDS
                .into_iter()
                .filter(|_| !is_refused)
                .for_each(|kind| oracle.remedy(kind));
        });
        if !is_refused && self.reason.is_none() {
            self.met.insert("a return by undrain");
        }
    }

    /// Runs one program, which may be killed. Says whether it has stored its input.
    fn tell(&mut self, input: Input, learn: impl FnOnce(&mut Oracle)) -> bool {
        self.life = (!self.is_calm && self.random.u8(..6) == 0).then(|| self.random.usize(..8));
        self.is_unhindered = self.life != Some(0);
        if self.life == Some(0) {
            return false;
        }
        (self.oracle.seen, self.oracle.fresh) = Default::default();
        self.first_input_at.get_or_insert(self.now);
        learn(&mut self.oracle);
        let settings = self.settings.clone();
        let context = Context {
            node: "n1",
            boot_id: &self.boot.to_string(),
            now: self.now,
            settings: &settings,
            is_restored: !self.wrong.contains(&Restore),
            may_act: true,
        };
        let mut record = self.stored.clone();
        apply(&mut record, input, &context, self);
        if self.life == Some(0) {
            self.met.insert("a kill");
            self.story.push("(killed)");
        }
        let open = |kind: &Kind| {
            self.stored
                .open_faults()
                .any(|fault| fault.finding.code == format!("{kind:?}"))
        };
        self.require(self.oracle.owed.iter().all(open), "an open fault is lost");
        if self.is_unhindered {
            self.require_acted_on();
        }
        true
    }

    /// A new record asks Slurm ten minutes after its first input.
    fn may_not_know(&self) -> bool {
        self.first_input_at.is_none_or(|at| self.now < at + 600)
    }

    fn require_acted_on(&mut self) {
        let is_over =
            self.is_ours() && self.others_drained + 1 > BUDGET && self.flag != Some("maintenance");
        let has_hard_fault = self.stored.open_faults().any(|fault| fault.finding.hard);
        self.require(
            !(self.is_uncounted && is_over) || has_hard_fault,
            "the budget is overrun",
        );
        self.is_uncounted = false;
        let is_due = |kind: &Kind| {
            let may_wait = (self.settings.dry_run && *kind != Restore)
                || (!kind.is_hard() && self.others_drained >= BUDGET);
            !may_wait && self.oracle.has_evidence_for(*kind)
        };
        self.require(
            !self.can_get_jobs() || !self.oracle.owed.iter().any(is_due),
            "a known fault is left in service",
        );
        self.require(
            !self.is_ours() || self.may_not_know() || self.stored.stage() == Stage::Drained,
            "a drain of ours does not show",
        );
        if self.is_ours() {
            self.oracle.surely_shown = self.oracle.shown.clone();
        }
    }

    /// Takes every obstacle away. Whatever is still wrong must then drain the node.
    pub fn settle(&mut self) {
        self.story.push("all obstacles go");
        (self.is_calm, self.is_controller_dead, self.settings.dry_run) = (true, false, false);
        (self.flag, self.others_drained) = (None, 0);
        if !self.is_ours() {
            self.resume();
        }
        self.health_check();
        if !self.oracle.owed.is_empty() && self.can_get_jobs() {
            self.health_check();
            self.benchmark();
        }
        self.require(
            self.oracle.owed.is_empty() || self.is_ours(),
            "a fault is forgotten",
        );
    }

    fn is_alive(&mut self) -> bool {
        let is_alive = self.life != Some(0);
        self.life = self.life.map(|life| life.saturating_sub(1));
        self.is_unhindered &= is_alive;
        is_alive
    }

    fn call(&mut self) -> Result<()> {
        let is_answered = self.is_alive()
            && !self.is_controller_dead
            && (self.is_calm || self.random.u8(..30) > 0);
        self.is_unhindered &= is_answered;
        ensure!(is_answered, "timed out");
        Ok(())
    }
}

impl Effects for World {
    fn store(&mut self, record: &Record) {
        if self.is_alive() {
            // The stored record is what has noticed a return.
            if self.stored.drain.is_some() && record.drain.is_none() {
                self.oracle.notice_return(self.now);
            }
            self.stored = record.clone();
        }
    }

    fn ask(&mut self, scope: Scope) -> View {
        if let Err(error) = self.call() {
            return View::NoAnswer(error.to_string());
        }
        let drain = self.reason.as_ref().map(|_| "drain");
        let state = Vec::from_iter(["idle"].into_iter().chain(drain).chain(self.flag)).join("+");
        let mut nodes = Cluster::from([(
            "n1".into(),
            NodeState::new(&state, self.reason.as_deref().unwrap_or("none")),
        )]);
        for other in (0..self.others_drained).filter(|_| scope == Scope::Cluster) {
            nodes.insert(
                format!("other{other}"),
                NodeState::new("idle+drain", "gpuwarden: theirs"),
            );
        }
        View::Seen(scope, nodes)
    }

    fn drain(&mut self, reason: &str) -> Result<()> {
        self.call()?;
        let kind = Kind::named_in(reason);
        self.require(
            self.reason.is_none() || self.is_ours(),
            "somebody else's reason is replaced",
        );
        self.require(
            self.flag != Some("maintenance"),
            "a node in maintenance is drained",
        );
        self.require(
            !self.settings.dry_run || kind == Restore,
            "a dry run drains",
        );
        self.require(
            self.oracle.has_evidence_for(kind),
            "a drain rests on stale evidence",
        );
        self.require(
            kind.is_hard() || self.others_drained < BUDGET,
            "a drain ignores the budget",
        );
        self.met.insert(if kind.is_hard() {
            "a hard drain"
        } else {
            "a soft drain"
        });
        self.met
            .extend((!self.oracle.fresh.contains(&kind)).then_some("a drain after a wait"));
        // Another node may have counted, drained and counted again since we counted.
        self.others_drained +=
            usize::from(!self.is_calm && self.others_drained < BUDGET && self.random.u8(..3) == 0);
        self.is_uncounted = !kind.is_hard();
        self.oracle
            .shown
            .extend(self.oracle.owed.iter().chain(&self.oracle.excused));
        self.oracle.shown.insert(kind);
        self.oracle.had_reboot_pending |= self.flag.is_some();
        self.reason = Some(reason.to_owned());
        // The command may time out although the controller has obeyed it.
        self.call()
    }

    fn undrain(&mut self) -> Result<()> {
        self.call()?;
        self.require(self.is_ours(), "somebody else's drain is lifted");
        let is_step_back = std::mem::take(&mut self.is_uncounted) && self.others_drained >= BUDGET;
        self.require(
            self.oracle
                .owed
                .iter()
                .all(|kind| is_step_back && !kind.is_hard())
                || self.settings.dry_run,
            "a node with an open fault is returned",
        );
        self.met.insert(if is_step_back {
            "a step back"
        } else {
            "an automatic return"
        });
        (self.reason, self.oracle.shown, self.oracle.surely_shown) = Default::default();
        Ok(())
    }

    fn back_off(&mut self, _: u32) -> bool {
        self.is_alive()
    }

    fn report(&mut self, _: &Decision) {}
}
