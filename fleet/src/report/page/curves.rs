//! Bandwidth against message size: a line for each of a few runs, and a band for the rest.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashSet};

use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::text::{counted, one_line};
use gpuwarden_policy::units::Size;

use super::axis::{Axis, Limits, limit_figures, limit_key};
use super::{Few, Figure, grouped, runs, spread, words};
use crate::report::LatestResults;
use crate::sweep::{Point, Purpose};

const MOST_CHARTS: usize = 12;
const MOST_POINTS: usize = 48;
/// A shape for each line: circle, square, triangle, diamond, inverted triangle.
const MARKS: [&str; 5] = [
    "M-3.5 0a3.5 3.5 0 1 0 7 0a3.5 3.5 0 1 0-7 0",
    "M-3-3h6v6h-6z",
    "M0-4.5l4 7.5h-8z",
    "M0-4.5l4.5 4.5-4.5 4.5-4.5-4.5z",
    "M0 4.5l4-7.5h-8z",
];

pub struct Chart {
    pub title: String,
    pub x: Axis,
    pub y: Axis,
    pub limits: Limits,
    /// The size at which the limit is judged.
    pub judged: Option<Size>,
    pub lines: Vec<Line>,
    pub band: Option<Band>,
    /// For each size, every line's figure and then the band's median.
    pub figures: Vec<(Size, Vec<String>)>,
}

pub struct Line {
    pub name: String,
    pub verdict: Verdict,
    pub mark: &'static str,
    pub points: Vec<(f64, f64)>,
}

pub struct Band {
    pub name: String,
    pub outline: Vec<(f64, f64)>,
    pub median: Vec<(f64, f64)>,
}

struct Curve<'a> {
    title: String,
    name: String,
    finding: &'a Finding,
    points: Vec<Point>,
}

pub fn of(latest: &LatestResults) -> Few<Chart> {
    let pairs = grouped(pairs(latest), |curve| {
        (curve.title.clone(), limit_key(curve.finding.measured))
    });
    let logs = runs::alike(latest.results).into_iter().map(|runs| {
        let curves = runs.iter().map(|judged| Curve {
            title: runs::title(judged),
            name: judged.name.clone(),
            finding: &judged.finding,
            points: judged.curve(),
        });
        curves.filter(|curve| !curve.points.is_empty()).collect()
    });
    let pairs = pairs.into_iter().map(|curves| (curves, "pair"));
    let all = pairs.chain(logs.map(|curves| (curves, "run")));
    let all = all.filter(|(curves, _)| !curves.is_empty());
    Few::of(all, MOST_CHARTS, |(curves, noun)| chart(curves, noun))
}

/// The curves of the sweeps' pairs. A slow pair is left out once its nodes were retested with other
/// partners, since it would show the good node as slow.
fn pairs<'a>(latest: &LatestResults<'a>) -> Vec<Curve<'a>> {
    let mut curves = Vec::new();
    for (index, sweep) in latest.results.sweeps.iter().enumerate() {
        let mut tried_again = HashSet::new();
        for trial in sweep.trials.iter().rev() {
            let [first, second] = &trial.nodes[..] else {
                continue;
            };
            let sized = trial.curve.iter().filter(|point| point.size_bytes > 0);
            let points: Vec<Point> = sized.copied().collect();
            let Some(node) = latest.node(first).filter(|_| !points.is_empty()) else {
                continue;
            };
            let is_stale = match trial.purpose {
                Purpose::Suspect => !tried_again.insert(first),
                Purpose::Pair => tried_again.contains(first) || tried_again.contains(second),
                Purpose::Control | Purpose::Uplink | Purpose::Group => false,
            };
            if node.sweep != index || (is_stale && trial.finding.verdict > Verdict::Pass) {
                continue;
            }
            let switches = latest.switch_of(first).zip(latest.switch_of(second));
            let name = match (trial.purpose, switches) {
                (Purpose::Uplink, Some((from, to))) => format!("{from} to {to}"),
                (Purpose::Suspect, _) => format!("{first}, with {second}"),
                _ => format!("{first} and {second}"),
            };
            curves.push(Curve {
                title: format!("{}, in pairs", words::test_of(node.member)),
                name,
                finding: &trial.finding,
                points,
            });
        }
    }
    curves.reverse();
    curves
}

