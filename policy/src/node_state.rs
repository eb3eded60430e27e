//! A node's state in Slurm, as sinfo prints it.

use std::collections::BTreeMap;

pub use crate::repair_mark::REASON_PREFIX;
use crate::repair_mark::{Mark, MarkStage, SLURMS_WORDS};

/// For `sinfo --Format`. The reason is free text, so it comes last.
pub const SINFO_FORMAT: &str = "NodeList:|,StateComplete:|,Reason:";

pub type Cluster = BTreeMap<String, NodeState>;

/// What a state or a flag means for us.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Meaning {
    Ordinary,
    /// An administrator or Slurm has taken the node out of use.
    OutOfUse,
    /// The node is starting, or will stop once its jobs end. Jobs can still be sent to it.
    Changing,
    /// Slurm considers the node to be off, or shutting down.
    Off,
}

/// Every state and flag from Slurm 22.05 to 26.05.
fn meaning(word: &str) -> Option<Meaning> {
    Some(match word {
        "idle" | "allocated" | "mixed" | "completing" | "drain" | "reserved" | "planned"
        | "blocked" | "cloud" | "dynamic" | "dynamic_norm" | "dynamic_future"
        // This flag lingers briefly after an undrain, and the node is clearly up if this code runs.
        | "not_responding" => Meaning::Ordinary,
        "down" | "error" | "fail" | "maintenance" | "invalid_reg" | "external" | "perfctrs" => {
            Meaning::OutOfUse
        }
        "unknown" | "resume" | "reboot_requested" | "power_down" | "power_up" | "powering_up" => {
            Meaning::Changing
        }
        "future" | "reboot_issued" | "powering_down" | "powered_down" => Meaning::Off,
        _ => return None,
    })
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct NodeState {
    /// Such as `idle+drain`.
    pub state: String,
    /// Slurm 24.11 keeps the reason after an undrain, so it counts only with the drain flag.
    reason: String,
    /// The repair's mark in the reason, and the reason without it.
    marked: Option<(Mark, String)>,
}

/// Every node in sinfo's output, by name.
pub fn parse_sinfo(output: &str) -> Cluster {
    let mut nodes = BTreeMap::new();
    for line in output.lines() {
        // A node has a line per partition, and a reason with newlines adds stray lines.
        if let [name, state, reason] = line.splitn(3, '|').map(str::trim).collect::<Vec<_>>()[..] {
            nodes
                .entry(name.to_owned())
                .or_insert(NodeState::new(state, reason));
        }
    }
    nodes
}

impl NodeState {
    pub fn new(state: &str, reason: &str) -> NodeState {
        NodeState {
            state: state.to_lowercase(),
            reason: reason.to_owned(),
            marked: Mark::split(reason),
        }
    }

    fn words(&self) -> impl Iterator<Item = &str> {
        self.state.split('+').map(|word| word.trim_end_matches('*'))
    }

    fn has(&self, word: &str) -> bool {
        self.words().any(|own| own == word)
    }

    /// A job is on the node, or its epilog still is.
    pub fn is_busy(&self) -> bool {
        ["allocated", "mixed", "completing"]
            .iter()
            .any(|word| self.has(word))
    }

    /// A job could start at once, or as soon as an epilog has ended.
    pub fn is_free(&self) -> bool {
        self.has("idle")
    }

    /// A state or flag that gpuwarden does not know, probably from a newer Slurm.
    pub fn unknown_word(&self) -> Option<&str> {
        self.words().find(|word| meaning(word).is_none())
    }

    /// The node is drained, down or in maintenance, no matter who did it.
    pub fn is_out_of_use(&self) -> bool {
        self.has("drain") || self.words().any(|w| meaning(w) == Some(Meaning::OutOfUse))
    }

    /// Why a job cannot start on the node, however long it waits. `is_reserved` means that the job
    /// is in the node's reservation, which lets it run during maintenance.
    pub fn refuses_jobs(&self, is_reserved: bool) -> Option<String> {
        let bars = |word: &str| match word {
            "drain" => true,
            "maintenance" | "reserved" => !is_reserved,
            _ => meaning(word) != Some(Meaning::Ordinary),
        };
        let reason = self.reason().map(|reason| format!(" ({reason})"));
        self.words()
            .any(bars)
            .then(|| format!("it is {}{}", self.state, reason.unwrap_or_default()))
    }

    /// Slurm's reason, if the state is one that has a reason.
    pub fn reason(&self) -> Option<&str> {
        let has_one = ["drain", "down", "fail"].iter().any(|word| self.has(word));
        has_one.then_some(&self.reason)
    }

    /// The drain reason without a repair's mark, if gpuwarden drained the node.
    pub fn own_drain(&self) -> Option<&str> {
        match &self.marked {
            // Before 23.11, a reboot that times out drops the drain flag and leaves the node down.
            Some((mark, reason)) if mark.stage == MarkStage::Rebooting => {
                self.reason().map(|_| &**reason)
            }
            Some((_, reason)) => self.has("drain").then_some(reason),
            None => (self.has("drain") && self.reason.starts_with(REASON_PREFIX))
                .then_some(&self.reason),
        }
    }

    /// The node is drained, and a second reboot has left only [`SLURMS_WORDS`] of its reason.
    pub fn has_lost_reason(&self) -> bool {
        let is_slurms = |part: &str| SLURMS_WORDS.contains(&&*format!(" : {part}"));
        self.has("drain") && self.reason.split(" : ").all(is_slurms)
    }

    /// The mark on our drain.
    pub fn mark(&self) -> Option<&Mark> {
        self.own_drain()
            .and(self.marked.as_ref())
            .map(|(mark, _)| mark)
    }

    /// A job is running, and not only ending.
    pub fn has_running_job(&self) -> bool {
        self.has("allocated") || self.has("mixed")
    }

    pub fn is_drained(&self) -> bool {
        self.has("drain")
    }

    pub fn is_failed(&self) -> bool {
        self.has("fail")
    }

    pub fn is_down(&self) -> bool {
        self.has("down")
    }

    pub fn is_in_maintenance(&self) -> bool {
        self.has("maintenance")
    }

    /// Slurm has switched the node off, or does not expect it yet.
    pub fn is_powered_off(&self) -> bool {
        ["future", "powering_down", "powered_down"]
            .iter()
            .any(|word| self.has(word))
    }

    /// Slurm has had the node reboot, and it has not registered since.
    pub fn is_rebooting_now(&self) -> bool {
        self.has("reboot_issued")
    }

    /// Any change to a node that is in service makes Slurm forget the reason for its pending reboot.
    pub fn would_lose_reason(&self) -> bool {
        self.reboot_reason().is_some() && self.reason().is_none()
    }

    /// The state without the flag that lingers for a moment after every undrain.
    pub fn settled(&self) -> String {
        let words = self
            .words()
            .filter(|word| *word != "not_responding" || self.is_down());
        Vec::from_iter(words).join("+")
    }

    /// slurmd has reported less than slurm.conf promises, such as fewer GPUs.
    pub fn is_invalid(&self) -> bool {
        self.has("invalid_reg")
    }

    /// A reboot was asked for, and the node has not registered since.
    pub fn is_rebooting(&self) -> bool {
        self.has_reboot_pending() || self.is_rebooting_now()
    }

    /// As [`hands_off`](Self::hands_off), for a node that our own reboot may have left down or failed.
    pub fn hands_off_after_reboot(&self) -> Option<String> {
        self.hands_off_but_for(&["down", "fail"])
    }

    /// The same for a node that we have put in a maintenance reservation.
    pub fn hands_off_in_reservation(&self) -> Option<String> {
        self.hands_off_but_for(&["maintenance"])
    }

    fn hands_off_but_for(&self, ours: &[&str]) -> Option<String> {
        let words = self.words().filter(|word| !ours.contains(word));
        let rest = Vec::from_iter(["drain"].into_iter().chain(words)).join("+");
        NodeState::new(&rest, &self.reason)
            .hands_off()
            .and(self.hands_off())
    }

    /// The reason with which to put back a drain that was lifted for a retest. `None` if the node
    /// is drained already.
    ///
    /// A node that is only down needs the drain too, since ReturnToService could put it back in
    /// service. Its existing reason is kept in front, so gpuwarden does not treat the drain as its own.
    pub fn reason_to_drain_again(&self, lifted: &str) -> Option<String> {
        (!self.has("drain")).then(|| match self.reason() {
            Some(theirs) if theirs != lifted => format!("{theirs}; {lifted}"),
            _ => lifted.to_owned(),
        })
    }

    /// Whether gpuwarden drained the node with this reason. Only the start is compared, because
    /// Slurm and administrators append to a reason.
    pub fn has_reason(&self, ours: &str) -> bool {
        self.own_drain()
            .is_some_and(|reason| reason.starts_with(ours))
    }

    pub fn has_reboot_pending(&self) -> bool {
        self.has("reboot_requested")
    }

    /// What an administrator gave `scontrol reboot` as the reason.
    pub fn reboot_reason(&self) -> Option<&str> {
        let is_theirs =
            !["", "none"].contains(&&*self.reason) && !self.reason.starts_with(REASON_PREFIX);
        (self.has_reboot_pending() && is_theirs).then_some(&self.reason)
    }

    /// Why we must not benchmark or undrain the node at present.
    pub fn hands_off(&self) -> Option<String> {
        self.obstacle_beyond(&[Meaning::Ordinary])
    }

    /// Why we must not drain it at present. A node that can be given jobs can be drained.
    pub fn obstacle_to_drain(&self) -> Option<String> {
        self.obstacle_beyond(&[Meaning::Ordinary, Meaning::Changing])
    }

    fn obstacle_beyond(&self, allowed: &[Meaning]) -> Option<String> {
        let state = &self.state;
        if let Some(word) = self.unknown_word() {
            Some(format!(
                "its state is {state}, and gpuwarden does not know {word:?}"
            ))
        } else if self
            .words()
            .flat_map(meaning)
            .any(|own| !allowed.contains(&own))
        {
            Some(format!("its state is {state}"))
        } else if self.has("drain") && self.own_drain().is_none() {
            Some(format!("somebody else drained it ({})", self.reason))
        } else {
            None
        }
    }
}
