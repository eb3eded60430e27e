//! What a sweep stores.

use gpuwarden_policy::finding::{Finding, Measured, Verdict};
use gpuwarden_policy::nccl::Collective;
use gpuwarden_policy::record::Snooze;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Sweep {
    pub id: String,
    pub started_at: u64,
    pub members: Vec<Member>,
    pub trials: Vec<Trial>,
    /// The worst first. A finding on a node has its `node` set. A finding on a switch has no
    /// `node`, and the switch's name as its subject. A node that passed has no finding.
    pub findings: Vec<Finding>,
}

impl Sweep {
    pub const FORMAT: u32 = 1;
}

/// A node, and its result in the sweep.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub name: String,
    /// Its profile, where it has one.
    pub machine: Option<String>,
    /// Its leaf switch in Slurm's topology.
    pub switch: Option<String>,
    pub verdict: Verdict,
    pub collective: Option<Collective>,
    /// Its best result in a pair, since a partner can only slow it down.
    pub measured: Option<Measured>,
    /// When the first of its single-node results expires.
    pub checks_expire_at: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Purpose {
    /// Two nodes of which nothing is known.
    Pair,
    /// The first node, with one that is known to be good.
    Suspect,
    /// Two good nodes under one switch, which show that the fabric works while suspects are retested.
    Control,
    /// Good nodes under two switches.
    Uplink,
    /// More than two good nodes.
    Group,
}

/// One job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trial {
    /// From 1.
    pub round: u32,
    pub purpose: Purpose,
    pub nodes: Vec<String>,
    /// Each node's profile, as the node itself has it. Empty if the job never started.
    pub machines: Vec<Option<String>>,
    pub collective: Option<Collective>,
    /// The finding for the job's nodes together. Its `measured` has the limit.
    pub finding: Finding,
    /// By rising size.
    pub curve: Vec<Point>,
    pub rails: Vec<Rail>,
    /// The findings of the nodes' own checks, where those ran.
    pub checks: Vec<Finding>,
    pub checks_expire_at: Vec<(String, u64)>,
    /// Each node's snoozes. They are of use only to the sweep that is running.
    #[serde(skip)]
    pub snoozes: Vec<(String, Vec<Snooze>)>,
    /// Seconds since 1970. It is not stored, so no job of a killed sweep counts as recent.
    #[serde(skip)]
    pub ended_at: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Point {
    pub size_bytes: u64,
    pub busbw: f64,
}

/// The bandwidth between the GPUs with the same index on two nodes.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rail {
    pub gpu: u32,
    /// The profile's name for it, such as `rdma3`.
    pub network: Option<String>,
    pub busbw: f64,
}

impl Trial {
    pub fn shows_trouble(&self) -> bool {
        let has_failed_check = Verdict::of(&self.checks) == Verdict::Fail;
        self.finding.verdict > Verdict::Pass || !self.slow_rails().is_empty() || has_failed_check
    }
}