/// At most `MOST_POINTS` evenly spaced items, always including the last.
fn thinned<T>(items: impl DoubleEndedIterator<Item = T> + ExactSizeIterator) -> Vec<T> {
    let step = items.len().div_ceil(MOST_POINTS).max(1);
    let mut kept: Vec<T> = items.rev().step_by(step).collect();
    kept.reverse();
    kept
}

/// Splits the curves into those drawn as lines and those pooled into the band, and labels the band.
fn divide<'a>(mut curves: Vec<Curve<'a>>, noun: &str) -> (Vec<Curve<'a>>, Vec<Curve<'a>>, String) {
    if curves.len() <= MARKS.len() {
        return (curves, Vec::new(), String::new());
    }
    let last = |curve: &Curve| curve.points.last().map_or(0.0, |point| point.busbw);
    curves.sort_by(|a, b| last(a).total_cmp(&last(b)));
    curves.sort_by_key(|curve| Reverse(curve.finding.verdict.max(Verdict::Pass)));
    let bad = curves.partition_point(|curve| curve.finding.verdict > Verdict::Pass);
    // The band is the standard to compare with, so slow runs stay out of it if any other is left.
    let lines = match bad {
        // With no limit there are no verdicts, so the three slowest get a line.
        0 if curves[0].finding.verdict == Verdict::Skip => 3,
        _ if bad == curves.len() => MARKS.len(),
        _ => bad,
    };
    let rest = curves.split_off(lines);
    let undrawn = curves.len().saturating_sub(MARKS.len());
    curves.truncate(MARKS.len());
    let other = if curves.is_empty() { "" } else { "other " };
    let mut name = format!(
        "Median and range of {}",
        counted(rest.len(), &format!("{other}{noun}"))
    );
    if undrawn > 0 {
        name += &format!(", without {undrawn} more that did not pass");
    }
    (curves, rest, name)
}

fn chart(curves: Vec<Curve>, noun: &str) -> Chart {
    let title = curves[0].title.clone();
    let measured = curves.iter().filter_map(|curve| curve.finding.measured);
    let limited = measured.filter(|measured| measured.fail_below.is_some());
    let limit = limited.min_by_key(|measured| measured.size_bytes);
    let points = || curves.iter().flat_map(|curve| &curve.points);
    let sizes: BTreeSet<u64> = points().map(|point| point.size_bytes).collect();
    let ends = sizes.first().zip(sizes.last()).unwrap_or((&1, &1));
    let x = Axis::sizes(*ends.0, *ends.1);
    let heights = points().map(|it| it.busbw).chain(limit_figures(limit));
    let y = Axis::linear(0.0, heights.fold(0.0, f64::max) * 1.08, 0.01).upright();
    let place = |size: u64, busbw: f64| (x.at(size as f64), y.at(busbw));

    let (drawn, rest, name) = divide(curves, noun);
    let mut pooled = BTreeMap::<u64, Vec<f64>>::new();
    for point in rest.iter().flat_map(|curve| &curve.points) {
        pooled
            .entry(point.size_bytes)
            .or_default()
            .push(point.busbw);
    }
    let pooled: BTreeMap<u64, [f64; 3]> = (pooled.into_iter())
        .filter_map(|(size, figures)| Some((size, spread(figures)?)))
        .collect();
    let edge = |which: usize| thinned(pooled.iter().map(|(size, it)| place(*size, it[which])));
    let band = (!rest.is_empty()).then(|| Band {
        name,
        outline: edge(0).into_iter().rev().chain(edge(2)).collect(),
        median: edge(1),
    });
    let row = |size: u64| {
        let lines = drawn.iter().map(|curve| {
            let point = curve.points.iter().find(|point| point.size_bytes == size);
            point.map(|point| point.busbw)
        });
        let median = band.as_ref().map(|_| pooled.get(&size).map(|it| it[1]));
        let cells = lines.chain(median).map(|it| it.map(|it| it.figure()));
        (Size(size), cells.map(Option::unwrap_or_default).collect())
    };
    let lines = drawn.iter().zip(MARKS).map(|(curve, mark)| Line {
        name: one_line(&curve.name, 200),
        verdict: curve.finding.verdict,
        mark,
        points: thinned(curve.points.iter().map(|it| place(it.size_bytes, it.busbw))),
    });
    Chart {
        title,
        limits: y.limits(limit),
        judged: limit.map(|it| Size(it.size_bytes)),
        lines: lines.collect(),
        figures: thinned(sizes.into_iter()).into_iter().map(row).collect(),
        band,
        x,
        y,
    }
}
