//! What happens to a node, and how often. The rates are chosen, not observed.

pub const DAY: u64 = 86_400;
pub const INTERVAL: u64 = 300;
pub const START: u64 = 10 * DAY;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    UserXid,
    ForgedXid,
    CorrectedEcc,
    PowerCap,
    HotSpell,
    Reload,
    DriverStall,
    LinkDrop,
    MountStall,
    CommandBlip,
    NoNvml,
    NoKernelLog,
    BrokenCommand,
    SharedStall,

    LostGpu,
    FatalXid,
    UncorrectableEcc,
    HungDriver,
    NvlinkDown,
    Overheated,
    PortDown,
    PortSlow,
    HungMount,
    Slow,
    DriverMismatch,
}

use Kind::*;

#[derive(Clone, Copy)]
pub enum Length {
    UpTo(u64),
    /// Half end within 9 s, one in 20 lasts over a minute, and one in 500 over a quarter of an hour.
    LongTail,
}

use Length::*;

/// Episodes on healthy nodes: how many per node and day, and how many seconds one lasts.
pub const NOISE: [(Kind, f64, Length); 13] = [
    (UserXid, 0.1, UpTo(1)),
    (ForgedXid, 0.01, UpTo(1)),
    (CorrectedEcc, 0.05, UpTo(1)),
    (PowerCap, 0.02, UpTo(900)),
    (HotSpell, 0.02, UpTo(480)),
    (Reload, 0.05, UpTo(400)),
    (DriverStall, 0.02, LongTail),
    (LinkDrop, 0.01, LongTail),
    (MountStall, 0.03, LongTail),
    (CommandBlip, 0.02, LongTail),
    (NoNvml, 0.005, LongTail),
    (NoKernelLog, 0.005, UpTo(3600)),
    (BrokenCommand, 0.005, UpTo(3600)),
];

/// The shared file system hangs on every node at once: on which day, and for how many minutes.
pub const SHARED_STALLS: [(u64, u64); 4] = [(3, 2), (9, 8), (16, 20), (23, 45)];

impl Length {
    fn draw(self, random: &mut fastrand::Rng) -> u64 {
        match self {
            UpTo(longest) => random.u64(1..=longest),
            // Pareto's distribution.
            LongTail => (5.0 * (1.0 - random.f64()).powf(-1.0 / 1.2)).min(DAY as f64) as u64,
        }
    }
}

const HOURS: u64 = 2 * 3600;

/// Each fault, what its drain reason must say, and within how many seconds. A tool failure and an
/// outage of the controller may both stand in the way.
pub const FAULTS: [(Kind, &str, u64); 11] = [
    (LostGpu, "GPU 3 (0000:38:00) is lost", HOURS),
    (FatalXid, "Xid 79", HOURS),
    (UncorrectableEcc, "uncorrectable ECC", HOURS),
    (HungDriver, "is hung", HOURS),
    (NvlinkDown, "17 of 18 NVLinks", HOURS),
    (Overheated, "overheating", HOURS),
    (PortDown, "ib3 (mlx5_ib3) is down", HOURS),
    (PortSlow, "ib3 (mlx5_ib3) runs at 200", HOURS),
    (HungMount, "/home", HOURS),
    (Slow, "GB/s at", 3 * DAY),
    (DriverMismatch, "it worked here before", HOURS),
];

#[derive(Clone, Copy, Debug)]
pub struct Episode {
    pub kind: Kind,
    pub start: u64,
    /// `None` for a fault, which stays.
    pub end: Option<u64>,
}

impl Episode {
    /// When the health check runs around it.
    pub fn runs(&self) -> impl Iterator<Item = u64> {
        let end = self.end.unwrap_or(self.start + HOURS);
        (self.start - INTERVAL..=end + INTERVAL).step_by(INTERVAL as usize)
    }
}

pub fn draw(fault: Option<Kind>, days: u64, random: &mut fastrand::Rng) -> Vec<Episode> {
    // Each begins just as a health check runs, so that none goes unseen.
    let moment = |random: &mut fastrand::Rng, day: u64| {
        START + day * DAY + random.u64(2..DAY / INTERVAL) * INTERVAL
    };
    let mut episodes = Vec::new();
    for day in 0..days {
        for (kind, daily, length) in NOISE {
            if random.f64() < daily {
                let start = moment(random, day);
                let end = Some(start + length.draw(random));
                episodes.push(Episode { kind, start, end });
            }
        }
    }
    for (day, minutes) in SHARED_STALLS.into_iter().filter(|(day, _)| *day < days) {
        let start = START + day * DAY;
        episodes.push(Episode {
            kind: SharedStall,
            start,
            end: Some(start + minutes * 60),
        });
    }
    let day = random.u64(..days - 4);
    let (start, end) = (moment(random, day), None);
    episodes.extend(fault.map(|kind| Episode { kind, start, end }));
    episodes
}
