//! What the driver and the PCI bus tell about a node's GPUs.

use std::collections::BTreeSet;
use std::fmt;
use std::time::Duration;

use gpuwarden_policy::pcie::Link;
use serde::{Deserialize, Serialize};

use super::nvml::{
    GPU_FABRIC_STATE_COMPLETED, GPU_FABRIC_STATE_IN_PROGRESS, GPU_FABRIC_STATE_NOT_STARTED,
};

/// One GPU. Whatever could not be read is `None`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    /// NVML's index, as nvidia-smi shows it.
    pub index: u32,
    pub uuid: Option<String>,
    /// The PCI address without its function number, as in an Xid: `0000:48:00`.
    pub pci_address: Option<String>,
    pub model: Option<String>,
    pub vbios: Option<String>,

    pub sm_clock_mhz: Option<u32>,
    pub memory_clock_mhz: Option<u32>,
    pub graphics_clock_mhz: Option<u32>,
    pub temperature_celsius: Option<u32>,
    pub memory_temperature_celsius: Option<u32>,
    pub power_watts: Option<f64>,
    pub power_limit_watts: Option<f64>,
    pub utilization_percent: Option<u32>,
    pub memory_utilization_percent: Option<u32>,
    pub memory_used_bytes: Option<u64>,
    pub memory_free_bytes: Option<u64>,
    pub memory_total_bytes: Option<u64>,
    pub ecc_correctable_volatile: Option<u64>,
    pub ecc_correctable_aggregate: Option<u64>,
    pub ecc_uncorrectable_volatile: Option<u64>,
    pub ecc_uncorrectable_aggregate: Option<u64>,

    pub mig: Option<bool>,
    pub persistence: Option<bool>,
    pub ecc: Option<EccMode>,
    pub default_power_limit_watts: Option<f64>,
    pub bare_metal: Option<bool>,
    /// It is joined to a Grace CPU by NVLink-C2C.
    pub c2c: Option<bool>,
    pub pcie: Option<Pcie>,
    /// The upstream link of each PCIe switch above it.
    pub bridges: Vec<Link>,
    pub remap_pending: Option<bool>,
    pub remap_failed: Option<bool>,
    pub sram_threshold_exceeded: Option<bool>,
    pub retired_pages: Option<u64>,
    pub retirement_pending: Option<bool>,
    /// A memory channel or a TPC waits to be exchanged for a spare.
    pub repair_pending: Option<bool>,
    pub unrepairable_memory: Option<bool>,
    pub recovery_action: Option<u64>,
    /// The bits that say why its clocks are held down.
    pub clock_reasons: Option<u64>,
    pub pcie_replays: Option<u64>,
    /// The numbers of the links that are up, including those that sleep to save power.
    pub nvlinks: Option<Vec<u32>>,
    /// Replays and recoveries, summed over `nvlinks`.
    pub nvlink_retries: Option<u64>,
    pub nvlink_crc_errors: Option<u64>,
    pub fabric: Option<Fabric>,
    pub compute_pids: Option<Vec<u32>>,

    /// Why NVML gave no handle for it, so that nothing was read.
    pub unopened: Option<NvmlFailure>,
    /// The queries that failed for another reason than a lack of support.
    pub refusals: Vec<NvmlFailure>,
}

impl Gpu {
    /// "GPU 3 (0000:48:00)".
    pub fn title(&self) -> String {
        match &self.pci_address {
            Some(address) => format!("GPU {} ({address})", self.index),
            None => format!("GPU {}", self.index),
        }
    }

    /// Without persistence mode the driver starts a GPU only when a program opens it, and the GPU
    /// then needs time to join the fabric.
    pub fn may_have_just_started(&self) -> bool {
        self.persistence == Some(false) && self.fabric.is_some_and(Fabric::is_joining)
    }

    /// False for a card in a slot.
    pub fn is_on_baseboard(&self) -> bool {
        self.fabric.is_some()
            || self
                .model
                .as_ref()
                .is_some_and(|model| model.contains("SXM"))
    }

