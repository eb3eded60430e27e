//! The disk and the controller, which check each action against the rules.

use anyhow::{Result, ensure};
use gpuwarden_policy::node_state::{Cluster, NodeState};
use gpuwarden_policy::record::{Decision, Effects, RepairCall, Scope, View};

use super::*;

impl World {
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

    fn repair(&mut self, _: &RepairCall) -> Result<()> {
        unreachable!("these histories have no repair")
    }

    fn back_off(&mut self, _: u32) -> bool {
        self.is_alive()
    }

    fn report(&mut self, _: &Decision) {}
}
