//! How the nodes of each kind are spread around their limit.

use std::collections::BTreeMap;

use gpuwarden_policy::finding::{Measured, Verdict};
use gpuwarden_policy::text::counted;
use gpuwarden_policy::units::Size;

use super::axis::{Axis, Limits, limit_figures, limit_key, percent};
use super::{Few, Figure, grouped, spread, words};
use crate::report::LatestResults;
use crate::sweep::Member;

const MOST_CHARTS: usize = 8;
const BINS: u32 = 50;

pub struct Chart {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    pub limits: Limits,
    pub bars: Vec<Bar>,
    pub nodes: usize,
    /// The slowest, the median and the fastest.
    pub spread: [f64; 3],
    pub below: Option<usize>,
}

pub struct Bar {
    pub left: f64,
    pub width: f64,
    pub top: f64,
    pub height: f64,
    /// Which side of the limits it is on.
    pub zone: Verdict,
    pub note: String,
}

pub fn of(latest: &LatestResults) -> Few<Chart> {
    let members = latest.nodes.iter().map(|node| node.member);
    let measured = members.filter_map(|member| Some((member, member.measured?)));
    let mut kinds = grouped(measured, |(member, measured)| {
        let limit = limit_key(Some(*measured));
        (words::test_of(member), measured.size_bytes, limit)
    });
    kinds.sort_by_key(|kind| std::cmp::Reverse(kind.len()));
    Few::of(kinds, MOST_CHARTS, |kind| chart(&kind))
}

fn chart(kind: &[(&Member, Measured)]) -> Chart {
    let (member, limit) = kind[0];
    let figures = || kind.iter().map(|(_, measured)| measured.busbw);
    let shown = spread(figures().chain(limit_figures(Some(limit))));
    let [low, _, high] = shown.unwrap_or_default();
    let x = Axis::linear(low * 0.97, high * 1.02, 0.01);

    // The limits are edges too, so that no bar lies on both sides of one.
    let width = (x.high - x.low) / f64::from(BINS);
    let limits: Vec<f64> = limit_figures(Some(limit)).collect();
    let even = (0..=BINS).map(|n| x.low + width * f64::from(n));
    let clear = |edge: &f64| limits.iter().all(|it| (edge - it).abs() > width / 2.0);
    let mut edges: Vec<f64> = even.filter(clear).chain(limits.clone()).collect();
    edges.sort_by(f64::total_cmp);
    let mut counts = BTreeMap::<usize, usize>::new();
    for busbw in figures() {
        let above = edges.partition_point(|edge| *edge <= busbw);
        *counts.entry(above).or_default() += 1;
    }
    let y = Axis::counts(counts.values().copied().max().unwrap_or(1)).upright();
    let bar = |(above, count): (usize, usize)| {
        let from = above.checked_sub(1).map_or(x.low, |below| edges[below]);
        let to = edges.get(above).copied().unwrap_or(x.high);
        let is_under = |limit: Option<f64>| limit.is_some_and(|limit| from < limit);
        let (top, nodes) = (y.at(count as f64), counted(count, "node"));
        Bar {
            left: x.at(from),
            width: percent((x.at(to) - x.at(from)) / 100.0),
            top,
            height: percent(1.0 - top / 100.0),
            zone: match (is_under(limit.fail_below), is_under(limit.warn_below)) {
                (true, _) => Verdict::Fail,
                (_, true) => Verdict::Warn,
                _ => Verdict::Pass,
            },
            note: format!("{nodes} from {} to {} GB/s", from.figure(), to.figure()),
        }
    };
    Chart {
        title: format!("{}, at {}", words::test_of(member), Size(limit.size_bytes)),
        limits: x.limits(Some(limit)),
        bars: counts.into_iter().map(bar).collect(),
        nodes: kind.len(),
        spread: spread(figures()).unwrap_or_default(),
        below: (limit.fail_below).map(|limit| figures().filter(|it| *it < limit).count()),
        x,
        y,
    }
}
