//! What monitoring reads, and who is using a GPU. The figures are invented, or recorded.

use gpuwarden_tests::c_functions;
use gpuwarden_tests::sim::{Architecture, Client};

use crate::constants::*;
use crate::node::{Device, require};
use crate::pointers::{get, put, put_list};
use crate::types::*;

const MIB: u64 = 1 << 20;

fn processes(kind: Client, index: usize) -> Vec<nvmlProcessInfo_t> {
    let describe = |pid| nvmlProcessInfo_t {
        pid,
        usedGpuMemory: 520 * MIB,
        gpuInstanceId: u32::MAX,
        computeInstanceId: u32::MAX,
    };
    kind.all_on(index).into_iter().map(describe).collect()
}

fn compute_processes(index: usize) -> Vec<nvmlProcessInfo_t> {
    processes(Client::Direct, index)
}

c_functions! {
    call;

    fn nvmlDeviceGetClockInfo(device: nvmlDevice_t, kind: u32, megahertz: *mut u32) {
        let gpu = Device::of(call, device)?;
        put(megahertz, match kind {
            CLOCK_GRAPHICS => gpu.identity().graphics_mhz,
            CLOCK_SM => gpu.identity().sm_mhz,
            CLOCK_MEM => gpu.state.gpus[gpu.index].application_clocks.0,
            CLOCK_VIDEO => 765,
            _ => return Err(ERROR_INVALID_ARGUMENT),
        })
    }

    fn nvmlDeviceGetCurrentClocksThrottleReasons(device: nvmlDevice_t, reasons: *mut u64) {
        put(reasons, Device::of(call, device)?.health().clock_reasons | REASON_IDLE)
    }

    fn nvmlDeviceGetTemperature(device: nvmlDevice_t, sensor: u32, degrees: *mut u32) {
        let gpu = Device::of(call, device)?;
        require(sensor == TEMPERATURE_GPU, ERROR_INVALID_ARGUMENT)?;
        put(degrees, gpu.identity().celsius)
    }

    fn nvmlDeviceGetPowerUsage(device: nvmlDevice_t, milliwatts: *mut u32) {
        put(milliwatts, (Device::of(call, device)?.identity().watts * 1000.0).round() as u32)
    }

    fn nvmlDeviceGetEnforcedPowerLimit(device: nvmlDevice_t, milliwatts: *mut u32) {
        let gpu = Device::of(call, device)?;
        put(milliwatts, (gpu.state.gpus[gpu.index].power_limit * 1000.0) as u32)
    }

    fn nvmlDeviceGetPowerManagementDefaultLimit(device: nvmlDevice_t, milliwatts: *mut u32) {
        put(milliwatts, (Device::of(call, device)?.identity().default_power_limit * 1000.0) as u32)
    }

    fn nvmlDeviceGetVirtualizationMode(device: nvmlDevice_t, mode: *mut u32) {
        put(mode, match Device::of(call, device)?.identity().is_passed_through {
            true => GPU_VIRTUALIZATION_MODE_PASSTHROUGH,
            false => GPU_VIRTUALIZATION_MODE_NONE,
        })
    }

    fn nvmlDeviceGetC2cModeInfoV(device: nvmlDevice_t, info: *mut nvmlC2cModeInfo_v1_t) {
        let isC2cEnabled = Device::of(call, device)?.since(Architecture::Hopper)?.identity().has_c2c.into();
        put(info, nvmlC2cModeInfo_v1_t { isC2cEnabled })
    }

    fn nvmlDeviceGetUtilizationRates(device: nvmlDevice_t, rates: *mut nvmlUtilization_t) {
        let users = compute_processes(Device::of(call, device)?.without_mig()?.index);
        let (gpu, memory) = if users.is_empty() { (0, 0) } else { (97, 41) };
        put(rates, nvmlUtilization_t { gpu, memory })
    }

    fn nvmlDeviceGetMemoryInfo_v2(device: nvmlDevice_t, memory: *mut nvmlMemory_v2_t) {
        let gpu = Device::of(call, device)?;
        let (users, identity) = (compute_processes(gpu.index), gpu.identity());
        let version = get(memory.cast())?;
        require(version == MEMORY_V2, ERROR_ARGUMENT_VERSION_MISMATCH)?;
        let (total, reserved) = (identity.memory_mib * MIB, identity.reserved_mib * MIB);
        let used = users.iter().map(|process| process.usedGpuMemory).sum();
        let free = (total - reserved).saturating_sub(used);
        put(memory, nvmlMemory_v2_t { version, total, reserved, free, used })
    }

    fn nvmlDeviceGetPersistenceMode(device: nvmlDevice_t, mode: *mut u32) {
        let gpu = Device::of(call, device)?;
        put(mode, crate::health::enabled(gpu.state.gpus[gpu.index].persistence))
    }

    fn nvmlDeviceGetMigMode(device: nvmlDevice_t, current: *mut u32, pending: *mut u32) {
        let gpu = Device::of(call, device)?.since(Architecture::Ampere)?;
        let mode = if gpu.has_mig() { DEVICE_MIG_ENABLE } else { DEVICE_MIG_DISABLE };
        put(current, mode).and(put(pending, mode))
    }

    fn nvmlDeviceGetComputeRunningProcesses_v3(
        device: nvmlDevice_t,
        count: *mut u32,
        processes: *mut nvmlProcessInfo_t,
    ) {
        let gpu = Device::of(call, device)?;
        require(!gpu.has_mig() || crate::health::is_root(), ERROR_NO_PERMISSION)?;
        put_list(count, processes, compute_processes(gpu.index))
    }

    fn nvmlDeviceGetMPSComputeRunningProcesses_v3(
        device: nvmlDevice_t,
        count: *mut u32,
        clients: *mut nvmlProcessInfo_t,
    ) {
        let gpu = Device::of(call, device)?;
        require(!gpu.has_mig() || crate::health::is_root(), ERROR_NO_PERMISSION)?;
        put_list(count, clients, processes(Client::ThroughMps, gpu.index))
    }
}
