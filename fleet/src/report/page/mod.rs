//! The report as one HTML page. Each file here lays out one part, and the template of the same name
//! draws it. Every part shows a limited number of items, so the page's size is limited too.

pub mod acceptance;
mod axis;
mod changes;
mod curves;
mod distribution;
pub mod health;
mod heatmap;
mod rails;
mod runs;
mod summary;
mod switches;
mod words;

use anyhow::Result;
use askama::Template;
use gpuwarden_policy::finding::Verdict;
pub use summary::headline;
use words::{Count, Figure, Sign};

use super::LatestResults;

/// The first items of a list, and how many were left out.
struct Few<T> {
    shown: Vec<T>,
    more: usize,
}

impl<T> Few<T> {
    fn of<A>(all: impl IntoIterator<Item = A>, most: usize, show: impl FnMut(A) -> T) -> Few<T> {
        let mut all = all.into_iter().fuse();
        Few {
            shown: all.by_ref().take(most).map(show).collect(),
            more: all.count(),
        }
    }
}

/// The items that share a key, in the order in which the keys first appear.
fn grouped<T, K: Ord>(items: impl IntoIterator<Item = T>, key: impl Fn(&T) -> K) -> Vec<Vec<T>> {
    let mut places = std::collections::BTreeMap::new();
    let mut groups: Vec<Vec<T>> = Vec::new();
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}

/// The smallest, the median and the largest.
fn spread(values: impl IntoIterator<Item = f64>) -> Option<[f64; 3]> {
    let mut values: Vec<f64> = values.into_iter().collect();
    values.sort_by(f64::total_cmp);
    let last = values.len().checked_sub(1)?;
    let median = values[last / 2].midpoint(values[last.div_ceil(2)]);
    Some([values[0], median, values[last]])
}

#[derive(Template)]
#[template(path = "report/page.html")]
struct Page<'a> {
    title: &'a str,
    verdict: Verdict,
    summary: summary::Summary<'a>,
    map: switches::Map<switches::Switch<'a>>,
    curves: Few<curves::Chart>,
    distributions: Few<distribution::Chart>,
    rails: Few<rails::Rails<'a>>,
    heatmaps: Few<heatmap::Chart>,
    changes: Option<changes::Changes<'a>>,
    runs: Few<runs::Runs<'a>>,
}

pub fn render(latest: &LatestResults, title: &str) -> Result<Vec<u8>> {
    let page = Page {
        title,
        verdict: latest.verdict,
        summary: summary::of(latest),
        map: switches::of(latest),
        curves: curves::of(latest),
        distributions: distribution::of(latest),
        rails: rails::of(latest),
        heatmaps: heatmap::of(latest.results),
        changes: changes::of(latest),
        runs: runs::of(latest.results),
    };
    Ok(page.render()?.into_bytes())
}
