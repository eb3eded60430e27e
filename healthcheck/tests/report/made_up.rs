//! Saved results with invented figures, as a sweep and a straggler test of such a fleet leave them.

use std::path::Path;

use gpuwarden_fleet::stragglers::{Heatmap, Lane, Stragglers};
use gpuwarden_fleet::sweep::{Member, Point, Purpose, Rail, Sweep, Trial};
use gpuwarden_policy::finding::{Finding, Measured, Verdict};
use gpuwarden_policy::nccl::Collective;

pub const DAY: u64 = 86_400;
const START: u64 = 1_769_860_800;
const MACHINE: &str = "a3-ultragpu-8g";
const HEALTHY: f64 = 333.0;

#[derive(Clone, Copy, PartialEq)]
pub enum Fault {
    Slow,
    /// Of GPU 3.
    SlowRail,
    Outlier,
    Hang,
    Busy,
}

#[derive(Clone, Default)]
pub struct Fleet {
    pub nodes: usize,
    pub per_switch: usize,
    /// By the node's number, from 1.
    pub faults: Vec<(usize, Fault)>,
    /// By the switch's number, from 1.
    pub bad_uplink: Option<usize>,
    /// Seconds after the first test. It seeds the noise too.
    pub later: u64,
}

pub fn save(path: &Path, result: &impl serde::Serialize) {
    gpuwarden_host::store::write(path, 1, result).unwrap();
}

fn measured(busbw: f64) -> Measured {
    Measured {
        size_bytes: 8 << 30,
        busbw,
        fail_below: Some(250.0),
        warn_below: Some(300.0),
    }
}

fn trial(purpose: Purpose, nodes: [String; 2], busbw: f64) -> Trial {
    let verdict = [Verdict::Pass, Verdict::Fail][usize::from(busbw < 250.0)];
    let point = |power: u32| Point {
        size_bytes: 1 << power,
        busbw: busbw * 1.008 / (1.0 + 2f64.powi(26 - power as i32)),
    };
    Trial {
        round: 1 + u32::from(purpose != Purpose::Pair),
        purpose,
        nodes: nodes.into(),
        machines: vec![Some(MACHINE.into()); 2],
        collective: Some(Collective::AllGather),
        finding: Finding {
            measured: Some(measured(busbw)),
            ..Finding::new("bandwidth", verdict, "judged", format!("{busbw:.0} GB/s"))
        },
        curve: (21..=33).map(point).collect(),
        rails: Vec::new(),
        checks: Vec::new(),
        checks_expire_at: Vec::new(),
        snoozes: Vec::new(),
        ended_at: 0,
    }
}

impl Fault {
    fn busbw(self, noise: f64) -> Option<f64> {
        match self {
            Fault::Slow => Some(90.0 + 140.0 * noise),
            Fault::SlowRail => Some(278.0 + 8.0 * noise),
            Fault::Outlier => Some(301.0 + 4.0 * noise),
            Fault::Hang | Fault::Busy => None,
        }
    }

    fn finding(self, busbw: f64) -> Finding {
        let new = |verdict, code, message: &str| Finding::new("sweep", verdict, code, message);
        let speed = format!("{} GB/s at 8 GiB", busbw.floor());
        match self {
            Fault::Slow => new(Verdict::Fail, "below-limit", &format!("{speed}, limit 250"))
                .about("all_gather")
                .advise("Check the NICs, their cables and the kernel log, then run `gpuwarden sweep --retest`."),
            Fault::SlowRail => new(Verdict::Fail, "slow-rail", "11.5 GB/s, the others 46")
                .about("GPU 3 (rdma3)")
                .advise("Check that rail's cable, transceiver and switch port."),
            Fault::Outlier => new(Verdict::Warn, "outlier", &format!("{speed}, its peers 333"))
                .about("all_gather")
                .advise("Watch it."),
            Fault::Hang => new(Verdict::Error, "hang", "hung with two good partners")
                .advise("Read its kernel log."),
            Fault::Busy => new(Verdict::Skip, "not-tested", "was busy"),
        }
    }
}

impl Fleet {
    pub fn healthy(nodes: usize) -> Fleet {
        Fleet {
            nodes,
            per_switch: if nodes > 64 { 32 } else { 4 },
            ..Fleet::default()
        }
    }

    /// One fault of each kind, and 2% of slow nodes beyond the first 16.
    pub fn troubled(nodes: usize) -> Fleet {
        use Fault::*;
        let mut faults = vec![
            (3, Slow),
            (6, SlowRail),
            (8, Outlier),
            (11, Hang),
            (12, Busy),
        ];
        let mut random = fastrand::Rng::with_seed(7);
        let slow = (17..=nodes).filter(|_| random.f64() < 0.02);
        faults.extend(slow.map(|number| (number, Slow)));
        Fleet {
            faults,
            bad_uplink: Some(4),
            ..Fleet::healthy(nodes)
        }
    }

    pub fn name(&self, number: usize) -> String {
        format!("gpu{number:0width$}", width = self.nodes.to_string().len())
    }