    pub fn was_refused_with(&self, code: u32) -> bool {
        let mut all = self.unopened.iter().chain(&self.refusals);
        all.any(|refusal| refusal.code == code)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct EccMode {
    pub now: bool,
    /// The mode after the next reset or reboot.
    pub pending: bool,
    pub by_default: bool,
}

/// The GPU's own link. The maxima are those of the GPU in its slot.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pcie {
    pub generation: u32,
    pub max_generation: u32,
    pub width: u32,
    pub max_width: u32,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fabric {
    pub state: u8,
    /// A return code, which means something once the state is "completed".
    pub status: u32,
    pub health_mask: u32,
    /// The UUID of the NVLink domain. It is all zero for a fabric within one node.
    pub cluster: [u8; 16],
    /// GPUs of one cluster and clique can reach each other.
    pub clique: u32,
}

impl Fabric {
    pub fn has_joined(self) -> bool {
        (self.state, self.status) == (GPU_FABRIC_STATE_COMPLETED, 0)
    }

    pub fn spans_nodes(self) -> bool {
        self.has_joined() && self.cluster != [0; 16]
    }

    pub fn is_joining(self) -> bool {
        [GPU_FABRIC_STATE_NOT_STARTED, GPU_FABRIC_STATE_IN_PROGRESS].contains(&self.state)
    }
}

/// A call that NVML answered with an error.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct NvmlFailure {
    pub call: String,
    pub code: u32,
    pub text: String,
}

impl fmt::Display for NvmlFailure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} returned {} ({})", self.call, self.code, self.text)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Call {
    pub name: String,
    /// The GPU's title. Empty for a call about the whole node.
    pub gpu: String,
    /// The call may have to start a GPU that no process keeps open, which is slow.
    pub wakes: bool,
}

/// How an attempt to read NVML ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum End {
    #[default]
    Complete,
    NoDriver,
    /// A job's settings were being applied or undone.
    Changing,
    /// NVML did not start.
    Refused(NvmlFailure),
    /// The reader could not run, found no library or crashed.
    Broken(String),
    /// An earlier reader process has not exited.
    Stuck,
    TimedOut {
        call: Call,
        /// How long that call had been going.
        stalled: Duration,
        /// No other process has a GPU open.
        cold: bool,
    },
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Reading {
    pub driver: Option<String>,
    /// The GPUs that were read completely.
    pub gpus: Vec<Gpu>,
    pub peer_traffic: PeerTraffic,
    pub end: End,
}

/// What stands in the way of PCIe traffic between the GPUs and the RDMA adapters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct PeerTraffic {
    /// The switch ports whose ACS sends it through the CPU.
    pub redirected_at: BTreeSet<String>,
    /// An IOMMU translates the GPUs' addresses.
    pub is_translated: bool,
}

/// The software beside the driver.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Setup {
    /// The node has adapters that need a module for GPUDirect RDMA, and none is loaded.
    pub lacks_peer_memory: bool,
    /// The version that is installed, on a node that needs one.
    pub fabric_manager: Option<String>,
    pub imex: Imex,
}

/// The service that lets the GPUs of several nodes share memory over NVLink.
#[derive(Clone, Debug, Default, PartialEq)]
pub enum Imex {
    #[default]
    Unused,
    Ready,
    Stopped,
    NotReady(String),
    Silent(String),
}

/// An NVIDIA GPU on the PCI bus.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Slot {
    pub address: String,
    pub device_id: String,
    /// Its PCI class is "3D controller", so it is not a display card.
    pub headless: bool,
    /// The kernel driver that it is bound to. Empty for none.
    pub driver: String,
}

impl Slot {
    /// Whether the GPU is reserved for passthrough to a virtual machine.
    pub fn is_set_aside(&self) -> bool {
        self.driver.contains("vfio") || self.driver == "pci-stub"
    }
}

/// One load of the kernel module.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Load {
    pub id: String,
    /// When the module was loaded, in seconds since 1970. The true time may be earlier.
    pub at: u64,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Facts {
    pub reading: Reading,
    pub bus: Vec<Slot>,
    pub load: Load,
    pub setup: Setup,
    /// How many GPUs the driver has been told to leave alone.
    pub excluded: usize,
    /// This process may not open every GPU, as inside a job.
    pub confined: bool,
    /// The indices of the GPUs that nothing kept running, and that have yet to join the fabric.
    pub cold: Vec<u32>,
}
