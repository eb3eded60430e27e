//! Decides which ranks and links are at fault, from the number of delays that began at each.

use std::cmp::Reverse;

use gpuwarden_bench::workload::ring::{Layout, Origin};

/// The accepted probability that a rank or a link of a healthy fleet stands out by chance.
const RISK: f64 = 1e-3;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Delays {
    pub count: u64,
    pub longest: u32,
}

impl Delays {
    fn and(self, other: Delays) -> Delays {
        Delays {
            count: self.count + other.count,
            longest: self.longest.max(other.longest),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Its process stops now and then.
    Pauses(usize),
    /// Both of its links are slow, and the links beyond them are not.
    Transfers(usize),
    /// `count` slow links in a row, starting at the rank `first`, which single out no rank.
    Links { first: usize, count: usize },
}

pub struct Tally {
    pauses: Vec<Delays>,
    links: Vec<Delays>,
}

pub struct Blame {
    /// Those that name a rank first, then by their number of delays.
    pub faults: Vec<(Fault, Delays)>,
    /// The delays at ranks and links that do not stand out.
    pub scattered: Delays,
}

/// The fewest delays that stand out among these counts.
///
/// Every machine has hiccups. Their rate is learnt from the quieter half, and then from all that
/// are in keeping with it, and Chernoff's bound on a Poisson count gives the most to expect.
fn bar(mut counts: Vec<u64>) -> u64 {
    counts.sort_unstable();
    let allowed = (RISK / counts.len() as f64).ln();
    let mut ordinary = counts.len() / 2;
    loop {
        let sum = counts[..ordinary].iter().sum::<u64>() as f64;
        // Estimate the rate on the high side, since a small fleet says little about it.
        let rate = (sum + 2.0 * sum.sqrt() + 1.0) / ordinary.max(1) as f64;
        let is_unlikely = |count: &u64| {
            let count = *count as f64;
            count - rate + count * (rate / count).ln() <= allowed
        };
        // Healthy machines differ by more than chance, so also require three times the usual rate.
        let least = ((3.0 * rate).ceil() as u64).max(3);
        let bar = (least..).find(is_unlikely).expect("the bound falls");
        match counts.partition_point(|count| *count < bar) {
            more if more > ordinary => ordinary = more,
            _ => return bar,
        }
    }
}

impl Tally {
    pub fn new(layout: &Layout) -> Tally {
        let none = vec![Delays::default(); layout.ranks()];
        Tally {
            pauses: none.clone(),
            links: none,
        }
    }

    /// Counts a delay, and returns how many have now begun at that origin.
    pub fn add(&mut self, origin: Origin, longest: u32) -> u64 {
        let delays = match origin {
            Origin::Pause(rank) => &mut self.pauses[rank],
            Origin::Link(link) => &mut self.links[link],
        };
        *delays = delays.and(Delays { count: 1, longest });
        delays.count
    }

    pub fn blame(&self, layout: &Layout) -> Blame {
        let ranks = || 0..layout.ranks();
        let links = || ranks().filter(|rank| layout.link(*rank) == *rank);
        let pause_bar = bar(self.pauses.iter().map(|delays| delays.count).collect());
        let link_bar = bar(links().map(|link| self.links[link].count).collect());
        let pauses = |rank: usize| self.pauses[rank].count >= pause_bar;
        let is_slow = |link: usize| self.links[link].count >= link_bar;

        let paused = ranks().filter(|rank| pauses(*rank));
        let mut faults = Vec::from_iter(paused.map(|r| (Fault::Pauses(r), self.pauses[r])));
        for (first, count) in rows(layout, is_slow) {
            let row = || (0..count).map(|steps| layout.ahead(first, steps));
            // Only the longest pause in each transfer is recorded, so a rank's other pauses look
            // like a slow link.
            if row().all(|link| pauses(link) || pauses(layout.next(link))) {
                continue;
            }
            let fault = match count {
                2 => Fault::Transfers(layout.next(first)),
                _ => Fault::Links { first, count },
            };
            faults.push((fault, total(row().map(|link| self.links[link]))));
        }
        faults.sort_by_key(|(fault, delays)| {
            (matches!(fault, Fault::Links { .. }), Reverse(delays.count))
        });
        let quiet_ranks = ranks().filter(|r| !pauses(*r)).map(|r| self.pauses[r]);
        let quiet_links = links().filter(|l| !is_slow(*l)).map(|l| self.links[l]);
        Blame {
            faults,
            scattered: total(quiet_ranks.chain(quiet_links)),
        }
    }
}

fn total(all: impl Iterator<Item = Delays>) -> Delays {
    all.fold(Delays::default(), Delays::and)
}

/// Each unbroken row of slow links, as its first link and its length.
fn rows(layout: &Layout, is_slow: impl Fn(usize) -> bool) -> Vec<(usize, usize)> {
    let (nodes, mut rows) = (layout.nodes.len(), Vec::new());
    for rail in (0..layout.ranks()).step_by(nodes) {
        if (rail..rail + nodes).all(&is_slow) {
            rows.push((rail, nodes));
        }
        let begins = |link: &usize| is_slow(*link) && !is_slow(layout.previous(*link));
        for first in (rail..rail + nodes).filter(begins) {
            let row = (0..).take_while(|steps| is_slow(layout.ahead(first, *steps)));
            rows.push((first, row.count()));
        }
    }
    rows
}

impl Fault {
    /// The ranks to blame for a delay at `origin`. Empty if the delay is not part of this fault.
    pub fn ranks_behind(self, origin: Origin, layout: &Layout) -> Vec<usize> {
        match (self, origin) {
            (Fault::Pauses(rank), Origin::Pause(at)) if at == rank => vec![rank],
            (Fault::Transfers(rank), Origin::Link(at)) if at == rank || layout.next(at) == rank => {
                vec![rank]
            }
            (Fault::Links { first, count }, Origin::Link(at)) => {
                let nodes = layout.nodes.len();
                let is_in_row = at / nodes == first / nodes && (at + nodes - first) % nodes < count;
                Vec::from_iter([at, layout.next(at)].into_iter().filter(|_| is_in_row))
            }
            _ => Vec::new(),
        }
    }
}
