//! What the rest of gpuwarden may know of a repair.

use super::Phase;
use crate::config::{DrainSettings, RepairSettings};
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
        let has_had_step = self
            .repairs
            .attempts
            .iter()
            .any(|it| self.is_of_this_drain(it));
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

    /// The path of the present drain's last bundle.
    pub fn bundle(&self) -> Option<&str> {
        self.repairs.progress.as_ref()?.bundle.as_deref()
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
