//! The runs in nccl-tests logs, each beside others of its kind.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::text::counted;
use gpuwarden_policy::units::Size;

use super::axis::{limit_key, percent};
use super::{Few, grouped};
use crate::report::input::{Judged, Results};

const MOST_KINDS: usize = 12;
const MOST_RUNS: usize = 40;

pub struct Runs<'a> {
    pub title: String,
    /// The largest size that most of them ran.
    pub size: Option<Size>,
    pub rows: Few<Row<'a>>,
}

pub struct Row<'a> {
    pub name: &'a str,
    pub finding: &'a Finding,
    /// Its figure at the size, and that in percent of the best.
    pub figures: Option<(f64, f64)>,
}

/// "all_reduce, 16 ranks on 2 nodes".
pub fn title(judged: &Judged) -> String {
    let (subject, ranks) = (&judged.finding.subject, &judged.run.ranks);
    ranks.count.map_or(subject.clone(), |count| {
        let nodes = counted(ranks.hosts.len(), "node");
        format!("{subject}, {} on {nodes}", counted(count, "rank"))
    })
}

/// Groups the runs that can share a chart and a limit. The groups with the worst verdicts come first.
pub fn alike(results: &Results) -> Vec<Vec<&Judged>> {
    let mut all = Vec::new();
    for kind in grouped(&results.runs, |judged| title(judged)) {
        let limit = |judged: &&Judged| limit_key(judged.finding.measured);
        let own = |judged: &&Judged| Some(limit(judged)).filter(|key| !key.is_empty());
        // A run that was cut short has no limit, so it is grouped with the complete runs of its kind.
        let usual = kind.iter().find_map(own);
        all.extend(grouped(kind, |judged| own(judged).or(usual.clone())));
    }
    let worst = |runs: &Vec<&Judged>| runs.iter().map(|it| it.finding.verdict).max();
    all.sort_by_cached_key(|runs| Reverse(worst(runs).max(Some(Verdict::Pass))));
    all
}

pub fn of(results: &Results) -> Few<Runs<'_>> {
    Few::of(alike(results), MOST_KINDS, |runs| compare(&runs))
}

fn compare<'a>(runs: &[&'a Judged]) -> Runs<'a> {
    let curves: Vec<_> = runs.iter().map(|judged| judged.curve()).collect();
    let mut counts = BTreeMap::<u64, usize>::new();
    for point in curves.iter().flatten() {
        *counts.entry(point.size_bytes).or_default() += 1;
    }
    let drawn = curves.iter().filter(|curve| !curve.is_empty()).count();
    let mut shared = counts.into_iter().rev();
    let size = shared.find(|(_, count)| *count > 1 && 2 * count > drawn);
    let size = size.map(|(size, _)| size);
    let figures = curves.iter().map(|curve| {
        let point = curve.iter().find(|point| Some(point.size_bytes) == size);
        point.map(|point| point.busbw)
    });
    let best = figures.clone().flatten().fold(0.0, f64::max);
    let rows = runs.iter().zip(figures).map(|(judged, busbw)| Row {
        name: &judged.name,
        finding: &judged.finding,
        figures: busbw.map(|busbw| (busbw, percent(busbw / best))),
    });
    let mut rows: Vec<Row> = rows.collect();
    if rows.len() > MOST_RUNS {
        let share = |row: &Row| row.figures.map_or(0.0, |(_, share)| share);
        rows.sort_by(|a, b| share(a).total_cmp(&share(b)));
        rows.sort_by_key(|row| Reverse(row.finding.verdict));
    }
    Runs {
        title: title(runs[0]),
        size: size.map(Size),
        rows: Few::of(rows, MOST_RUNS, |row| row),
    }
}
