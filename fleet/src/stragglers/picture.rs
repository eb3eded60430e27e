//! The exchanges that are kept for a heatmap, whose size does not grow with the fleet or the run.

use std::cmp::Reverse;

use gpuwarden_bench::workload::ring::{Exchange, Layout, Origin};

use super::blame::Fault;
use super::results::{Heatmap, Lane};

const MOST_COLUMNS: usize = 200;
const MOST_LANES: usize = 512;

/// What happened in one exchange, on all the rails.
#[derive(Clone, Default)]
pub struct Event {
    origins: Vec<Origin>,
    /// How much the exchange deserves a column in the heatmap. 0 unless it was slow.
    interest: u64,
}

impl Event {
    pub fn note_slow(&mut self) {
        self.interest = self.interest.max(1);
    }

    /// Notes a delay, the `count`th at its origin. A recurring delay outranks a one-off, but only
    /// an origin's first 8 do, so that the worst fault leaves columns for the others.
    pub fn note_delay(&mut self, origin: Origin, count: u64) {
        self.origins.push(origin);
        self.interest = self.interest.max(if count <= 8 { count + 2 } else { 2 });
    }
}

struct Column {
    number: u32,
    event: Event,
    /// By rank.
    micros: Vec<u32>,
}

#[derive(Default)]
pub struct Picture {
    columns: Vec<Column>,
}

impl Picture {
    /// `first` is the number of the batch's first exchange. No delay outlasts its batch's barrier.
    pub fn add(&mut self, first: u32, batch: &[Vec<Exchange>], events: Vec<Event>, around: usize) {
        let interests: Vec<u64> = events.iter().map(|event| event.interest).collect();
        for (at, mut event) in events.into_iter().enumerate() {
            let near = at.saturating_sub(around)..interests.len().min(at + around + 1);
            event.interest = interests[near].iter().copied().max().unwrap_or(0);
            if event.interest > 0 && self.make_room(event.interest) {
                self.columns.push(Column {
                    number: first + at as u32,
                    event,
                    micros: batch.iter().map(|rank| rank[at].micros()).collect(),
                });
            }
        }
    }

    fn make_room(&mut self, interest: u64) -> bool {
        if self.columns.len() == MOST_COLUMNS {
            let worth = |at: &usize| (self.columns[*at].event.interest, Reverse(*at));
            let dullest = (0..MOST_COLUMNS).min_by_key(worth);
            if let Some(at) = dullest.filter(|at| self.columns[*at].event.interest < interest) {
                self.columns.remove(at);
            }
        }
        self.columns.len() < MOST_COLUMNS
    }

    /// Only the delays of `faults` get their origin marked.
    pub fn draw(&self, layout: &Layout, faults: &[Fault], blank: Heatmap) -> Heatmap {
        let mut marks = vec![Vec::new(); layout.ranks()];
        for (at, column) in self.columns.iter().enumerate() {
            for origin in &column.event.origins {
                for rank in faults.iter().flat_map(|f| f.ranks_behind(*origin, layout)) {
                    if marks[rank].last() != Some(&at) {
                        marks[rank].push(at);
                    }
                }
            }
        }
        let ranks = self.ranks_to_show(layout, &marks);
        let lane = |rank: usize| Lane {
            node: layout.node(rank).to_owned(),
            gpu: layout.rail(rank).gpu,
            network: layout.rail(rank).network.clone(),
            ms: Vec::from_iter(self.columns.iter().map(|c| c.micros[rank] as f32 / 1e3)),
            origins: marks[rank].clone(),
        };
        Heatmap {
            events: self.columns.iter().map(|column| column.number).collect(),
            lanes: ranks.into_iter().map(lane).collect(),
            ..blank
        }
    }

    /// The ranks that get a row: those nearest to a marked rank on their rail, and then the slowest.
    fn ranks_to_show(&self, layout: &Layout, marks: &[Vec<usize>]) -> Vec<usize> {
        let mut distances = vec![usize::MAX; layout.ranks()];
        let mut front = Vec::from_iter((0..layout.ranks()).filter(|r| !marks[*r].is_empty()));
        for distance in 0..MOST_LANES {
            front.retain(|rank| {
                let is_new = distances[*rank] == usize::MAX;
                distances[*rank] = distances[*rank].min(distance);
                is_new
            });
            let neighbours = |rank: &usize| [layout.previous(*rank), layout.next(*rank)];
            front = front.iter().flat_map(neighbours).collect();
        }
        let slowest = |rank: usize| self.columns.iter().map(|c| c.micros[rank]).max();
        let mut ranks = Vec::from_iter(0..layout.ranks());
        ranks.sort_by_cached_key(|rank| (distances[*rank], Reverse(slowest(*rank))));
        ranks.truncate(MOST_LANES);
        ranks.sort_unstable();
        ranks
    }
}
