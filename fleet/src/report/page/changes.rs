//! One sweep against another.

use std::collections::BTreeMap;

use gpuwarden_policy::finding::Verdict;

use super::{Few, grouped, spread, words};
use crate::report::LatestResults;
use crate::sweep::{Member, Sweep};

const MOST_TRENDS: usize = 24;
const MOST_NODES: usize = 15;
/// The smallest change that is listed, in percent. Runs of one healthy node differ by a few percent.
pub const NOTABLE: f64 = 5.0;

pub struct Changes<'a> {
    /// By kind of node, then the newest first.
    pub trends: Few<Trend>,
    /// How many nodes have two results.
    pub compared: usize,
    /// How many went from one verdict to another.
    pub turns: BTreeMap<(Verdict, Verdict), usize>,
    pub nodes: Few<Change<'a>>,
}

pub struct Trend {
    pub test: String,
    pub time: String,
    pub tally: Vec<(Verdict, usize)>,
    pub spread: Option<[f64; 3]>,
}

pub struct Change<'a> {
    pub name: &'a str,
    /// Before, then now.
    pub results: [(Verdict, Option<f64>); 2],
    pub percent: Option<f64>,
}

pub fn of<'a>(latest: &LatestResults<'a>) -> Option<Changes<'a>> {
    let sweeps = &latest.results.sweeps;
    if sweeps.len() < 2 {
        return None;
    }
    let result = |member: &Member| (member.verdict, member.measured.map(|it| it.busbw));
    let all = latest.nodes.iter().filter_map(|node| {
        Some(Change {
            name: &node.member.name,
            results: [result(node.before?), result(node.member)],
            percent: node.change(),
        })
    });
    let mut changes: Vec<Change> = all.collect();
    let compared = changes.len();
    let has_turned = |change: &Change| change.results[0].0 != change.results[1].0;
    let size = |change: &Change| change.percent.map_or(0.0, f64::abs);
    changes.retain(|change| has_turned(change) || size(change) >= NOTABLE);
    changes.sort_by(|a, b| size(b).total_cmp(&size(a)));
    changes.sort_by_key(|it| (!has_turned(it), std::cmp::Reverse(it.results[1].0)));
    let mut turns = BTreeMap::new();
    for Change { results, .. } in changes.iter().filter(|it| has_turned(it)) {
        *turns.entry((results[0].0, results[1].0)).or_default() += 1;
    }
    let all = grouped(sweeps.iter().rev().flat_map(trends), |it| it.test.clone());
    Some(Changes {
        trends: Few::of(all.into_iter().flatten(), MOST_TRENDS, |trend| trend),
        compared,
        turns,
        nodes: Few::of(changes, MOST_NODES, |change| change),
    })
}

fn trends(sweep: &Sweep) -> Vec<Trend> {
    let tested = sweep.members.iter().filter(|it| it.collective.is_some());
    let kinds = grouped(tested, |member| words::test_of(member));
    let trend = |kind: Vec<&Member>| Trend {
        test: words::test_of(kind[0]),
        time: words::minute(sweep.started_at),
        tally: words::tally(kind.iter().map(|member| member.verdict)),
        spread: spread(kind.iter().filter_map(|it| Some(it.measured?.busbw))),
    };
    kinds.into_iter().map(trend).collect()
}
