//! gpuwarden's programs on the node, any of which may be killed.

use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::record::{Context, PassiveRun, Stage, apply};

use super::*;

impl World {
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
            ..PassiveRun::default()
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

    pub(super) fn health_check(&mut self) {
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

    pub(super) fn benchmark(&mut self) {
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

    pub(super) fn undrain_command(&mut self) {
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
    pub(super) fn tell(&mut self, input: Input, learn: impl FnOnce(&mut Oracle)) -> bool {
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
}