    pub fn sweep(&self) -> Sweep {
        let mut random = fastrand::Rng::with_seed(self.later);
        let mut sweep = Sweep {
            id: format!("sweep-{}-{}", START + self.later, self.nodes),
            started_at: START + self.later,
            ..Sweep::default()
        };
        let mut suspects = Vec::new();
        for number in 1..=self.nodes {
            let fault = self.faults.iter().find(|(it, _)| *it == number);
            let healthy = HEALTHY + 10.0 * (random.f64() + random.f64() + random.f64() - 1.5);
            let busbw = fault.map_or(Some(healthy), |(_, it)| it.busbw(random.f64()));
            let finding = fault.map(|(_, fault)| Finding {
                node: Some(self.name(number)),
                ..fault.finding(busbw.unwrap_or_default())
            });
            sweep.members.push(Member {
                name: self.name(number),
                machine: Some(MACHINE.into()),
                switch: Some(format!("leaf{}", number.div_ceil(self.per_switch))),
                verdict: finding.as_ref().map_or(Verdict::Pass, |it| it.verdict),
                collective: Some(Collective::AllGather),
                measured: busbw.map(measured),
                checks_expire_at: None,
            });
            sweep.findings.extend(finding);
            if let Some(((_, fault), busbw)) = fault.zip(busbw) {
                let mut again = trial(Purpose::Suspect, [self.name(number), self.name(1)], busbw);
                let rail = |gpu| Rail {
                    gpu,
                    network: Some(format!("rdma{gpu}")),
                    busbw: match (fault, gpu) {
                        (Fault::SlowRail, 3) => 11.5,
                        (Fault::SlowRail, _) => 45.5 + random.f64(),
                        _ => busbw / 7.2 + random.f64(),
                    },
                };
                again.rails = (0..8).map(rail).collect();
                suspects.push(again);
            }
        }
        for pair in sweep.members.chunks_exact(2) {
            if let Some((a, b)) = pair[0].measured.zip(pair[1].measured) {
                let names = [pair[0].name.clone(), pair[1].name.clone()];
                let slower = a.busbw.min(b.busbw);
                sweep.trials.push(trial(Purpose::Pair, names, slower));
            }
        }
        sweep.trials.extend(suspects);
        if let Some(switch) = self.bad_uplink {
            let names = [self.name(switch * self.per_switch), self.name(1)];
            sweep.trials.push(trial(Purpose::Uplink, names, 84.0));
            let message = "84 GB/s to two other switches, limit 250";
            let finding = Finding::new("sweep", Verdict::Fail, "bad-uplink", message);
            let finding = finding.about(format!("leaf{switch}"));
            let advice = "Check the links from this switch to the spine. Its nodes are good.";
            sweep.findings.push(finding.advise(advice));
        }
        sweep
    }

    /// Two sizes. In the second, GPU 5 of node `origin` stalls once in every 20 kept exchanges.
    pub fn stragglers(&self, origin: Option<usize>, exchanges: usize) -> Stragglers {
        let mut random = fastrand::Rng::with_seed(self.later);
        let mut heatmap = |size_bytes, origin: Option<usize>| {
            let kept = 0..origin.map_or(0, |_| exchanges);
            let mut lane = |gpu: u32, number: usize| {
                let distance = origin.filter(|_| gpu == 5).map(|it| it.abs_diff(number));
                let mut ms = |event: usize| match distance {
                    Some(it) if event % 20 == 4 + it => 14.0 + (event * 7 % 30) as f32,
                    _ => 1.0 + (random.f32() * 100.0).round() / 100.0,
                };
                let begins = |event: &usize| distance == Some(0) && event % 20 == 4;
                Lane {
                    node: self.name(number),
                    gpu,
                    network: Some(format!("rdma{gpu}")),
                    ms: kept.clone().map(&mut ms).collect(),
                    origins: kept.clone().filter(begins).collect(),
                }
            };
            let ranks = (0..8).flat_map(|gpu| (1..=self.nodes).map(move |number| (gpu, number)));
            Heatmap {
                size_bytes,
                threshold_ms: 8.0,
                lanes: ranks.map(|(gpu, number)| lane(gpu, number)).collect(),
                events: kept.map(|it| (100 + it + it / 20 * 700) as u32).collect(),
            }
        };
        let finding = match origin {
            None => Finding::new("stragglers", Verdict::Pass, "none", "no rank was slow"),
            Some(number) => Finding {
                node: Some(self.name(number)),
                ..Finding::new("stragglers", Verdict::Fail, "straggler", "held up its rail")
                    .about("GPU 5 (rdma5)")
                    .advise("Check that GPU's clocks and its NIC's counters.")
            },
        };
        Stragglers {
            id: format!("stragglers-{}-{}", START + self.later, self.nodes),
            started_at: START + self.later + 600,
            findings: vec![finding],
            heatmaps: vec![heatmap(16 << 20, None), heatmap(32 << 20, origin)],
        }
    }
}
