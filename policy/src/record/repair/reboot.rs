//! Asking Slurm for a reboot, and seeing it through.

use super::advance::{Next, Situation};
use super::{Facts, Phase, Plan};
use crate::record::{Record, Work};

/// Seconds. A node may take this long to shut down, after Slurm has given up waiting for it.
const LONGEST_SHUTDOWN: u64 = 600;

impl Record {
    pub(super) fn follow_reboot(
        &mut self,
        boot_id: &str,
        asked_at: Option<u64>,
        at: &Situation,
    ) -> Next {
        let now = at.context.now;
        let longest = LONGEST_SHUTDOWN.min(at.turn.settings.patience.0.as_secs());
        if at.state.is_rebooting() {
            self.note_reboot_asked(now);
            return self.wait_a_while("Slurm has not seen the reboot end".to_owned(), at);
        } else if boot_id != at.context.boot_id {
            self.begin_retest(now);
            return Next::Again;
        }
        match asked_at {
            None => self.ask_for_reboot(at),
            Some(time) if now.saturating_sub(time) < longest => Next::Nothing,
            Some(_) => {
                let because =
                    "the node did not reboot: the reboot was cancelled, or RebootProgram failed";
                self.hand_over(because.to_owned(), false, now)
            }
        }
    }

    /// Much may have changed since the reboot was decided on, if Slurm did not answer then.
    fn ask_for_reboot(&mut self, at: &Situation) -> Next {
        let refusal = self.progress().obstacle.clone();
        let mut settings = at.turn.settings.clone();
        settings.max_attempts = settings.max_attempts.saturating_add(1);
        let plan = self.plan_by_hand(&settings, &Facts::default(), at.context.now);
        if !matches!(plan, Plan::Reboot(_)) {
            self.progress().enter(Phase::Waiting, at.context.now);
            return Next::Again;
        } else if let Some(next) = self.held_up_by_slurm(at) {
            return next;
        }
        let Some(facts) = at
            .turn
            .facts
            .as_ref()
            .filter(|_| at.turn.is_ready_to_reboot)
        else {
            return Next::Work(Work::PrepareReboot);
        };
        if let Some(why) = &facts.obstacle {
            return self.wait_a_while(why.clone(), at);
        }
        match refusal.map(|why| self.wait_a_while(why, at)) {
            Some(Next::Again) => Next::Again,
            _ => Next::Reboot,
        }
    }

    pub(super) fn note_reboot_asked(&mut self, now: u64) {
        if let Phase::Rebooting { asked_at, .. } = &mut self.progress().phase {
            asked_at.get_or_insert(now);
            self.progress().obstacle = None;
        }
    }
}
