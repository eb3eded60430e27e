//! What a straggler test stores, and the report draws.

use gpuwarden_policy::finding::Finding;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Stragglers {
    pub id: String,
    pub started_at: u64,
    pub findings: Vec<Finding>,
    /// One for each message size.
    pub heatmaps: Vec<Heatmap>,
}

impl Stragglers {
    pub const FORMAT: u32 = 1;
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Heatmap {
    pub size_bytes: u64,
    pub threshold_ms: f64,
    /// The columns: the numbers of the exchanges that were kept, rising. Empty if none was slow.
    pub events: Vec<u32>,
    /// The rows: by GPU, then by the node's place in the pipeline. Of a large fleet, only those
    /// nearest to a delay's origin.
    pub lanes: Vec<Lane>,
}

/// One rank.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Lane {
    pub node: String,
    pub gpu: u32,
    /// The profile's name for the GPU's network.
    pub network: Option<String>,
    /// How long each column's exchange took.
    pub ms: Vec<f32>,
    /// The columns in which a delay began at this rank.
    pub origins: Vec<usize>,
}
