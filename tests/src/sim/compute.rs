//! How fast the GPUs work, how the node is cabled, and the faults planted in CUDA, cuBLAS and NCCL.
//!
//! Rates are decimal GB/s. The defaults are about those of an HGX H100 with 400 Gb/s rails.

use serde::{Deserialize, Serialize};

use super::{OfiPlugin, State};

/// One GPU under load.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Compute {
    /// The bus bandwidth that it allows, with NVLS where the GPU has that.
    pub nvlink: f64,
    /// Its own network adapter.
    pub rail: f64,
    pub rail_dead: bool,
    /// Reads and writes together, so a copy within the GPU goes at half of this.
    pub memory: f64,
    /// To or from pinned memory, whatever the link below.
    pub host_copy: f64,
    pub gemm_gflops: f64,
    pub memory_bytes: u64,
    /// Under load.
    pub pcie: PcieLink,
    pub pcie_max: PcieLink,
    /// One bit of each message that it gives to NCCL.
    pub corrupts_sends: bool,
    /// One bit of each copy or fill that ends in its memory.
    pub corrupts_memory: bool,
    /// The lowest bit of one element of the product.
    pub gemm_flips: Flips,
    pub delay: Option<Delay>,
}

impl Compute {
    pub const HEALTHY_NVLINK: f64 = 476.0;
}

impl Default for Compute {
    fn default() -> Self {
        let pcie = PcieLink {
            generation: 5,
            width: 16,
        };
        Compute {
            nvlink: Compute::HEALTHY_NVLINK,
            rail: 48.0,
            rail_dead: false,
            memory: 2800.0,
            host_copy: 55.0,
            gemm_gflops: 50_000.0,
            memory_bytes: 81_079 << 20,
            pcie,
            pcie_max: pcie,
            corrupts_sends: false,
            corrupts_memory: false,
            gemm_flips: Flips::Never,
            delay: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PcieLink {
    pub generation: u32,
    pub width: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Flips {
    Never,
    /// In another element each time.
    Always,
    /// Each process counts its own calls, from 1.
    OnCall(u64),
}

/// Every so many of a GPU's sends and collectives take longer. A group counts as one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delay {
    pub every: u64,
    pub ms: u64,
}

/// Versions are numbered as the libraries report them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Software {
    /// The newest CUDA that the driver supports.
    pub driver_cuda: i32,
    pub nccl: i32,
    /// The CUDA that NCCL was built with. A driver of an earlier major version is too old.
    pub nccl_cuda: i32,
    /// The programs without `_mpi` in their names were built with MPI too.
    pub nccl_tests_have_mpi: bool,
    pub ofi_plugin: Option<OfiPlugin>,
}

impl Default for Software {
    fn default() -> Self {
        Software {
            driver_cuda: 13_000,
            nccl: 22_809,
            nccl_cuda: 12_090,
            nccl_tests_have_mpi: false,
            ofi_plugin: None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Network {
    pub rdma: bool,
    /// For the whole node.
    pub socket: f64,
    pub switch: String,
    /// It limits a communicator whose ranks are under different switches.
    pub uplink: f64,
    /// The nodes of one domain, such as a GB200 rack, are joined by NVLink too.
    pub nvlink_domain: Option<String>,
}

impl Default for Network {
    fn default() -> Self {
        Network {
            rdma: true,
            socket: 3.0,
            switch: "leaf1".into(),
            uplink: 1600.0,
            nvlink_domain: None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CudaEffect {
    Return(u32),
    /// The call does not return until the fault is removed.
    Hang,
    /// The call returns, but the work that it queued does not start until the fault is removed.
    Stall,
    Crash,
}

/// When it first strikes in a process, `struck FUNCTION` joins the node's calls.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CudaFault {
    /// The beginning of the functions' names.
    pub call: String,
    /// The GPU of the caller's context. `None` for any, and for calls that come before a context.
    pub gpu: Option<usize>,
    pub effect: CudaEffect,
    /// How many such calls go well first, in each process.
    pub after: u64,
    /// How many more processes it strikes.
    pub processes: usize,
}

impl State {
    /// Returns the fault, for a test to set `after` or `processes`.
    pub fn plant_in_cuda(
        &mut self,
        call: &str,
        gpu: Option<usize>,
        effect: CudaEffect,
    ) -> &mut CudaFault {
        self.cuda_faults.push(CudaFault {
            call: call.into(),
            gpu,
            effect,
            after: 0,
            processes: usize::MAX,
        });
        self.cuda_faults.last_mut().unwrap()
    }

    /// Multiplies every rate, so that a small buffer takes long enough for a host's clock.
    pub fn scale_rates(&mut self, factor: f64) {
        for gpu in &mut self.compute {
            gpu.nvlink *= factor;
            gpu.rail *= factor;
            gpu.memory *= factor;
            gpu.host_copy *= factor;
            gpu.gemm_gflops *= factor;
        }
        self.network.socket *= factor;
        self.network.uplink *= factor;
    }
}
