//! The times in which nodes were out of service, from slurmdbd's node events and the summaries.

use std::collections::BTreeMap;

use gpuwarden_policy::node_state::{NodeState, REASON_PREFIX};
use gpuwarden_policy::record::reason;
use gpuwarden_policy::repair_mark::MarkStage;
use gpuwarden_policy::summary::PastDrain;
use gpuwarden_policy::text::one_line;

use crate::status::Listed;

/// For `sacctmgr show event`. The reason is free text, so it comes last.
pub const EVENT_FORMAT: &str = "format=NodeName,Start,End,State,Reason";

/// Seconds. A node's own times and slurmdbd's differ by up to a health check.
const SLACK: u64 = 600;

/// One unbroken time out of service.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Outage {
    pub node: String,
    pub start: u64,
    /// `None` while it lasts.
    pub end: Option<u64>,
    /// gpuwarden drained the node.
    pub is_ours: bool,
    /// The first reason, without a repair's mark.
    pub reason: String,
    /// `CHECK:CODE`, where it is known.
    pub fault: String,
    pub note: String,
    /// Each stage that its repair went through, with the time.
    pub stages: Vec<(u64, MarkStage)>,
}

/// slurmdbd begins a new event whenever the state or the reason changes, so those that touch are joined.
pub fn parse(events: &str) -> BTreeMap<String, Vec<Outage>> {
    let mut rows = Vec::new();
    for line in events.lines() {
        let [node, start, end, state, reason] = Vec::from_iter(line.splitn(5, '|'))[..] else {
            continue;
        };
        let state = state.to_lowercase();
        // A node that Slurm has powered down, or has yet to get, is not out of order.
        let is_outage = [
            "down", "drain", "drng", "fail", "inval", "reboot", "boot", "maint",
        ]
        .iter()
        .any(|word| state.starts_with(word))
            && !state.ends_with(['~', '%'])
            || reason.starts_with(REASON_PREFIX);
        if let (Ok(start), true) = (start.parse::<u64>(), is_outage && !node.is_empty()) {
            rows.push((
                one_line(node, 253),
                start,
                end.parse::<u64>().ok().filter(|it| *it > 0),
                one_line(reason, 600),
            ));
        }
    }
    rows.sort_by_key(|(_, start, end, _)| (*start, end.unwrap_or(u64::MAX)));
    let mut by_node = BTreeMap::<String, Vec<Outage>>::new();
    for (node, start, end, reason) in rows {
        let state = NodeState::new("drain", &reason);
        let outages = by_node.entry(node.clone()).or_default();
        let (ours, end) = (state.own_drain(), end.map(|end| end.max(start)));
        // A pair test lifts the drain for a moment, and the repair's mark shows that it is the same one.
        let is_same = |last: &Outage| {
            last.end.is_none_or(|end| start <= end) && (last.is_ours || ours.is_none())
                || (last.is_ours
                    && state
                        .mark()
                        .zip(last.end)
                        .is_some_and(|(mark, end)| mark.drained_at < end))
        };
        if !outages.last().is_some_and(is_same) {
            outages
                .last_mut()
                .into_iter()
                .for_each(|last| last.end = last.end.or(Some(start)));
            outages.push(Outage {
                node,
                start,
                is_ours: ours.is_some(),
                reason: ours.unwrap_or(&reason).to_owned(),
                ..Outage::default()
            });
        }
        let outage = outages.last_mut().expect("one was just added");
        outage.end = end;
        outage.learn(&state, start);
    }
    by_node
}

impl Outage {
    fn learn(&mut self, state: &NodeState, time: u64) {
        let mark = state.mark();
        let fault = state.own_drain().and_then(reason::fault_of_sweep);
        if self.fault.is_empty() {
            self.fault = fault
                .or(mark.map(|mark| mark.fault.clone()))
                .unwrap_or_default();
        }
        if let Some(mark) = mark.filter(|mark| {
            self.stages
                .last()
                .is_none_or(|(_, last)| *last != mark.stage)
        }) {
            self.stages.push((time, mark.stage));
        }
    }

