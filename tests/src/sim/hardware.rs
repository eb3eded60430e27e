//! The GPUs' health, and the faults planted in NVML. Unlike a setting, these outlive a reload.

use serde::{Deserialize, Serialize};

use super::State;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Presence {
    #[default]
    Working,
    /// It has fallen off the bus, and NVML still counts it.
    Lost,
    /// It is on the bus, but NVML leaves it out, as after a failed start.
    Unlisted,
    /// A device cgroup keeps the caller from it.
    Denied,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct EccCount {
    pub volatile: u64,
    pub aggregate: u64,
}

impl EccCount {
    pub fn add(&mut self, errors: u64) {
        self.volatile += errors;
        self.aggregate += errors;
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Health {
    pub presence: Presence,
    /// Where it is not the node's.
    pub model: Option<String>,
    /// Where it is not the usual one.
    pub vbios: Option<String>,
    pub correctable: EccCount,
    pub uncorrectable: EccCount,
    /// A reset or a boot finds another uncorrectable error.
    pub has_bad_memory: bool,
    pub remapped_rows: u32,
    /// A row is waiting to be remapped, or before Ampere a page to be retired.
    pub repair_pending: bool,
    pub remap_failed: bool,
    pub sram_threshold_exceeded: bool,
    /// For single-bit and for double-bit errors.
    pub retired_pages: [u32; 2],
    pub recovery_action: u32,
    /// Beside "idle", which is always set.
    pub clock_reasons: u64,
    pub pcie_replays: u32,
    pub links_down: Vec<u32>,
    pub links_asleep: Vec<u32>,
    /// These three are counted on link 1.
    pub link_replays: u64,
    pub link_recoveries: u64,
    pub link_crc_errors: u64,
    pub fabric_status: u32,
    /// Its fields are 0 where the GPU does not report them.
    pub fabric_health_mask: u32,
    /// All zero, except in a fabric of several nodes.
    pub fabric_cluster: [u8; 16],
    pub fabric_clique: u32,
    pub ecc_off: bool,
    pub ecc_pending_off: bool,
    pub channel_repair_pending: bool,
    pub tpc_repair_pending: bool,
    pub unrepairable_memory: bool,
}

impl Health {
    pub(super) fn restart_counters(&mut self) {
        (self.correctable.volatile, self.uncorrectable.volatile) = (0, 0);
        (self.link_replays, self.link_recoveries) = (0, 0);
        (self.link_crc_errors, self.pcie_replays) = (0, 0);
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum NvmlEffect {
    Return(u32),
    /// Until the fault is removed.
    Hang,
    /// It looks this path up. Under a mount of `abyss`, not even SIGKILL ends that.
    Touch(String),
    Crash,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NvmlFault {
    /// The beginning of the functions' names.
    pub call: String,
    /// `None` for any.
    pub gpu: Option<usize>,
    pub effect: NvmlEffect,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Architecture {
    /// A GeForce, with no ECC and no links.
    Consumer,
    Volta,
    Turing,
    Ampere,
    Ada,
    Hopper,
    Blackwell,
}

impl State {
    pub fn plant_in_nvml(&mut self, call: &str, gpu: Option<usize>, effect: NvmlEffect) {
        let call = call.to_owned();
        self.nvml_faults.push(NvmlFault { call, gpu, effect });
    }

    pub fn model_of(&self, index: usize) -> &str {
        self.health[index].model.as_ref().unwrap_or(&self.model)
    }

    pub fn architecture(&self, index: usize) -> Architecture {
        if let Some(recorded) = self.recorded.get(index).and_then(|gpu| gpu.architecture) {
            return recorded;
        }
        let is = |name: &str| self.model_of(index).contains(name);
        match () {
            () if is("V100") => Architecture::Volta,
            () if is("A100") => Architecture::Ampere,
            () if is("H100") || is("H200") => Architecture::Hopper,
            () if is("B200") => Architecture::Blackwell,
            () => Architecture::Consumer,
        }
    }

    /// A card in a slot, with no bridge and no switch.
    pub fn is_card(&self, index: usize) -> bool {
        use Architecture::{Ada, Turing};
        self.model_of(index).to_uppercase().contains("PCIE")
            || matches!(self.architecture(index), Turing | Ada)
    }

    pub fn fabric_is_ready(&self) -> bool {
        self.fabric_ready.is_some_and(|time| time.elapsed().is_ok())
    }
}

pub fn pci_bus(index: usize) -> u32 {
    0x18 + 0x10 * index as u32
}

pub fn gpu_uuid(index: usize) -> String {
    format!("GPU-51a1a7ed-0000-4000-8000-{index:012}")
}
