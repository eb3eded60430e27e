//! One straggler test: it says which batch to run next, and takes in the timings batch by batch.

use std::collections::VecDeque;

use gpuwarden_bench::workload::ring::{Direction, Exchange, Layout};
use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::units::Size;

use super::blame::{Fault, Tally};
use super::picture::{Event, Picture};
use super::results::Heatmap;
use super::{Settings, verdict};

/// The most faults that are listed. If there are more, the worst are kept.
const MOST_FAULTS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Round {
    pub size: Size,
    pub direction: Direction,
    /// From 0.
    pub batch: u32,
}

struct Experiment {
    size: Size,
    /// A healthy link's microseconds for a message, once a batch has shown them.
    usual: Option<u32>,
    picture: Picture,
}

pub struct Investigation {
    settings: Settings,
    layout: Layout,
    experiments: Vec<Experiment>,
    /// The experiments still to run. `batch` is the next batch of the first.
    queue: VecDeque<(usize, Direction)>,
    batch: u32,
    may_turn: bool,
    tally: Tally,
    /// How many batches have been analysed.
    batches: u64,
    /// By rail, the batches that had a slow exchange and no delay to account for it.
    unexplained: Vec<u64>,
}

impl Investigation {
    pub fn new(settings: &Settings, layout: Layout) -> Investigation {
        let direction = match settings.bidirectional {
            true => Direction::Both,
            false => Direction::Forward,
        };
        let experiment = |size: &Size| Experiment {
            size: *size,
            usual: None,
            picture: Picture::default(),
        };
        Investigation {
            settings: settings.clone(),
            experiments: settings.sizes.iter().map(experiment).collect(),
            queue: VecDeque::from_iter((0..settings.sizes.len()).map(|at| (at, direction))),
            batch: 0,
            may_turn: !settings.bidirectional && layout.nodes.len() > 2,
            tally: Tally::new(&layout),
            batches: 0,
            unexplained: vec![0; layout.rails.len()],
            layout,
        }
    }

    /// `None` when the test is over.
    pub fn round(&self) -> Option<Round> {
        self.queue.front().map(|(at, direction)| Round {
            size: self.experiments[*at].size,
            direction: *direction,
            batch: self.batch,
        })
    }

    fn threshold(&self) -> u32 {
        self.settings.threshold.0.as_micros() as u32
    }

    /// The microseconds from which one part of an exchange counts as a delay, given a usual
    /// transfer's. `None` if two usual transfers already reach the threshold.
    fn limit(&self, usual: u32) -> Option<u32> {
        let threshold = self.threshold();
        (usual < threshold / 2).then(|| (threshold - usual).max(2 * usual))
    }

    /// Records each rank's exchanges for the batch that [`Investigation::round`] asked for.
    pub fn record(&mut self, batch: &[Vec<Exchange>]) {
        let (at, direction) = *self.queue.front().expect("a round was due");
        let usual = &mut self.experiments[at].usual;
        let usual = *usual.get_or_insert_with(|| self.layout.usual_transfer(batch));
        match self.limit(usual) {
            Some(limit) => {
                let events = self.count(batch, limit);
                if direction != Direction::Backward {
                    let first = self.batch * self.settings.microbatches.get();
                    let around = self.settings.keep_events as usize;
                    (self.experiments[at].picture).add(first, batch, events, around);
                }
                self.batch += 1;
            }
            None => self.batch = self.settings.batches.get(),
        }
        if self.batch == self.settings.batches.get() {
            self.batch = 0;
            self.queue.pop_front();
        }
        if self.queue.is_empty() && std::mem::take(&mut self.may_turn) {
            self.turn();
        }
    }

    fn count(&mut self, batch: &[Vec<Exchange>], limit: u32) -> Vec<Event> {
        let (nodes, threshold) = (self.layout.nodes.len(), self.threshold());
        let mut events = vec![Event::default(); batch[0].len()];
        let mut is_unexplained = vec![false; self.layout.rails.len()];
        for (rank, exchanges) in batch.iter().enumerate() {
            for (event, exchange) in events.iter_mut().zip(exchanges) {
                if exchange.micros() >= threshold {
                    event.note_slow();
                    is_unexplained[rank / nodes] = true;
                }
            }
        }
        for (at, origin, micros) in self.layout.delays(batch, limit) {
            events[at].note_delay(origin, self.tally.add(origin, micros));
            is_unexplained[origin.rank() / nodes] = false;
        }
        for (count, is_unexplained) in self.unexplained.iter_mut().zip(is_unexplained) {
            *count += u64::from(is_unexplained);
        }
        self.batches += 1;
        events
    }

    /// Queues the experiments again in reverse if a link was slow. One slow link may be the fault
    /// of its sender, its receiver or the network. In reverse each end uses its other link, which
    /// shows whether the delay follows a node.
    fn turn(&mut self) {
        let faults = self.tally.blame(&self.layout).faults;
        if faults.iter().any(|(f, _)| !matches!(f, Fault::Pauses(_))) {
            let counted = |at: &usize| self.experiments[*at].usual.and_then(|u| self.limit(u));
            let again = (0..self.experiments.len()).filter(|at| counted(at).is_some());
            self.queue = again.map(|at| (at, Direction::Backward)).collect();
        }
    }

    /// What the batches so far show. It is a pass only if the test is over.
    pub fn conclude(&self) -> (Vec<Finding>, Vec<Heatmap>) {
        let mut blame = self.tally.blame(&self.layout);
        let untold = blame.faults.len().saturating_sub(MOST_FAULTS);
        blame.faults.truncate(MOST_FAULTS);
        let words = verdict::FindingWriter {
            layout: &self.layout,
            threshold: self.settings.threshold,
            exchanges: self.batches * u64::from(self.settings.microbatches.get()),
        };
        let faults = blame.faults.iter();
        let mut findings = Vec::from_iter(faults.map(|(f, delays)| words.fault(*f, *delays)));
        findings.extend((untold > 0).then(|| verdict::more(untold)));
        findings.extend(words.widespread(blame.scattered));
        for (rail, count) in self.layout.rails.iter().zip(&self.unexplained) {
            if *count >= (self.batches / 2).max(3) {
                findings.push(words.unexplained(rail, *count, self.batches));
            }
        }
        let (faults, mut heatmaps) = (Vec::from_iter(blame.faults.iter().map(|f| f.0)), vec![]);
        for experiment in &self.experiments {
            let blank = Heatmap {
                size_bytes: experiment.size.0,
                threshold_ms: f64::from(self.threshold()) / 1e3,
                ..Heatmap::default()
            };
            match experiment.usual {
                Some(usual) if self.limit(usual).is_none() => {
                    findings.push(words.all_slow(experiment.size, usual));
                }
                Some(_) => heatmaps.push(experiment.picture.draw(&self.layout, &faults, blank)),
                None => {}
            }
        }
        if findings.is_empty() && self.round().is_none() {
            findings.push(words.none(blame.scattered));
        }
        (findings, heatmaps)
    }
}
