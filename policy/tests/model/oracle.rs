//! What the record owes, going only by what has happened to the node.

use std::collections::{BTreeMap, BTreeSet};

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    Mount,
    Remap,
    Slow,
    Corrupt,
    Ecc,
    Xid,
    Restore,
}

use Kind::*;

pub const KINDS: [Kind; 7] = [Mount, Remap, Slow, Corrupt, Ecc, Xid, Restore];

impl Kind {
    pub fn is_hard(self) -> bool {
        !matches!(self, Mount | Slow)
    }

    pub fn is_event(self) -> bool {
        matches!(self, Ecc | Xid)
    }

    /// Its message is its name.
    pub fn finding(self, verdict: Verdict) -> Finding {
        let (check, subject, remedy) = match self {
            Mount => ("host", "/scratch", Remedy::None),
            Remap => ("gpu", "0000:38:00", Remedy::Replace),
            Slow | Corrupt => ("bandwidth", "all_reduce", Remedy::None),
            Ecc => ("kernel-log", "0000:18:00", Remedy::ResetGpu),
            Xid => ("kernel-log", "0000:28:00", Remedy::Reboot),
            Restore => ("lease", "", Remedy::Reboot),
        };
        let has_failed = verdict == Verdict::Fail;
        let name = if has_failed {
            format!("{self:?}")
        } else {
            verdict.to_string()
        };
        let mut finding = Finding::new(check, verdict, &name, &name).about(subject);
        (finding.hard, finding.event) =
            (has_failed && self.is_hard(), has_failed && self.is_event());
        finding.diagnose(Advice::hardware(remedy, ""))
    }

    pub fn named_in(reason: &str) -> Kind {
        let is_named = |kind: &Kind| reason.contains(&format!("{kind:?}"));
        KINDS.into_iter().find(is_named).expect(reason)
    }
}

#[derive(Clone, Debug, Default)]
pub struct Oracle {
    /// Confirmed, and not closed since. The node must not be in service without a good reason.
    pub owed: BTreeSet<Kind>,
    /// A drain for these would not rest on stale evidence, if they are hard.
    pub standing: BTreeSet<Kind>,
    /// Seen by the input that is being handled.
    pub seen: BTreeSet<Kind>,
    /// Confirmed by the input that is being handled.
    pub fresh: BTreeSet<Kind>,
    /// Those that a reason of ours has told of.
    pub shown: BTreeSet<Kind>,
    /// Those of them whose drain the record has seen stand.
    pub surely_shown: BTreeSet<Kind>,
    /// The node has been returned and has not noticed, so it may take these for the old faults.
    pub excused: BTreeSet<Kind>,
    /// Then Slurm may lift our drain with nobody having read it.
    pub had_reboot_pending: bool,
    /// Since when every stored run of this boot has seen the fault.
    pub seen_since: BTreeMap<Kind, u64>,
}

impl Oracle {
    pub fn confirm(&mut self, kind: Kind) {
        self.standing.insert(kind);
        self.fresh.insert(kind);
        if !self.excused.contains(&kind) {
            self.owed.insert(kind);
        }
    }

    pub fn close(&mut self, kind: Kind) {
        for set in [&mut self.owed, &mut self.standing] {
            set.remove(&kind);
        }
        self.seen_since.remove(&kind);
    }

    pub fn reboot(&mut self) {
        [Ecc, Xid, Restore]
            .into_iter()
            .for_each(|kind| self.remedy(kind));
        self.standing.clear();
        self.seen_since.clear();
    }

    /// The same event after its remedy is a new one, of which no reason has told.
    pub fn remedy(&mut self, kind: Kind) {
        self.close(kind);
        if kind.is_event() {
            for set in [&mut self.shown, &mut self.surely_shown, &mut self.excused] {
                set.remove(&kind);
            }
        }
    }

    /// An administrator has returned the node.
    pub fn resume(&mut self) {
        self.owed.retain(|kind| !self.shown.contains(kind));
        self.excused.extend(&self.shown);
    }

    /// The record has seen the node in service. What it was drained for must not drain it again.
    pub fn notice_return(&mut self, now: u64) {
        // A soft failure of a passive check must last for its whole time again.
        self.fresh.remove(&Mount);
        self.seen_since = self.seen.iter().map(|kind| (*kind, now)).collect();
        self.owed.retain(|kind| *kind != Mount);
        let is_new = |kind: &Kind| !kind.is_event() && self.fresh.contains(kind);
        self.owed
            .extend(self.fresh.iter().filter(|kind| is_new(kind)));
        let may_keep = std::mem::take(&mut self.had_reboot_pending);
        self.standing
            .retain(|kind| may_keep || !self.surely_shown.contains(kind) || is_new(kind));
        (self.shown, self.surely_shown, self.excused) = Default::default();
    }

    pub fn has_evidence_for(&self, kind: Kind) -> bool {
        self.fresh.contains(&kind) && !kind.is_event()
            || (kind.is_hard() && self.standing.contains(&kind))
    }
}
