//! What a GPU is and where it sits, and what it reads while idle. Nothing changes these.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Architecture, Gpu, State, gpu_uuid, pci_bus};

/// A GPU is always function 0 of its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PciAddress {
    pub domain: u32,
    pub bus: u32,
    pub device: u32,
}

/// As the kernel writes it, without the function.
impl fmt::Display for PciAddress {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(
            f,
            "{:04x}:{:02x}:{:02x}",
            self.domain, self.bus, self.device
        )
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Identity {
    pub uuid: String,
    pub vbios: String,
    pub address: PciAddress,
    /// The device's id in the upper half, and the vendor's in the lower.
    pub pci_id: u32,
    /// `None` where the model's name tells.
    pub architecture: Option<Architecture>,
    /// The beginnings of the names of further NVML functions that it does not support.
    pub unsupported: Vec<String>,
    /// It is Hopper or later, and yet reports no fabric state.
    pub lacks_fabric: bool,
    pub memory_mib: u64,
    pub reserved_mib: u64,
    pub graphics_mhz: u32,
    pub sm_mhz: u32,
    pub celsius: u32,
    pub memory_celsius: Option<u32>,
    pub watts: f64,
    pub default_power_limit: f64,
    pub is_passed_through: bool,
    /// It is joined to a Grace CPU.
    pub has_c2c: bool,
}

impl State {
    /// That of the recording, or else an invented one.
    pub fn identity(&self, index: usize) -> Identity {
        let invented = || Identity {
            uuid: gpu_uuid(index),
            vbios: self.health[index]
                .vbios
                .clone()
                .unwrap_or("96.00.74.00.01".into()),
            address: PciAddress {
                domain: 0,
                bus: pci_bus(index),
                device: 0,
            },
            pci_id: 0x2330_10de,
            architecture: None,
            unsupported: Vec::new(),
            lacks_fabric: false,
            memory_mib: 81_559,
            reserved_mib: 480,
            graphics_mhz: 345,
            sm_mhz: 360,
            celsius: 30 + index as u32,
            memory_celsius: Some(40 + index as u32),
            watts: 71.5,
            default_power_limit: Gpu::default().power_limit,
            is_passed_through: false,
            has_c2c: false,
        };
        self.recorded.get(index).cloned().unwrap_or_else(invented)
    }
}
