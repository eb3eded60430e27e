//! A fleet whose truth is known, swept by the real planner.
#![allow(dead_code, reason = "the benchmark uses only a part")]

use std::collections::{BTreeMap, BTreeSet};

use gpuwarden_fleet::sweep::{
    Evidence, MIXED, NEVER_STARTED, Participant, Planned, Rail, Selection, Sweep, Trial,
};
use gpuwarden_policy::finding::{Finding, Measured, Verdict};
use gpuwarden_policy::nccl::Collective;

pub const HEALTHY: f64 = 380.0;
pub const LIMIT: f64 = 0.9 * HEALTHY;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    /// It gives this share of a healthy rate.
    Slow(f64),
    /// At half its rate, which the whole node's figure does not show.
    Rail(u32),
    /// An error with this code.
    Breaks(&'static str),
    Busy,
    OtherMachine,
}

pub struct Fleet {
    pub selection: Selection,
    pub faults: BTreeMap<usize, Fault>,
    /// Switches by number, that pass half the rate to others.
    pub bad_uplinks: BTreeSet<usize>,
    /// A job with all of these nodes is slow.
    pub bad_together: Vec<usize>,
    pub has_limit: bool,
    /// The standard deviation of each figure, as a share of it.
    pub noise: f64,
    pub random: fastrand::Rng,
    per_switch: usize,
}

impl Fleet {
    pub fn new(nodes: usize, per_switch: usize, seed: u64) -> Fleet {
        let participant = |node: usize| Participant {
            name: format!("n{node}"),
            build: "gpu".into(),
            switch: Some(format!("leaf{}", node / per_switch)),
            is_idle: true,
            ..Participant::default()
        };
        Fleet {
            selection: Selection {
                participants: (0..nodes).map(participant).collect(),
                ..Selection::default()
            },
            faults: BTreeMap::new(),
            bad_uplinks: BTreeSet::new(),
            bad_together: Vec::new(),
            has_limit: true,
            noise: 0.0,
            random: fastrand::Rng::with_seed(seed),
            per_switch,
        }
    }

    /// 4,096 nodes under 128 switches, with 3% noise and 82 bad nodes.
    pub fn large(seed: u64) -> Fleet {
        let mut fleet = Fleet {
            noise: 0.03,
            ..Fleet::new(4096, 32, seed)
        };
        while fleet.faults.len() < 82 {
            let fault = match fleet.random.u8(..4) {
                0 => Fault::Rail(fleet.random.u32(..8)),
                1 => Fault::Breaks("hang"),
                _ => Fault::Slow(0.3 + 0.45 * fleet.random.f64()),
            };
            fleet.faults.insert(fleet.random.usize(..4096), fault);
        }
        fleet
    }

    pub fn with(mut self, faults: &[(usize, Fault)]) -> Fleet {
        self.faults.extend(faults.iter().copied());
        self
    }

    fn noisy(&mut self, value: f64) -> f64 {
        let (radius, angle) = (
            (-2.0 * (1.0 - self.random.f64()).ln()).sqrt(),
            std::f64::consts::TAU * self.random.f64(),
        );
        value * (1.0 + self.noise * radius * angle.cos())
    }

    pub fn run(&mut self, round: u32, job: &Planned) -> Trial {
        let nodes: Vec<usize> = job
            .nodes
            .iter()
            .map(|name| name[1..].parse().unwrap())
            .collect();
        let faults: Vec<Fault> = nodes
            .iter()
            .filter_map(|node| self.faults.get(node).copied())
            .collect();
        let switches = BTreeSet::from_iter(nodes.iter().map(|node| node / self.per_switch));
        let is_halved = (switches.len() > 1 && !switches.is_disjoint(&self.bad_uplinks))
            || (!self.bad_together.is_empty()
                && self.bad_together.iter().all(|node| nodes.contains(node)));
        let shares = faults.iter().filter_map(|fault| {
            if let Fault::Slow(share) = fault {
                Some(*share)
            } else {
                None
            }
        });
        let busbw = self.noisy(HEALTHY * shares.fold(if is_halved { 0.5 } else { 1.0 }, f64::min));
        let machine = |node: &usize| {
            Some(
                if self.faults.get(node) == Some(&Fault::OtherMachine) {
                    "other"
                } else {
                    "usual"
                }
                .to_owned(),
            )
        };
        let mut machines: Vec<_> = nodes.iter().map(machine).collect();
        let finding = |verdict, code| {
            Finding::new("bandwidth", verdict, code, format!("{busbw:.0} GB/s")).about("all_reduce")
        };
        let breakdown = faults.iter().find_map(|fault| {
            if let Fault::Breaks(code) = fault {
                Some(*code)
            } else {
                None
            }
        });
        let fail_below = Some(LIMIT).filter(|_| self.has_limit && nodes.len() == 2);
        let measured = Some(Measured {
            size_bytes: 8 << 30,
            busbw,
            fail_below,
            warn_below: None,
        });
        let finding = match (breakdown, fail_below) {
            _ if faults.contains(&Fault::Busy) => {
                machines.clear();
                finding(Verdict::Skip, NEVER_STARTED)
            }
            _ if machines.iter().any(|machine| *machine != machines[0]) => {
                finding(Verdict::Skip, MIXED)
            }
            (Some(code), _) => finding(Verdict::Error, code),
            (_, None) => Finding {
                measured,
                ..finding(Verdict::Skip, "no-limit")
            },
            (_, Some(limit)) if busbw < limit => Finding {
                measured,
                ..finding(Verdict::Fail, "below-limit")
            },
            _ => Finding {
                measured,
                ..finding(Verdict::Pass, "within-limit")
            },
        };
        let rail = |gpu| Rail {
            gpu,
            network: Some(format!("rdma{gpu}")),
            busbw: self.noisy(if faults.contains(&Fault::Rail(gpu)) {
                24.0
            } else {
                48.0
            }),
        };
        Trial {
            round,
            purpose: job.purpose,
            nodes: job.nodes.clone(),
            machines,
            collective: Some(Collective::AllReduce),
            rails: (0..8)
                .filter(|_| finding.measured.is_some())
                .map(rail)
                .collect(),
            finding,
            curve: Vec::new(),
            checks: Vec::new(),
            checks_expire_at: Vec::new(),
            snoozes: Vec::new(),
            ended_at: 0,
        }
    }

    pub fn sweep(&mut self) -> Sweep {
        self.sweep_with(|_| {})
    }

    /// `change` may alter each trial as it arrives.
    pub fn sweep_with(&mut self, mut change: impl FnMut(&mut Trial)) -> Sweep {
        let mut trials = Vec::new();
        for round in 1.. {
            let jobs = Evidence::new(&self.selection, &trials).next_round();
            if jobs.is_empty() {
                break;
            }
            assert!(round < 40, "it does not end: {jobs:?}");
            for job in &jobs {
                let mut trial = self.run(round, job);
                change(&mut trial);
                trials.push(trial);
            }
        }
        let (members, findings) = Evidence::new(&self.selection, &trials).conclude();
        Sweep {
            members,
            findings,
            trials,
            ..Sweep::default()
        }
    }

    pub fn bad_names(&self) -> BTreeSet<String> {
        self.faults.keys().map(|node| format!("n{node}")).collect()
    }
}

pub fn blamed(sweep: &Sweep) -> BTreeSet<String> {
    let failures = sweep
        .findings
        .iter()
        .filter(|found| found.verdict == Verdict::Fail);
    failures.filter_map(|found| found.node.clone()).collect()
}

pub fn rounds(sweep: &Sweep) -> u32 {
    sweep.trials.last().map_or(0, |trial| trial.round)
}
