//! What the rest of gpuwarden may know of a repair.

use super::Phase;
use crate::config::{DrainSettings, RepairSettings};
use crate::node_state::NodeState;
use crate::record::{AutoUndrain, Record, Stage};

impl Record {
    pub(in crate::record) fn repair_stage(&self) -> Stage {
        match self.phase() {
            None | Some(Phase::Waiting) => Stage::Drained,
            Some(Phase::Starting { .. } | Phase::Resetting { .. } | Phase::Rebooting { .. }) => {
                Stage::Repairing
            }
            Some(Phase::Retesting { .. }) => Stage::Retesting,
            Some(Phase::NeedsPerson { .. }) => Stage::NeedsPerson,
        }
    }

    /// Whether passes alone must not return the node: a repair has begun, or a person has it.
    pub(in crate::record) fn is_held_by_repair(&self) -> bool {
        let has_had_step = self.attempts_in_this_drain() > 0;
        (has_had_step && self.phase().is_some())
            || !matches!(
                self.phase(),
                None | Some(
                    Phase::Waiting
                        | Phase::NeedsPerson {
                            may_return_by_itself: true,
                            ..
                        }
                )
            )
    }

    pub(in crate::record) fn is_rebooting_for_repair(&self) -> bool {
        matches!(self.phase(), Some(Phase::Rebooting { .. }))
    }

    /// The paths of the present drain's bundles, oldest first.
    pub fn bundles(&self) -> &[String] {
        self.repairs
            .progress
            .as_ref()
            .map_or(&[], |progress| &progress.bundles)
    }

    pub fn attempts_in_this_drain(&self) -> usize {
        self.repairs
            .attempts
            .iter()
            .filter(|it| self.is_of_this_drain(it))
            .count()
    }

    /// Why we must not test or return the node now. One that our own reboot has left down is ours.
    pub fn hands_off(&self, state: &NodeState) -> Option<String> {
        match self
            .repairs
            .progress
            .as_ref()
            .is_some_and(|progress| progress.has_rebooted)
        {
            true => state.hands_off_after_reboot(),
            false => state.hands_off(),
        }
    }

    /// Whether the node stays drained until somebody acts.
    pub fn needs_person(&self, repair: &RepairSettings, drain: &DrainSettings) -> bool {
        match self.stage() {
            Stage::NeedsPerson => true,
            Stage::Drained => {
                !repair.is_on(drain)
                    && matches!(self.auto_undrain(drain), AutoUndrain::Never { .. })
            }
            _ => false,
        }
    }

    pub fn handed_over_because(&self) -> Option<&String> {
        match self.phase()? {
            Phase::NeedsPerson { because, .. } => Some(because),
            _ => None,
        }
    }

    /// Where the repair stands, as a sentence without its full stop.
    pub fn repair_status(&self) -> Option<String> {
        let progress = self.repairs.progress.as_ref()?;
        let doing = match &progress.phase {
            Phase::Waiting => "The repair has not begun",
            Phase::Starting { .. } => "The repair is beginning a step",
            Phase::Resetting { .. } => "A GPU is being reset",
            Phase::Rebooting { .. } => "The node is being rebooted",
            Phase::Retesting {
                is_in_pair_test: true,
            } => "The node is being tested with a partner",
            Phase::Retesting { .. } => "The node is being retested",
            Phase::NeedsPerson { because, .. } => {
                return Some(format!("It needs a person, as {because}"));
            }
        };
        Some(match &progress.obstacle {
            Some(why) => format!("{doing}; it waits because {why}"),
            None => doing.to_owned(),
        })
    }
}
