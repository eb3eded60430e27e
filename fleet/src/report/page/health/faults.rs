//! The period's drains: by kind, by the time until the node returned, and by node.

use std::cmp::Reverse;

use gpuwarden_policy::text::lasting;

use super::super::axis::percent;
use super::super::{Few, grouped, spread, words};
use crate::history::{History, Outage};

const MOST_KINDS: usize = 12;
const MOST_OFFENDERS: usize = 15;

pub struct Kind {
    pub name: String,
    pub drains: usize,
    pub nodes: usize,
    /// Its share of the commonest kind's drains, in percent.
    pub width: f64,
    pub hours: String,
}

pub struct Returns {
    /// A range of times, its number of drains, and the width of its bar.
    pub rows: Vec<(&'static str, usize, f64)>,
    pub median: Option<String>,
}

pub struct Offender<'a> {
    pub node: &'a str,
    pub drains: usize,
    pub kinds: String,
    pub hours: String,
    pub last: String,
}

/// Only the part that lies within the period.
fn hours(drains: &[&Outage], history: &History) -> String {
    let seconds = |it: &&Outage| {
        it.end
            .unwrap_or(history.end)
            .min(history.end)
            .saturating_sub(it.start.max(history.start))
    };
    format!(
        "{:.1}",
        drains.iter().map(seconds).sum::<u64>() as f64 / 3600.0
    )
}

pub fn kinds(history: &History) -> Few<Kind> {
    let mut kinds = grouped(history.drains(), |drain| drain.kind());
    kinds.sort_by_key(|drains| Reverse(drains.len()));
    let most = kinds.first().map_or(1, Vec::len);
    Few::of(kinds, MOST_KINDS, |drains| Kind {
        name: drains[0].kind(),
        drains: drains.len(),
        nodes: grouped(&drains, |drain| &drain.node).len(),
        width: percent(drains.len() as f64 / most as f64),
        hours: hours(&drains, history),
    })
}

pub fn returns(history: &History) -> Returns {
    const RANGES: [(&str, u64); 6] = [
        ("Under 10 min", 600),
        ("10 min to 1 h", 3600),
        ("1 to 6 h", 6 * 3600),
        ("6 to 24 h", 86_400),
        ("1 to 7 days", 7 * 86_400),
        ("Over 7 days", u64::MAX),
    ];
    let times = Vec::from_iter(
        history
            .drains()
            .filter_map(|it| Some(it.end?.saturating_sub(it.start))),
    );
    let mut counts = RANGES.map(|(name, _)| (name, 0)).to_vec();
    for time in &times {
        counts[RANGES
            .partition_point(|(_, below)| below <= time)
            .min(RANGES.len() - 1)]
        .1 += 1;
    }
    counts.push(("Still drained", history.drains().count() - times.len()));
    let most = counts.iter().map(|(_, count)| *count).max().unwrap_or(0);
    Returns {
        rows: counts
            .into_iter()
            .map(|(name, count)| (name, count, percent(count as f64 / most as f64)))
            .collect(),
        median: spread(times.iter().map(|time| *time as f64))
            .map(|[_, median, _]| lasting(median as u64)),
    }
}

pub fn offenders(history: &History) -> Few<Offender<'_>> {
    let mut nodes = grouped(history.drains(), |drain| &drain.node);
    nodes.retain(|drains| drains.len() > 1);
    nodes.sort_by_key(|drains| Reverse(drains.len()));
    Few::of(nodes, MOST_OFFENDERS, |drains| {
        let mut kinds = grouped(drains.iter().map(|drain| drain.kind()), String::clone);
        kinds.sort_by_key(|same| Reverse(same.len()));
        let named = kinds
            .iter()
            .take(3)
            .map(|same| format!("{} ({})", same[0], same.len()));
        Offender {
            node: &drains[0].node,
            drains: drains.len(),
            kinds: Vec::from_iter(named).join(", "),
            hours: hours(&drains, history),
            last: words::minute(drains[drains.len() - 1].start),
        }
    })
}
