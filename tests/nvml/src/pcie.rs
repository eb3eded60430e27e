//! The PCIe link, which on a card may slow down while nothing crosses it.

use gpuwarden_tests::c_functions;

use crate::node::Device;
use crate::pointers::put;
use crate::types::*;

c_functions! {
    call;

    fn nvmlDeviceGetCurrPcieLinkGeneration(device: nvmlDevice_t, generation: *mut u32) {
        let gpu = Device::of(call, device)?;
        put(generation, gpu.state.current_pcie(gpu.index).generation)
    }

    fn nvmlDeviceGetCurrPcieLinkWidth(device: nvmlDevice_t, width: *mut u32) {
        let gpu = Device::of(call, device)?;
        put(width, gpu.state.current_pcie(gpu.index).width)
    }

    fn nvmlDeviceGetMaxPcieLinkGeneration(device: nvmlDevice_t, generation: *mut u32) {
        let gpu = Device::of(call, device)?;
        put(generation, gpu.state.compute[gpu.index].pcie_max.generation)
    }

    fn nvmlDeviceGetMaxPcieLinkWidth(device: nvmlDevice_t, width: *mut u32) {
        let gpu = Device::of(call, device)?;
        put(width, gpu.state.compute[gpu.index].pcie_max.width)
    }
}
