//! Going on with a repair after the record was lost, as on a diskless node.

use super::{Attempt, Phase, Progress};
use crate::config::RepairStep;
use crate::record::{Context, Origin, Record};
use crate::repair_mark::{Mark, MarkStage, short_boot_id};

/// No mark is believed beyond this many attempts.
const MOST_RECOVERED: u32 = 1000;

impl Record {
    /// Rebuilds a repair from its mark, on a node that has lost its record.
    pub(in crate::record) fn recover_repair(&mut self, mark: &Mark, context: &Context) {
        let (now, has_rebooted) = (context.now, mark.boot != short_boot_id(context.boot_id));
        // A reset may have begun since the mark was written, and have crashed the node.
        let count =
            mark.attempts.min(MOST_RECOVERED) + u32::from(mark.stage == MarkStage::Repairing);
        // Only the first one's time is known. Taking the others for new errs towards calling a person.
        let attempt = |number: u32| Attempt {
            time: if number == 0 && mark.attempts > 0 {
                mark.first_attempt_at
            } else {
                now.max(mark.drained_at)
            },
            step: RepairStep::Reboot,
            fault: mark.fault.clone(),
            gpu: None,
        };
        if self.repairs.attempts.len() < count as usize {
            self.repairs.attempts = (0..count).map(attempt).collect();
        }
        let mut progress = Progress::new(Phase::Waiting, mark.fault.clone(), now);
        progress.has_rebooted = matches!(mark.stage, MarkStage::Rebooting | MarkStage::Retesting);
        if mark.stage == MarkStage::NeedsPerson {
            let because = "it was handed over before it lost its record".to_owned();
            progress.phase = Phase::NeedsPerson {
                because,
                is_told: true,
                may_return_by_itself: false,
            };
        }
        self.repairs.progress = Some(progress);
        if has_rebooted && mark.stage != MarkStage::NeedsPerson {
            for fault in self
                .faults
                .iter_mut()
                .filter(|fault| fault.origin == Origin::Unknown)
            {
                fault.close("the node has rebooted", now, &mut self.events);
            }
            self.begin_retest(now);
        }
    }
}
