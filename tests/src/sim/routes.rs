//! Which way NCCL's traffic goes between ranks, and how fast. Rates are in GB/s.

use serde::{Deserialize, Serialize};

use super::nccl_env::{Log, hostname, number, selects, setting};
use super::{Architecture, State};

/// What a healthy H100 keeps of its all_reduce bandwidth without NVLS.
const WITHOUT_NVLS: f64 = 369.0 / 476.0;
/// Invented, like the next two.
const TREE_OVER_RING: f64 = 0.7;
/// Data crosses the host's memory twice.
const SHM_OVER_HOST_COPY: f64 = 0.5;
const BORROWED_RAIL: f64 = 0.5;

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
struct Rail {
    /// NCCL numbers only the adapters that work.
    device: usize,
    rate: f64,
    borrowed: bool,
}

/// A rank's GPU, node and settings, as they were when it joined its communicator.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Endpoint {
    /// Ranks are neighbours if this is the same.
    pub host: String,
    /// Or if this is, which is set where NCCL would use multi-node NVLink.
    domain: Option<String>,
    pub gpu: usize,
    pub nccl: i32,
    pub nvlink: f64,
    memory: f64,
    /// `None` where a setting forbids it.
    shm: Option<f64>,
    p2p: bool,
    has_nvls: bool,
    /// NCCL tries to set NVLS up.
    wants_nvls: bool,
    uses_nvls: bool,
    only_tree: bool,
    /// `None` without RDMA.
    rail: Option<Rail>,
    socket: f64,
    switch: String,
    uplink: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Transport {
    Itself,
    P2p,
    Shm,
    Net,
}

fn is_on(name: &str) -> bool {
    number(name).is_some_and(|value| value != 0)
}

fn working_rails(state: &State) -> Vec<usize> {
    let usable = state.network.rdma && !is_on("NCCL_IB_DISABLE");
    let works = |at: &usize| usable && !state.compute[*at].rail_dead;
    (0..state.gpus.len()).filter(works).collect()
}

fn slowest(rates: impl IntoIterator<Item = f64>) -> f64 {
    rates.into_iter().fold(f64::INFINITY, f64::min)
}

impl Endpoint {
    pub fn new(state: &State, gpu: usize) -> Endpoint {
        let (own, network) = (&state.compute[gpu], &state.network);
        let rails = working_rails(state).into_iter().enumerate();
        let rail = rails
            .min_by_key(|(_, at)| at ^ gpu)
            .map(|(device, at)| Rail {
                device,
                rate: state.compute[at].rail * if at == gpu { 1.0 } else { BORROWED_RAIL },
                borrowed: at != gpu,
            });
        let has_nvls = state.architecture(gpu) >= Architecture::Hopper && !state.is_card(gpu);
        let allows = |algorithms: &[&str]| selects("NCCL_ALGO", "ALL", algorithms);
        let p2p =
            !is_on("NCCL_P2P_DISABLE") && !matches!(setting("NCCL_P2P_LEVEL"), Some("LOC" | "0"));
        let wants_nvls = state.software.has_nvls() && number("NCCL_NVLS_ENABLE") != Some(0);
        let domain = network.nvlink_domain.clone();
        Endpoint {
            host: setting("NCCL_HOSTID").map_or_else(hostname, str::to_owned),
            domain: domain.filter(|_| p2p && state.software.uses_multi_node_nvlink()),
            gpu,
            nccl: state.software.nccl,
            nvlink: own.nvlink,
            memory: own.memory,
            shm: (!is_on("NCCL_SHM_DISABLE")).then_some(own.host_copy * SHM_OVER_HOST_COPY),
            p2p,
            has_nvls,
            wants_nvls,
            uses_nvls: has_nvls
                && wants_nvls
                && !state.nvls_is_broken
                && allows(&["NVLS", "NVLSTree"]),
            only_tree: !allows(&["Ring", "NVLS", "NVLSTree"]),
            rail,
            socket: network.socket,
            switch: network.switch.clone(),
            uplink: network.uplink,
        }
    }

    pub fn transport(&self, peer: &Endpoint) -> Transport {
        match () {
            () if !self.is_neighbour(peer) => Transport::Net,
            () if self.host == peer.host && self.gpu == peer.gpu => Transport::Itself,
            () if self.p2p && peer.p2p => Transport::P2p,
            () if self.shm.and(peer.shm).is_some() => Transport::Shm,
            () => Transport::Net,
        }
    }

