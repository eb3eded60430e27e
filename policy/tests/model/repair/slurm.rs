//! The controller, with the rules for a reboot that Slurm's source has. It checks each of our calls.

use anyhow::{Result, ensure};
use gpuwarden_policy::node_state::{Cluster, NodeState};
use gpuwarden_policy::record::{Decision, Effects, RepairCall, Scope, View};

use super::*;

impl World {
    pub(super) fn is_marked_in_repair(&self) -> bool {
        self.is_ours()
            && ["[repairing]", "[rebooting]", "[retesting]"]
                .iter()
                .any(|it| self.reason.contains(it))
    }

    pub(super) fn go_on_booting(&mut self) {
        match self.power {
            Power::On => (),
            Power::Told => {
                self.cure(RepairStep::Reboot);
                self.power = Power::Off;
            }
            Power::Off if self.random.u8(..3) == 0 && self.flags.remove("reboot_issued") => {
                self.met.insert("a slow boot");
                self.story.push("ResumeTimeout passes".into());
                self.append("reboot timed out");
                self.flags.insert("down");
                self.flags
                    .retain(|flag| !(self.drops_drain && *flag == "drain"));
            }
            Power::Off => {
                self.story.push("the node boots".into());
                self.start_up();
                // slurmd runs the health check before it registers.
                if self.random.bool() {
                    self.health_check();
                }
                // Slurm ignores a registration from before the reboot that it waits for.
                if self.power != Power::On {
                    return;
                }
                let was_out = !self.takes_jobs();
                self.flags.remove("reboot_issued");
                self.flags
                    .retain(|flag| !(self.returns_when_up && *flag == "down"));
                if was_out && self.takes_jobs() {
                    self.require(
                        self.reason.starts_with(FOREIGN),
                        "a slow boot returns the node untested",
                    );
                    self.return_to_service();
                }
            }
        }
    }

    fn append(&mut self, words: &str) {
        match self.reason.contains(words) {
            true => self.reason = words.to_owned(),
            false => self.reason += &format!(" : {words}"),
        }
    }

    fn is_alive(&mut self) -> bool {
        let is_alive = self.life != Some(0);
        self.life = self.life.map(|life| life.saturating_sub(1));
        is_alive
    }

    fn call(&mut self) -> Result<()> {
        let is_answered = self.is_alive()
            && !self.is_controller_dead
            && (self.is_calm || self.random.u8(..40) > 0);
        ensure!(is_answered, "timed out");
        Ok(())
    }

    /// A command may time out although the controller has obeyed it.
    fn set(&mut self, flag: &'static str, reason: &str) -> Result<()> {
        self.call()?;
        self.require(
            self.takes_jobs() || self.is_ours(),
            "somebody else's reason is replaced",
        );
        let was_in_repair = self.is_marked_in_repair();
        self.flags.retain(|flag| !["drain", "fail"].contains(flag));
        self.flags.insert(flag);
        self.reason = reason.to_owned();
        match (was_in_repair, self.is_marked_in_repair()) {
            // Another node may have counted, marked itself and counted again since we counted.
            (false, true) => {
                self.has_place = false;
                self.is_other_in_repair |=
                    reason.contains("[repairing]") && !self.is_calm && self.random.u8(..6) == 0;
            }
            (true, false) if self.is_other_in_repair && reason.contains("[waiting]") => {
                _ = self.met.insert("a step back")
            }
            _ => {}
        }
        self.call()
    }

    fn put_back(&mut self) -> Result<()> {
        self.call()?;
        self.require(self.is_ours(), "somebody else's drain is lifted");
        self.require(!self.is_untested, "a node is returned untested");
        self.require(
            self.known.is_empty(),
            "a node with a known fault is returned",
        );
        if self.steps > 0 {
            self.met.insert("a return after a step");
            self.met
                .extend((self.is_diskless && self.boot > 0).then_some("a diskless return"));
        }
        self.return_to_service();
        self.call()
    }
}

impl Effects for World {
    fn store(&mut self, record: &Record) {
        if self.is_alive() {
            self.stored = record.clone();
        }
    }

    fn ask(&mut self, scope: Scope) -> View {
        if let Err(error) = self.call() {
            return View::NoAnswer(error.to_string());
        }
        let base = if self.has_job { "allocated" } else { "idle" };
        let state = Vec::from_iter([base].into_iter().chain(self.flags.iter().copied())).join("+");
        let mut nodes = Cluster::from([("n1".into(), NodeState::new(&state, &self.reason))]);
        if scope == Scope::Cluster {
            self.has_place |= self.is_marked_in_repair() && !self.is_other_in_repair;
            let theirs = NodeState::new(
                "idle+drain",
                "gpuwarden: [repairing] theirs {gpu:lost 1 1 1 0}",
            );
            nodes.extend(self.is_other_in_repair.then(|| ("n2".into(), theirs)));
        }
        View::Seen(scope, nodes)
    }

    fn drain(&mut self, reason: &str) -> Result<()> {
        self.set("drain", reason)
    }

    fn undrain(&mut self) -> Result<()> {
        self.require(!self.flags.contains("down"), "undrain leaves the node down");
        self.put_back()
    }

    fn repair(&mut self, call: &RepairCall) -> Result<()> {
        match call {
            RepairCall::Mark(reason) => self.set("drain", reason),
            RepairCall::Hold(reason) => self.set("fail", reason),
            RepairCall::Resume => self
                .put_back()
                .inspect(|()| _ = self.met.insert("a return from down")),
            RepairCall::Reboot => {
                self.call()?;
                self.begin_step(RepairStep::Reboot);
                self.flags.insert("reboot_issued");
                self.append("reboot issued");
                self.power = Power::Told;
                self.call()
            }
        }
    }

    fn back_off(&mut self, _: u32) -> bool {
        self.is_alive()
    }

    fn report(&mut self, _: &Decision) {}
}
