//! Nodes by switch and state.

use std::collections::BTreeMap;

use gpuwarden_policy::hostlist::{self, stem_and_number};
use gpuwarden_policy::text::one_line;

use super::super::switches::{MOST_NAMED, MOST_SWITCHES, MOST_TILES, Map, OPEN_SWITCHES};
use super::super::{Few, grouped};
use crate::scheduling::topology::Position;
use crate::status::{NodeStatus, State, Status};

pub struct Switch<'a> {
    pub name: &'a str,
    pub tiles: Few<(&'a str, State)>,
    /// Hostlists of the nodes that are not healthy.
    pub troubled: Vec<(State, String)>,
}

pub fn of<'a>(status: &'a Status, positions: &'a BTreeMap<String, Position>) -> Map<Switch<'a>> {
    let switch = |node: &NodeStatus| positions.get(&node.listed.name)?.switch.as_deref();
    let mut groups = grouped(&status.nodes, |node| switch(node));
    groups.sort_by_key(|nodes| switch(nodes[0]).map(stem_and_number));
    let is_named = status.nodes.len() <= MOST_NAMED;
    // A switch with many nodes out matters more than one with a single bad node.
    let trouble = |nodes: &[&NodeStatus]| {
        let count = |most: State| nodes.iter().filter(|node| node.state <= most).count();
        (
            count(State::WouldDrain) + count(State::Silent) - count(State::Warning),
            count(State::NeverMeasured),
        )
    };
    if !is_named {
        groups.sort_by_cached_key(|nodes| std::cmp::Reverse(trouble(nodes)));
    }
    let folded = groups.split_off(if is_named {
        groups.len()
    } else {
        groups.len().min(OPEN_SWITCHES)
    });
    let folded_in_trouble = folded
        .iter()
        .filter(|nodes| trouble(nodes) != (0, 0))
        .count();
    let mut room = MOST_TILES;
    let mut draw = |mut nodes: Vec<&'a NodeStatus>| {
        let mut states = grouped(
            nodes.iter().filter(|node| node.state != State::Healthy),
            |node| node.state,
        );
        states.sort_by_key(|nodes| nodes[0].state);
        let list = |nodes: &Vec<&&NodeStatus>| {
            (
                nodes[0].state,
                one_line(&hostlist::fold(nodes.iter().map(|it| &it.listed.name)), 120),
            )
        };
        let (name, troubled) = (
            switch(nodes[0]).unwrap_or("No switch known"),
            states.iter().map(list).collect(),
        );
        if nodes.len() > room {
            nodes.sort_by_key(|node| node.state);
        }
        let tiles = Few::of(nodes, room, |node| (&*node.listed.name, node.state));
        room -= tiles.shown.len();
        Switch {
            name,
            tiles,
            troubled,
        }
    };
    Map {
        is_named,
        open: groups.into_iter().map(&mut draw).collect(),
        folded: Few::of(folded, MOST_SWITCHES, draw),
        folded_in_trouble,
    }
}
