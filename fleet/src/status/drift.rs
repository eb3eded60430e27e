//! The nodes whose versions or settings differ from those of the others of their kind.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpuwarden_policy::hostlist;
use gpuwarden_policy::summary::{COMPARED, Summary};
use gpuwarden_policy::text::counted;
use serde::Serialize;

/// One way in which the nodes of a kind fall into groups. An upgrade that changes several parts at
/// once is one of these.
#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Drift {
    pub kind: String,
    /// The largest first. The nodes of the others are the ones that differ.
    pub groups: Vec<Group>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
pub struct Group {
    pub nodes: Vec<String>,
    /// Each part's key, with its value on these nodes.
    pub has: BTreeMap<&'static str, String>,
}

impl Group {
    /// "n[1-4] have driver 580.95.05, kernel 6.8.0". A long hostlist gives way to a count.
    pub fn sentence(&self) -> String {
        let verb = if self.nodes.len() == 1 { "has" } else { "have" };
        let list = Some(hostlist::fold(&self.nodes)).filter(|list| list.len() <= 80);
        let who = list.unwrap_or_else(|| counted(self.nodes.len(), "node"));
        format!("{who} {verb} {}", self.parts())
    }

    pub fn parts(&self) -> String {
        let part = |(key, name): &(&str, &str)| Some(format!("{name} {}", self.has.get(key)?));
        Vec::from_iter(COMPARED.iter().filter_map(part)).join(", ")
    }
}

/// A part that a node has not reported, such as NCCL before its first benchmark, is no difference.
pub fn find<'a>(nodes: impl IntoIterator<Item = (&'a str, &'a Summary)>) -> Vec<Drift> {
    let mut kinds = BTreeMap::<&str, Vec<_>>::new();
    for (name, summary) in nodes {
        kinds
            .entry(&summary.kind)
            .or_default()
            .push((name, summary));
    }
    let mut all = Vec::new();
    for (kind, nodes) in kinds {
        let mut of_kind: Vec<Drift> = Vec::new();
        for (key, _) in COMPARED {
            let groups = groups_by(key, &nodes);
            if groups.len() < 2 {
                continue;
            }
            match of_kind
                .iter_mut()
                .find_map(|drift| Some((matching(&drift.groups, &groups)?, drift)))
            {
                Some((places, drift)) => {
                    for (group, place) in groups.into_iter().zip(places) {
                        drift.groups[place].has.extend(group.has);
                    }
                }
                None => of_kind.push(Drift {
                    kind: kind.to_owned(),
                    groups,
                }),
            }
        }
        all.extend(of_kind);
    }
    all
}

fn groups_by(key: &'static str, nodes: &[(&str, &Summary)]) -> Vec<Group> {
    let mut by_value = BTreeMap::<&String, Vec<String>>::new();
    for (name, summary) in nodes {
        if let Some(value) = summary.has.get(key) {
            by_value.entry(value).or_default().push((*name).to_owned());
        }
    }
    // Of two groups of one size, the later version counts as the usual one.
    let mut groups = Vec::from_iter(by_value.into_iter().rev().map(|(value, nodes)| Group {
        nodes,
        has: [(key, value.clone())].into(),
    }));
    groups.sort_by_key(|group| Reverse(group.nodes.len()));
    groups
}

/// For each of `new`, the one of `known` that has all of its nodes. `None` unless they pair off.
fn matching(known: &[Group], new: &[Group]) -> Option<Vec<usize>> {
    let places = known.iter().enumerate();
    let place_of = BTreeMap::from_iter(
        places.flat_map(|(at, it)| it.nodes.iter().map(move |node| (node, at))),
    );
    let place = |group: &Group| {
        let first = place_of.get(group.nodes.first()?)?;
        group
            .nodes
            .iter()
            .all(|node| place_of.get(node) == Some(first))
            .then_some(*first)
    };
    let places: Vec<usize> = new.iter().map(place).collect::<Option<_>>()?;
    let distinct = std::collections::BTreeSet::from_iter(&places).len();
    (distinct == places.len() && distinct == known.len()).then_some(places)
}