    /// Of a send or a receive.
    pub fn rate_to(&self, peer: &Endpoint) -> f64 {
        match self.transport(peer) {
            Transport::Itself => self.memory / 2.0,
            Transport::P2p => self.nvlink.min(peer.nvlink),
            Transport::Shm => slowest([self.shm, peer.shm].into_iter().flatten()),
            Transport::Net => {
                let rails = self.rail.zip(peer.rail).map(|(a, b)| a.rate.min(b.rate));
                let sockets = self.socket.min(peer.socket);
                rails.unwrap_or(sockets).min(uplinks(&[self, peer]))
            }
        }
    }

    /// What a rank logs as it joins `all`. The error is a warning from [`NVLS_SOURCE`], with which
    /// NCCL gives up.
    ///
    /// [`NVLS_SOURCE`]: super::NVLS_SOURCE
    pub fn arrive(&self, log: Log, state: &State, all: &[Endpoint]) -> Result<(), String> {
        let rails = working_rails(state).into_iter().enumerate();
        let list: String = rails
            .map(|(n, at)| format!(" [{n}]mlx5_{at}:1/IB"))
            .collect();
        let net = |text: &str| log.info(&["INIT", "NET"], text);
        if list.is_empty() {
            if !is_on("NCCL_IB_DISABLE") {
                net("NET/IB : No device found.");
            }
            net("NET/Socket : Using [0]lo:127.0.0.1<0>");
            log.info(&["INIT"], "Using network Socket");
        } else {
            net(&format!("NET/IB : Using{list} [RO]; OOB lo:127.0.0.1<0>"));
            log.info(&["INIT"], "Using network IB");
        }
        let software = &state.software;
        if software.nccl >= 22_000 {
            let (ranks, is_joined) = (all.len(), u8::from(self.has_remote_neighbour(all)));
            let text = format!(
                "comm 0x1 nRanks {ranks} localRank {} MNNVL {is_joined}",
                log.0
            );
            log.info(&["INIT"], &text);
        }
        let looks =
            self.wants_nvls && self.neighbours(all).len() >= software.fewest_gpus_for_nvls();
        if looks {
            software.log_nvls_support(log, self.has_nvls);
        }
        let binds = looks && self.has_nvls;
        if binds && state.nvls_is_broken {
            software.fail_to_bind(log)?;
        }
        software.log_channels(log, binds && !state.nvls_is_broken);
        Ok(())
    }

    fn is_neighbour(&self, peer: &Endpoint) -> bool {
        self.host == peer.host || (self.domain.is_some() && self.domain == peer.domain)
    }

    fn has_remote_neighbour(&self, all: &[Endpoint]) -> bool {
        self.neighbours(all)
            .iter()
            .any(|rank| rank.host != self.host)
    }

    /// Itself among them.
    fn neighbours<'a>(&self, all: &'a [Endpoint]) -> Vec<&'a Endpoint> {
        all.iter().filter(|rank| self.is_neighbour(rank)).collect()
    }
}

fn uplinks(ranks: &[&Endpoint]) -> f64 {
    let crosses = ranks.iter().any(|rank| rank.switch != ranks[0].switch);
    slowest(ranks.iter().filter(|_| crosses).map(|rank| rank.uplink))
}

/// NVLS carries a node's collectives even when P2P is forbidden.
fn within_node(ranks: &[&Endpoint], is_all_reduce: bool) -> f64 {
    let nvlink = slowest(ranks.iter().map(|rank| rank.nvlink));
    match ranks {
        [_] => f64::INFINITY,
        _ if ranks.iter().all(|rank| rank.uses_nvls) => nvlink,
        [first, second, ..] if first.transport(second) == Transport::P2p => {
            let misses_nvls = is_all_reduce && first.has_nvls;
            nvlink * if misses_nvls { WITHOUT_NVLS } else { 1.0 }
        }
        _ => slowest(ranks.windows(2).map(|pair| pair[0].rate_to(pair[1]))),
    }
}

fn out_of_node(ranks: &[&Endpoint], rdma: bool) -> f64 {
    let rails = || ranks.iter().filter_map(|rank| rank.rail);
    let own: f64 = rails().filter(|r| !r.borrowed).map(|r| r.rate).sum();
    match () {
        () if !rdma => ranks[0].socket,
        () if own > 0.0 => own,
        () => slowest(rails().map(|rail| rail.rate)),
    }
}