    fn is_during(&self, drain: &PastDrain) -> bool {
        self.is_ours
            && self.start <= drain.until.unwrap_or(u64::MAX)
            && drain.at <= self.end.map_or(u64::MAX, |end| end.saturating_add(SLACK))
    }

    /// Its fault, or else its reason without the figures that differ from node to node.
    pub fn kind(&self) -> String {
        if !self.fault.is_empty() && !self.fault.starts_with("drain:") {
            return self.fault.clone();
        }
        let words = Vec::from_iter(
            self.reason
                .trim_start_matches(REASON_PREFIX)
                .split_whitespace(),
        );
        let is_kept = |at: &usize| {
            !words[*at].contains(|c: char| c.is_ascii_digit())
                || (*at > 0 && words[at - 1].ends_with("Xid"))
        };
        one_line(
            &Vec::from_iter((0..words.len()).filter(is_kept).map(|at| words[at])).join(" "),
            60,
        )
    }
}

/// Adds what the node's summary and its present state say. slurmdbd hears of a drain only once the
/// node's jobs have ended, and without slurmdbd there is nothing else.
pub fn complete(outages: &mut Vec<Outage>, node: &Listed) {
    let mut unmatched = Vec::from_iter(node.summary().into_iter().flat_map(|it| &it.drains));
    let is_drained = node.state.own_drain().is_some();
    let mut next = 0;
    while next < outages.len() {
        let (outage, later) = outages[next..].split_first_mut().expect("it is not empty");
        next += 1;
        let during = (0..unmatched.len()).filter(|at| outage.is_during(unmatched[*at]));
        let Some(at) = during.min_by_key(|at| unmatched[*at].at.abs_diff(outage.start)) else {
            continue;
        };
        let drain = unmatched.remove(at);
        outage.note = drain.note.clone();
        if outage.fault.is_empty() {
            outage.fault = drain.fault.clone();
        }
        // A retest or an acceptance test lifts the drain for a time, and only the node knows that it went on.
        let is_part = |it: &&mut Outage| it.is_ours && drain.until.is_none_or(|end| it.start < end);
        let mut parts = 0;
        for part in later.iter_mut().take_while(is_part) {
            (outage.end, parts) = (part.end, parts + 1);
            outage.stages.append(&mut part.stages);
        }
        if drain.until.is_none() && node.reserved_at.is_some() {
            outage.end = None;
        }
        outages.drain(next..next + parts);
    }
    let summary_at = node.summary().map(|summary| summary.at);
    for drain in unmatched {
        outages.push(Outage {
            node: node.name.clone(),
            start: drain.at,
            // If it was returned by hand, its last summary is all that is known of when.
            end: drain
                .until
                .or(summary_at.filter(|_| !is_drained && node.reserved_at.is_none()))
                .map(|end| end.max(drain.at)),
            is_ours: true,
            reason: node
                .state
                .own_drain()
                .filter(|_| drain.until.is_none())
                .unwrap_or(&drain.fault)
                .to_owned(),
            fault: drain.fault.clone(),
            note: drain.note.clone(),
            stages: Vec::new(),
        });
    }
    outages.sort_by_key(|outage| outage.start);
    if let (Some(reason), Some(at)) = (
        node.state.own_drain().or(node.state.reason()),
        node.reason_at,
    ) {
        if outages.last().is_none_or(|last| last.end.is_some()) {
            outages.push(Outage {
                node: node.name.clone(),
                start: node.state.mark().map_or(at, |mark| mark.drained_at),
                is_ours: is_drained,
                reason: reason.to_owned(),
                ..Outage::default()
            });
        }
        outages
            .last_mut()
            .into_iter()
            .for_each(|last| last.learn(&node.state, at));
    }
}
