//! What the built-in training loop reports.

use serde::{Deserialize, Serialize};

use super::{Device, Log, Trouble, Versions};

/// One GPU's account of one step.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Step {
    /// The loss on the GPU's own batch. `None` if it is not finite.
    pub loss: Option<f64>,
    /// The time of the forward and backward pass alone, so that waiting for another GPU does not count.
    pub seconds: f64,
    /// Digests of the gradient for a batch that all GPUs share, worked out twice.
    pub shared: [u64; 2],
    /// A digest of its weights after the update.
    pub weights: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Outcome {
    pub devices: Vec<Device>,
    pub versions: Versions,
    pub log: Log,
    /// By step, then by rank.
    pub steps: Vec<Vec<Step>>,
    pub trouble: Option<Trouble>,
}
