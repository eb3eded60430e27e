//! Keeping the record in step with the drain that Slurm has.

use super::events::{Event, EventKind};
use super::fault::{Fault, Origin};
use super::{Context, Drain, Record, Stage, reason};
use crate::finding::{Advice, Finding, Remedy, Verdict};
use crate::node_state::NodeState;
use crate::repair_mark::{Mark, SLURMS_WORDS};

/// The codes of the findings of a sweep whose remedy is a reboot. Only its reason reaches the node.
const CURED_BY_REBOOT: [&str; 4] = ["below-limit", "hang", "crash", "nccl-failure"];

const MOST_DRAINS: usize = 50;

impl Record {
    /// A new reason for a node that we hold drained already keeps the time, and is no further drain.
    pub(super) fn start_drain(&mut self, reason: &str, had_reboot_pending: bool, now: u64) {
        let since = self.drain.as_ref().map(|drain| drain.since.min(now));
        if since.is_none() {
            self.drains.push((now, reason.to_owned()));
            self.drains
                .drain(..self.drains.len().saturating_sub(MOST_DRAINS));
        }
        self.waiting = None;
        self.drain = Some(Drain {
            since: since.unwrap_or(now),
            reason: reason.to_owned(),
            is_taken_over: false,
            had_reboot_pending,
        });
    }

    /// Takes over a drain of ours that was not made from this record: a sweep's, or one from
    /// before the record was lost.
    pub(super) fn adopt(&mut self, reason: &str, since: u64, marked: Option<(&Mark, &Context)>) {
        let end = SLURMS_WORDS
            .iter()
            .filter_map(|words| reason.find(words))
            .min();
        let own_part = &reason[..end.unwrap_or(reason.len())];
        if let Some(drain) = self
            .drain
            .as_mut()
            .filter(|drain| reason.starts_with(&drain.reason))
        {
            (drain.since, drain.is_taken_over) = (drain.since.min(since), false);
            return;
        }
        let reason = own_part;
        let (origin, code, advice) = match reason::is_from_sweep(reason) {
            true => (
                Origin::Sweep,
                "failed-sweep",
                "The sweep's output and `gpuwarden report` have the details.",
            ),
            false => (
                Origin::Unknown,
                "no-record",
                "This node has no record of the fault. Look in its syslog.",
            ),
        };
        let remedy =
            reason::sweep_code(reason, &CURED_BY_REBOOT).map_or(Remedy::None, |_| Remedy::Reboot);
        let finding = Finding::new("drain", Verdict::Fail, code, reason)
            .diagnose(Advice::unknown(remedy, advice));
        let marked = marked.filter(|_| self.drain.is_none());
        let since = marked.map_or(since, |(mark, _)| mark.drained_at);
        let mut fault = Fault::new(finding.clone(), origin, since);
        (fault.is_confirmed, fault.is_shown) = (true, true);
        self.faults.retain(|fault| fault.origin != origin);
        self.faults.push(fault);
        self.start_drain(reason, false, since);
        let event = Event::new(since, EventKind::Drained, reason);
        match (marked, origin) {
            (None, Origin::Sweep) => self.announce(event, Some(finding)),
            // The notifier was told before the record was lost.
            _ => event.add_to(&mut self.events),
        }
        if let Some((mark, context)) = marked {
            self.recover_repair(mark, context);
        }
    }

    /// Learns what others have done with the node.
    pub(super) fn follow_slurm(&mut self, state: &NodeState, context: &Context) {
        match (state.own_drain(), &mut self.drain) {
            (Some(reason), _) => self.adopt(reason, context.now, state.mark().zip(Some(context))),
            (None, Some(_)) if state.has_lost_reason() => {}
            // A retest lifts our drain inside a maintenance reservation, and may put it back.
            (None, Some(drain)) if state.is_out_of_use() || state.unknown_word().is_some() => {
                drain.is_taken_over = state
                    .reason()
                    .is_some_and(|now| !now.starts_with(&drain.reason));
                if drain.is_taken_over {
                    self.stop_repair(state.reason().unwrap_or_default(), context.now);
                }
            }
            (None, Some(_)) => {
                // The reboot may have lifted the drain, with nobody having read its reason.
                if self.is_rebooting_for_repair() {
                    self.faults
                        .iter_mut()
                        .for_each(|fault| fault.is_shown = false);
                }
                let how = match self.repair_stage() == Stage::Retesting && self.has_failed_sweep() {
                    true => "after a repair and a pair test",
                    false => "by scontrol or a retest",
                };
                self.note_return(how, context.now);
            }
            (None, None) => {}
        }
        self.drop_closed_faults();
    }
}
