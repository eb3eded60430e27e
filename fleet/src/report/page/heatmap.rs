//! The straggler heatmap. The ranks around each origin get a row each, and the others share rows.
//! A cell that stands for several exchanges shows the slowest, so that no delay is lost.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt::Write;

use gpuwarden_policy::text::counted;
use gpuwarden_policy::units::{Rate, Size};

use super::axis::percent;
use super::{Few, words};
use crate::report::Results;
use crate::stragglers::{Heatmap, Lane, Stragglers};
use crate::sweep::rail_name;

const MOST_CHARTS: usize = 6;
const MOST_COLUMNS: usize = 96;
const MOST_ORIGINS: usize = 8;
const MOST_RAILS: usize = 32;
/// About this many ranks get a row of their own.
const OWN_ROWS: usize = 32;
/// Where each shade begins, in multiples of the threshold.
const SHADES: [f64; 3] = [1.0, 2.0, 4.0];

pub struct Chart {
    pub title: String,
    pub threshold: Rate,
    /// Where each shade begins, in milliseconds.
    pub shades: [Rate; 3],
    pub columns: usize,
    /// The numbers of the first and the last exchange. None if none was slow.
    pub span: Option<(u32, u32)>,
    pub exchanges: usize,
    /// The ranks at which delays began, those with the most delays first.
    pub origins: Few<String>,
    pub rails: Few<Rail>,
}

pub struct Rail {
    pub name: String,
    pub rows: Vec<Row>,
}

pub struct Row {
    pub name: String,
    pub is_pooled: bool,
    /// For each shade, a path through its columns.
    pub paths: [String; 3],
    /// Where delays began, in percent of the row.
    pub origins: Vec<f64>,
    pub slowest: String,
}

pub fn of(results: &Results) -> Few<Chart> {
    let mut all = Vec::new();
    for test in results.stragglers.iter().rev() {
        let first = all.len();
        all.extend(test.heatmaps.iter().map(|heatmap| (test, heatmap)));
        all[first..].sort_by_key(|(_, it)| it.lanes.iter().all(|lane| lane.origins.is_empty()));
    }
    Few::of(all, MOST_CHARTS, |(test, heatmap)| chart(test, heatmap))
}

fn slowest(lane: &Lane) -> f32 {
    lane.ms.iter().copied().fold(0.0, f32::max)
}

fn chart(test: &Stragglers, heatmap: &Heatmap) -> Chart {
    let lanes = &heatmap.lanes;
    let mut origins: Vec<usize> = (0..lanes.len()).collect();
    origins.retain(|index| !lanes[*index].origins.is_empty());
    origins.sort_by_key(|index| Reverse(lanes[*index].origins.len()));
    let own = own_rows(lanes, &origins[..origins.len().min(MOST_ORIGINS)]);
    let columns = heatmap.events.len().min(MOST_COLUMNS);

    let numbered: Vec<(usize, &Lane)> = lanes.iter().enumerate().collect();
    let mut rails: Vec<_> = numbered.chunk_by(|a, b| a.1.gpu == b.1.gpu).collect();
    rails.retain(|_| columns > 0);
    if rails.len() > MOST_RAILS {
        rails.sort_by_key(|rail| !rail.iter().any(|(index, _)| own.contains(index)));
    }
    let rail = |rail: &[(usize, &Lane)]| Rail {
        name: rail_name(rail[0].1.gpu, rail[0].1.network.as_deref()),
        rows: rail
            .chunk_by(|a, b| !own.contains(&a.0) && !own.contains(&b.0))
            .map(|pool| row(heatmap, &lanes[pool[0].0..][..pool.len()], columns))
            .collect(),
    };
    let origin = |index: usize| {
        let lane = &lanes[index];
        let rail = rail_name(lane.gpu, lane.network.as_deref());
        let delays = counted(lane.origins.len(), "delay");
        format!("{} {rail}, {delays}", lane.node)
    };
    let (first, last) = (heatmap.events.first(), heatmap.events.last());
    Chart {
        title: format!(
            "Messages of {}, {}",
            Size(heatmap.size_bytes),
            words::minute(test.started_at)
        ),
        threshold: Rate(heatmap.threshold_ms),
        shades: SHADES.map(|times| Rate(times * heatmap.threshold_ms)),
        columns,
        span: first.copied().zip(last.copied()),
        exchanges: heatmap.events.len(),
        origins: Few::of(origins, MOST_ORIGINS, origin),
        rails: Few::of(rails, MOST_RAILS, rail),
    }
}

/// The ranks that get a row of their own: those where delays began, or else the slowest, with their
/// neighbours on the same rail.
fn own_rows(lanes: &[Lane], origins: &[usize]) -> BTreeSet<usize> {
    if lanes.len() <= OWN_ROWS {
        return (0..lanes.len()).collect();
    }
    let mut centres = origins.to_vec();
    if centres.is_empty() {
        let times = lanes.iter().map(slowest).enumerate();
        centres.extend(times.max_by(|a, b| a.1.total_cmp(&b.1)).map(|it| it.0));
    }
    let reach = (OWN_ROWS / centres.len() / 2).min(8);
    let around = |centre: usize| {
        let near = centre.saturating_sub(reach)..lanes.len().min(centre + reach + 1);
        near.filter(move |index| lanes[*index].gpu == lanes[centre].gpu)
    };
    centres.into_iter().flat_map(around).collect()
}

fn row(heatmap: &Heatmap, pool: &[Lane], columns: usize) -> Row {
    let events = heatmap.events.len();
    let column = |event: usize| event * columns / events;
    let mut cells = vec![0f32; columns];
    let mut origins = BTreeSet::new();
    for lane in pool {
        for (event, ms) in lane.ms.iter().take(events).enumerate() {
            cells[column(event)] = cells[column(event)].max(*ms);
        }
        let known = lane.origins.iter().filter(|event| **event < events);
        origins.extend(known.map(|event| column(*event)));
    }
    let shade = |ms: &f32| {
        let reached = |times: &f64| f64::from(*ms) >= times * heatmap.threshold_ms;
        SHADES.iter().rposition(reached)
    };
    let mut paths = <[String; 3]>::default();
    let mut left = 0;
    for run in cells.chunk_by(|a, b| shade(a) == shade(b)) {
        if let Some(shade) = shade(&run[0]) {
            _ = write!(paths[shade], "M{left} .5h{}", run.len());
        }
        left += run.len();
    }
    let middle = |column: usize| percent((column as f64 + 0.5) / columns as f64);
    Row {
        name: match pool {
            [lane] => lane.node.clone(),
            _ => counted(pool.len(), "node"),
        },
        is_pooled: pool.len() > 1,
        paths,
        origins: origins.into_iter().map(middle).collect(),
        slowest: format!("{:.1}", cells.into_iter().fold(0.0, f32::max).min(1e9)),
    }
}
