//! The share of the nodes that were out of service, over time.

use gpuwarden_policy::text::timestamp;

use super::super::axis::{Axis, Tick, percent};
use super::super::words;
use crate::history::History;

const BARS: u64 = 60;

pub struct Chart {
    pub x: Axis,
    pub y: Axis,
    pub bars: Vec<Bar>,
    /// In percent of the period's node time, rounded down.
    pub available: String,
    /// The node-hours that gpuwarden's drains took, and those that other outages took.
    pub lost: [String; 2],
}

/// gpuwarden's drains are at the bottom, and the other outages on top of them.
pub struct Bar {
    pub left: f64,
    pub width: f64,
    /// The top and the height of each.
    pub parts: [(f64, f64); 2],
    pub note: String,
}

pub fn of(history: &History, nodes: usize) -> Chart {
    let period = (history.end - history.start).max(1) as f64;
    let step = period / BARS as f64;
    let mut lost = vec![[0.0; 2]; BARS as usize];
    for outage in &history.outages {
        let since_start =
            |time: u64| time.clamp(history.start, history.end) as f64 - history.start as f64;
        let (from, to) = (
            since_start(outage.start),
            since_start(outage.end.unwrap_or(history.end)),
        );
        for (at, seconds) in lost
            .iter_mut()
            .enumerate()
            .take((to / step) as usize + 1)
            .skip((from / step) as usize)
        {
            let overlap = to.min((at + 1) as f64 * step) - from.max(at as f64 * step);
            seconds[usize::from(!outage.is_ours)] += overlap.max(0.0);
        }
    }
    let share = |seconds: f64| 100.0 * seconds / (step * nodes.max(1) as f64);
    let most = lost
        .iter()
        .map(|[ours, others]| share(ours + others))
        .fold(0.0, f64::max);
    let y = Axis::linear(0.0, most.max(0.1), 0.01).upright();
    let bar = |(at, [ours, others]): (usize, &[f64; 2])| {
        let (middle, top) = (y.at(share(*ours)), y.at(share(ours + others)));
        let from = words::minute(history.start + (at as f64 * step) as u64);
        Bar {
            left: percent(at as f64 / BARS as f64),
            width: percent(1.0 / BARS as f64),
            parts: [
                (middle, percent(1.0 - middle / 100.0)),
                (top, percent((middle - top) / 100.0)),
            ],
            note: format!(
                "From {from}: {:.2}% drained by gpuwarden, {:.2}% out for other reasons",
                share(*ours),
                share(*others)
            ),
        }
    };
    let total = [0, 1].map(|part| lost.iter().map(|it| it[part]).sum::<f64>());
    let available = 100.0 - share(total[0] + total[1]) / BARS as f64;
    Chart {
        x: times(history.start, history.end),
        bars: lost
            .iter()
            .enumerate()
            .filter(|(_, it)| it[0] + it[1] > 0.0)
            .map(bar)
            .collect(),
        available: format!(
            "{:.2}%",
            (available.max(0.0) * 100.0 + 1e-6).floor() / 100.0
        ),
        lost: total.map(|seconds| format!("{:.1}", seconds / 3600.0)),
        y,
    }
}

/// At most four round times, in UTC.
fn times(start: u64, end: u64) -> Axis {
    const DAY: u64 = 86_400;
    let steps = [
        60,
        300,
        900,
        3600,
        3 * 3600,
        6 * 3600,
        12 * 3600,
        DAY,
        2 * DAY,
        4 * DAY,
    ];
    let rough = (end - start).div_ceil(4).max(1);
    let step = steps
        .into_iter()
        .find(|step| *step >= rough)
        .unwrap_or(rough.next_multiple_of(DAY));
    let mut axis = Axis {
        low: start as f64,
        high: end as f64,
        is_log: false,
        ticks: Vec::new(),
    };
    for time in (start.next_multiple_of(step)..=end).step_by(step as usize) {
        let label = timestamp(time)[if step < DAY { 11..16 } else { 5..10 }].to_owned();
        let at = axis.at(time as f64);
        axis.ticks.push(Tick { at, label });
    }
    axis
}
