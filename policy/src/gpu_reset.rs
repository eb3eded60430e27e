//! Which GPUs must be reset together, by the rules in nvidia-smi's manual.

/// What the rules depend on.
#[derive(Clone, Copy, Debug)]
pub struct Board {
    /// The major number of the oldest GPU's compute capability. Drivers before R510 do not tell.
    pub generation: Option<u32>,
    pub has_nvswitch: bool,
    pub fabric_manager_runs: bool,
}

const AMPERE: u32 = 8;

impl Board {
    /// Whether one GPU can be reset alone, with the fabric manager left running. Otherwise one
    /// command resets every GPU and NVSwitch, with the fabric manager stopped.
    pub fn can_reset_one(self) -> bool {
        match self.generation {
            None | Some(..AMPERE) => false,
            Some(AMPERE) => !self.has_nvswitch || self.fabric_manager_runs,
            Some(_) => true,
        }
    }
}
