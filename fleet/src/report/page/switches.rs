//! Nodes by switch.

use std::cmp::Reverse;
use std::collections::HashMap;

use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::hostlist::{self, stem_and_number};
use gpuwarden_policy::text::one_line;

use super::{Few, grouped, spread, words};
use crate::report::node_results::{LatestResults, Node, Scope};

/// With up to this many nodes, each is shown with its name and bandwidth.
pub(super) const MOST_NAMED: usize = 64;
pub(super) const MOST_TILES: usize = 8192;
pub(super) const MOST_SWITCHES: usize = 512;
pub(super) const OPEN_SWITCHES: usize = 20;

pub struct Map<S> {
    pub is_named: bool,
    /// The worst first.
    pub open: Vec<S>,
    pub folded: Few<S>,
    /// How many of the folded ones have a node that failed or is in doubt, or a fault of their own.
    pub folded_in_trouble: usize,
}

pub struct Switch<'a> {
    pub name: &'a str,
    /// The verdict and code of a finding on the switch itself.
    pub fault: Option<(Verdict, String)>,
    pub median: Option<f64>,
    pub tiles: Few<Tile<'a>>,
    /// Hostlists of the nodes that did not pass.
    pub suspects: Vec<(Verdict, String)>,
}

pub struct Tile<'a> {
    pub name: &'a str,
    pub verdict: Verdict,
    pub busbw: Option<f64>,
}

pub fn of<'a>(latest: &LatestResults<'a>) -> Map<Switch<'a>> {
    let mut faults = HashMap::new();
    for entry in latest.current().filter(|it| it.scope == Scope::Switch) {
        let finding = entry.finding;
        if finding.verdict > Verdict::Pass {
            let fault = (finding.verdict, words::of_code(&finding.code));
            faults.entry(finding.subject.as_str()).or_insert(fault);
        }
    }
    let name = |nodes: &[&Node<'a>]| nodes[0].member.switch.as_deref();
    let fault = |nodes: &[&Node<'a>]| faults.get(name(nodes)?).cloned();
    let trouble = |nodes: &[&Node<'a>]| {
        let worst = words::tally(nodes.iter().map(|node| node.verdict))[0];
        let own = fault(nodes).map(|(verdict, _)| verdict);
        (own, Some(worst).filter(|(it, _)| *it != Verdict::Pass))
    };
    let mut groups = grouped(&latest.nodes, |node| &node.member.switch);
    let is_named = latest.nodes.len() <= MOST_NAMED;
    groups.sort_by_key(|nodes| name(nodes).map(stem_and_number));
    let open = match is_named {
        true => groups.len(),
        false => {
            groups.sort_by_cached_key(|nodes| Reverse(trouble(nodes)));
            groups.len().min(OPEN_SWITCHES)
        }
    };
    let folded = groups.split_off(open);
    let in_trouble = folded.iter().filter(|it| trouble(it) != (None, None));
    let folded_in_trouble = in_trouble.count();
    let mut room = MOST_TILES;
    let mut draw = |nodes: Vec<&Node<'a>>| Switch {
        name: name(&nodes).unwrap_or("No switch known"),
        fault: fault(&nodes),
        median: median(&nodes),
        suspects: suspects(&nodes),
        tiles: tiles(nodes, &mut room),
    };
    Map {
        is_named,
        open: groups.into_iter().map(&mut draw).collect(),
        folded: Few::of(folded, MOST_SWITCHES, draw),
        folded_in_trouble,
    }
}

/// The nodes' median bandwidth. `None` if they have different profiles.
fn median(nodes: &[&Node]) -> Option<f64> {
    let measured = nodes.iter().filter(|node| node.member.measured.is_some());
    let kinds = grouped(measured, |node| &node.member.machine);
    let [kind] = &kinds[..] else { return None };
    let figures = kind.iter().filter_map(|it| Some(it.member.measured?.busbw));
    spread(figures).map(|[_, median, _]| median)
}

fn suspects(nodes: &[&Node]) -> Vec<(Verdict, String)> {
    let verdicts = [Verdict::Fail, Verdict::Error, Verdict::Warn, Verdict::Skip];
    let lists = verdicts.into_iter().map(|verdict| {
        let nodes = nodes.iter().filter(|node| node.verdict == verdict);
        let list = hostlist::fold(nodes.map(|node| &node.member.name));
        (verdict, one_line(&list, 120))
    });
    lists.filter(|(_, list)| !list.is_empty()).collect()
}

fn tiles<'a>(mut nodes: Vec<&Node<'a>>, room: &mut usize) -> Few<Tile<'a>> {
    if nodes.len() > *room {
        nodes.sort_by_key(|node| Reverse(node.verdict));
    }
    let tiles = Few::of(nodes, *room, |node| Tile {
        name: &node.member.name,
        verdict: node.verdict,
        // Hide the bandwidth if the verdict came from another test, since it would not explain it.
        busbw: (node.member.measured.map(|measured| measured.busbw))
            .filter(|_| node.verdict == node.member.verdict),
    });
    *room -= tiles.shown.len();
    tiles
}
