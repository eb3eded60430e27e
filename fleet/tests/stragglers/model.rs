//! Pipelines in true time, with faults planted in them, as each rank's own clock sees them.
//!
//! It knows only the order in which ranks meet, and nothing of how delays are attributed.

use std::iter::repeat;
use std::num::NonZeroU32;

use fastrand::Rng;
use gpuwarden_bench::workload::ring::{Direction, Exchange, Layout, Leg, Rail};
use gpuwarden_fleet::stragglers::{Heatmap, Investigation, Round, Settings};
use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::units::Size;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// The process stands still, before it posts a transfer or before it sees the end of one.
    Host,
    Sends,
    Receives,
    /// Whatever it sends or receives.
    Adapter,
    /// The network between it and the next node.
    Path,
}

#[derive(Clone, Copy, Debug)]
pub struct Fault {
    pub part: Part,
    pub node: usize,
    pub gpu: usize,
    /// For each leg or message.
    pub chance: f64,
    /// In microseconds, like every time here. Each delay is up to half as long again.
    pub delay: f64,
}

#[derive(Clone, Debug)]
pub struct Fleet {
    pub nodes: usize,
    pub gpus: usize,
    pub settings: Settings,
    /// GB/s.
    pub rate: f64,
    /// The chance of a delay of up to 30 ms in any leg's process, and in any message.
    pub hiccups: f64,
    /// The share of delays that come when the sender has already handed over its last bytes.
    pub buffered: f64,
    /// The most that a clock gains or loses.
    pub drift: f64,
    pub faults: Vec<Fault>,
}

impl Fleet {
    pub fn healthy(nodes: usize, gpus: usize) -> Fleet {
        Fleet {
            nodes,
            gpus,
            settings: Settings {
                batches: NonZeroU32::new(10).unwrap(),
                sizes: vec![Size(16 << 20)],
                ..Settings::default()
            },
            rate: 25.0,
            hiccups: 1e-4,
            buffered: 0.1,
            drift: 2e-4,
            faults: Vec::new(),
        }
    }

    pub fn investigation(&self) -> Investigation {
        let rail = |gpu| Rail {
            gpu,
            network: Some(format!("rdma{gpu}")),
        };
        let layout = Layout {
            nodes: (0..self.nodes).map(|node| format!("n{node}")).collect(),
            rails: (0..self.gpus as u32).map(rail).collect(),
        };
        Investigation::new(&self.settings, layout)
    }

    pub fn test(&self, seed: u64) -> (Vec<Finding>, Vec<Heatmap>) {
        let (mut investigation, mut world) = (self.investigation(), World::new(self, seed));
        while let Some(round) = investigation.round() {
            investigation.record(&world.batch(round));
        }
        investigation.conclude()
    }
}

pub struct World<'a> {
    fleet: &'a Fleet,
    rng: Rng,
    /// Each node's offset and speed.
    clocks: Vec<(f64, f64)>,
}

impl World<'_> {
    pub fn new(fleet: &Fleet, seed: u64) -> World<'_> {
        let mut rng = Rng::with_seed(seed);
        let mut either_way = |most: f64| (rng.f64() * 2.0 - 1.0) * most;
        let clock = |_| (either_way(3.6e9), 1.0 + either_way(fleet.drift));
        let clocks = (0..fleet.nodes).map(clock).collect();
        World { fleet, rng, clocks }
    }

    /// A hiccup, and whichever of the faults that `applies` picks out strike.
    fn delay(&mut self, applies: impl Fn(&Fault) -> bool) -> f64 {
        let mut delay = match self.rng.f64() < self.fleet.hiccups {
            true => self.rng.f64() * 30e3,
            false => 0.0,
        };
        for fault in &self.fleet.faults {
            if applies(fault) && self.rng.f64() < fault.chance {
                delay += fault.delay * (1.0 + self.rng.f64() / 2.0);
            }
        }
        delay
    }

    /// How long after both ends have posted it the sender is done, and the receiver.
    fn message(&mut self, gpu: usize, [from, to]: [usize; 2], path: usize, size: Size) -> [f64; 2] {
        let wire = size.0 as f64 / self.fleet.rate / 1e3 * (0.85 + 0.3 * self.rng.f64());
        let delay = self.delay(|fault| {
            fault.gpu == gpu
                && match fault.part {
                    Part::Host => false,
                    Part::Sends => fault.node == from,
                    Part::Receives => fault.node == to,
                    Part::Adapter => fault.node == from || fault.node == to,
                    Part::Path => fault.node == path,
                }
        });
        let is_hidden = delay > 0.0 && self.rng.f64() < self.fleet.buffered;
        let seen_by_sender = if is_hidden { 0.0 } else { delay };
        [wire * 0.9 + seen_by_sender, wire + delay]
    }

    /// A node's leg with the next, and that one's. `now` is when each is free, and moves on.
    fn meet(&mut self, gpu: usize, node: usize, round: Round, now: &mut [f64]) -> [Leg; 2] {
        let ends = [node, (node + 1) % self.fleet.nodes];
        let pauses = ends.map(|end| {
            let pause = self.delay(|f| (f.part, f.node, f.gpu) == (Part::Host, end, gpu));
            let launch = 10.0 + 40.0 * self.rng.f64();
            match pause > 0.0 && self.rng.bool() {
                true => [launch, pause],
                false => [launch + pause, 0.0],
            }
        });
        let begin = f64::max(now[ends[0]] + pauses[0][0], now[ends[1]] + pauses[1][0]);
        let mut done = [0.0; 2];
        if round.direction != Direction::Backward {
            done = self.message(gpu, ends, node, round.size);
        }
        if round.direction != Direction::Forward {
            let back = self.message(gpu, [ends[1], ends[0]], node, round.size);
            done = [back[1].max(done[0]), back[0].max(done[1])];
        }
        [0, 1].map(|side| {
            let (end, [before, after]) = (ends[side], pauses[side]);
            let (offset, speed) = self.clocks[end];
            let read = |time: f64| (offset + time * speed) as i64;
            let start = std::mem::replace(&mut now[end], begin + done[side] + after);
            Leg {
                micros: (read(now[end]) - read(start)) as u32,
                paused: (before.max(after) * speed) as u32,
            }
        })
    }

    pub fn batch(&mut self, round: Round) -> Vec<Vec<Exchange>> {
        let (nodes, times) = (self.fleet.nodes, self.fleet.settings.microbatches.get());
        // In a ring of odd length the last node must wait for the first one's second leg, and
        // then the one before it for the last one's.
        let mut order = Vec::from_iter((0..nodes).step_by(2).chain((1..nodes).step_by(2)));
        order.sort_by_key(|node| node % 2 + usize::from(nodes % 2 == 1 && *node == nodes - 1));
        let mut ranks = Vec::new();
        for gpu in 0..self.fleet.gpus {
            let mut now = Vec::from_iter((0..nodes).map(|_| self.rng.f64() * 300.0));
            let mut rail = vec![vec![Exchange::default(); times as usize]; nodes];
            for (at, &node) in (0..times as usize).flat_map(|at| repeat(at).zip(&order)) {
                let [own, next] = self.meet(gpu, node, round, &mut now);
                (rail[node][at].1, rail[(node + 1) % nodes][at].0) = (own, next);
            }
            ranks.extend(rail);
        }
        ranks
    }
}