/// The bus bandwidth of a collective. For a lone rank it is that of a copy.
pub fn collective_rate(all: &[Endpoint], is_all_reduce: bool) -> f64 {
    if let [alone] = all {
        return alone.rate_to(alone);
    }
    let rdma = all.iter().all(|rank| rank.rail.is_some());
    let nodes = all.iter().map(|rank| {
        let ranks = rank.neighbours(all);
        let outward = (ranks.len() < all.len()).then(|| out_of_node(&ranks, rdma));
        within_node(&ranks, is_all_reduce).min(outward.unwrap_or(f64::INFINITY))
    });
    let rate = slowest(nodes).min(uplinks(&all.iter().collect::<Vec<_>>()));
    rate * if all[0].only_tree {
        TREE_OVER_RING
    } else {
        1.0
    }
}

/// Seconds for a rank to send, or to receive, these bytes at once. Each transport is one lane,
/// which goes at the pace of its slowest peer.
pub fn exchange_time(own: &Endpoint, messages: &[(&Endpoint, usize)]) -> f64 {
    let lane_time = |lane: Transport| {
        let on_lane = || messages.iter().filter(|(p, _)| own.transport(p) == lane);
        let bytes: usize = on_lane().map(|(_, bytes)| bytes).sum();
        bytes as f64 / slowest(on_lane().map(|(peer, _)| own.rate_to(peer))) / 1e9
    };
    let lanes = messages.iter().map(|(peer, _)| own.transport(peer));
    lanes.map(lane_time).fold(0.0, f64::max)
}

/// The connections of a collective's ring that `rank` is part of.
pub fn ring_connections(all: &[Endpoint], rank: usize) -> Vec<(usize, usize)> {
    let count = all.len();
    let ring = [
        ((rank + count - 1) % count, rank),
        (rank, (rank + 1) % count),
    ];
    let left_to_nvls = |from: &Endpoint, to: &Endpoint| {
        from.host == to.host && from.uses_nvls && from.transport(to) != Transport::P2p
    };
    let is_made = |&(from, to): &(usize, usize)| !left_to_nvls(&all[from], &all[to]);
    ring.into_iter().filter(is_made).collect()
}

/// Only the sender logs a connection, unless it is over the network. Those of send and receive
/// have `index` 1, and those of collectives 0.
pub fn log_connection(
    log: Log,
    all: &[Endpoint],
    rank: usize,
    (from, to): (usize, usize),
    index: u8,
) {
    let ends = format!("{from}[{}] -> {to}[{}]", all[from].gpu, all[to].gpu);
    let (subsystem, text) = match all[from].transport(&all[to]) {
        Transport::Net => {
            let role = if rank == from { "send" } else { "receive" };
            let rail = all[from].rail.and(all[to].rail).and(all[rank].rail);
            let via = rail.map_or("Socket/0".into(), |r| format!("IB/{}/GDRDMA", r.device));
            ("NET", format!("/{index} : {ends} [{role}] via NET/{via}"))
        }
        Transport::P2p if rank == from => {
            let via = match all[rank].nccl {
                _ if all[rank].has_remote_neighbour(all) => "MNNVL",
                ..21_900 => "IPC",
                _ => "CUMEM",
            };
            ("P2P", format!("/{index} : {ends} via P2P/{via}"))
        }
        Transport::Shm if rank == from => ("SHM", format!(" : {ends} via SHM/direct/direct")),
        _ => return,
    };
    log.info(&["INIT", subsystem], &format!("Channel 00{text}"));
}

/// Why NCCL would refuse `rank` a communicator with these ranks.
pub fn refusal(all: &[Endpoint], rank: usize) -> Option<String> {
    let own = &all[rank];
    all.iter().enumerate().find_map(|(at, other)| {
        if other.nccl != own.nccl {
            let theirs = format!("rank {at} version {}", other.nccl);
            let ours = format!("rank {rank} version {}", own.nccl);
            return Some(format!(
                "Mismatched NCCL version detected : {theirs} {ours}"
            ));
        }
        (at != rank && own.transport(other) == Transport::Itself).then(|| {
            let bus = super::pci_bus(own.gpu) << 12;
            format!(
                "Duplicate GPU detected : rank {rank} and rank {at} both on CUDA device {bus:x}"
            )
        })
    })
}
