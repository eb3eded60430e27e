//! The NVML queries that the reader process makes for each GPU.

use gpuwarden_host::pci;
use nvml_wrapper::Device;
use nvml_wrapper::enum_wrappers::device::{
    Clock, EccCounter, GpuVirtualizationMode, MemoryError, RetirementCause, TemperatureSensor,
};
use nvml_wrapper::error::NvmlError;

use super::raw;
use super::service::{Answer, Session};
use crate::gpu::nvml::*;
use crate::gpu::{EccMode, Pcie};

fn watts(milliwatts: u32) -> f64 {
    f64::from(milliwatts) / 1000.0
}

pub fn metrics(s: &mut Session, device: &Device) {
    let pci = s.ask("PciInfo", || device.pci_info());
    s.gpu.pci_address = pci.map(|at| format!("{:04x}:{:02x}:{:02x}", at.domain, at.bus, at.device));
    s.gpu.uuid = s.ask("UUID", || device.uuid());
    s.gpu.model = s.ask("Name", || device.name());

    let clocks = [Clock::SM, Clock::Memory, Clock::Graphics];
    [
        s.gpu.sm_clock_mhz,
        s.gpu.memory_clock_mhz,
        s.gpu.graphics_clock_mhz,
    ] = clocks.map(|clock| s.ask("ClockInfo", || device.clock_info(clock)));
    s.gpu.temperature_celsius = s.ask("Temperature", || device.temperature(TemperatureSensor::Gpu));
    // A GPU with no such sensor may say 0.
    let memory_heat = field(s, device, FI_DEV_MEMORY_TEMP).filter(|degrees| *degrees > 0);
    s.gpu.memory_temperature_celsius = memory_heat.and_then(|degrees| degrees.try_into().ok());
    s.gpu.power_watts = s.ask("PowerUsage", || device.power_usage()).map(watts);
    s.gpu.power_limit_watts = s
        .ask("EnforcedPowerLimit", || device.enforced_power_limit())
        .map(watts);
    if let Some(rates) = s.ask("UtilizationRates", || device.utilization_rates()) {
        s.gpu.utilization_percent = Some(rates.gpu);
        s.gpu.memory_utilization_percent = Some(rates.memory);
    }
    if let Some(memory) = s.ask("MemoryInfo", || device.memory_info()) {
        s.gpu.memory_used_bytes = Some(memory.used);
        s.gpu.memory_free_bytes = Some(memory.free);
        s.gpu.memory_total_bytes = Some(memory.total);
    }
    let ecc = |s: &mut Session, kind: MemoryError| {
        [EccCounter::Volatile, EccCounter::Aggregate].map(|counter| {
            let count = s.ask("TotalEccErrors", || device.total_ecc_errors(kind, counter));
            count.filter(|count| *count != u64::MAX)
        })
    };
    [
        s.gpu.ecc_correctable_volatile,
        s.gpu.ecc_correctable_aggregate,
    ] = ecc(s, MemoryError::Corrected);
    [
        s.gpu.ecc_uncorrectable_volatile,
        s.gpu.ecc_uncorrectable_aggregate,
    ] = ecc(s, MemoryError::Uncorrected);
}

pub fn health(s: &mut Session, device: &Device) {
    mig(s, device);
    s.gpu.vbios = s.ask("VbiosVersion", || device.vbios_version());
    s.gpu.persistence = s.ask("PersistenceMode", || device.is_in_persistent_mode());
    (s.gpu.remap_pending, s.gpu.remap_failed) =
        s.ask("RemappedRows", || raw::remapping(device)).unzip();
    s.gpu.sram_threshold_exceeded = s.ask("SramEccErrorStatus", || raw::sram_threshold(device));
    s.gpu.retired_pages = s.ask("RetiredPages", || {
        let single = device.retired_pages(RetirementCause::MultipleSingleBitEccErrors)?;
        let double = device.retired_pages(RetirementCause::DoubleBitEccError)?;
        Ok((single.len() + double.len()) as u64)
    });
    s.gpu.retirement_pending = s.ask("RetiredPagesPendingStatus", || {
        device.are_pages_pending_retired()
    });
    s.gpu.repair_pending = s.ask("RepairStatus", || raw::repair_pending(device));
    s.gpu.unrepairable_memory = s.ask("UnrepairableMemoryFlag", || {
        raw::unrepairable_memory(device)
    });
    s.gpu.recovery_action = field(s, device, FI_DEV_GET_GPU_RECOVERY_ACTION);
    let reasons = s.ask("CurrentClocksThrottleReasons", || {
        device.current_throttle_reasons()
    });
    s.gpu.clock_reasons = reasons.map(|reasons| reasons.bits());
    s.gpu.pcie_replays = s
        .ask("PcieReplayCounter", || device.pcie_replay_counter())
        .map(u64::from);
    settings(s, device);
    pcie(s, device);
    // Read the fabric state before the links: a GPU that has joined has had time to bring them up.
    fabric(s, device);
    nvlink(s, device);
    compute_processes(s, device);
}

pub fn brief(s: &mut Session, device: &Device) {
    mig(s, device);
    fabric(s, device);
    compute_processes(s, device);
    // NVML may list the clients of an MPS server apart from the server itself.
    let clients = s.ask("MPSComputeRunningProcesses", || {
        device.mps_running_compute_processes()
    });
    if let Some(pids) = &mut s.gpu.compute_pids {
        pids.extend(clients.iter().flatten().map(|client| client.pid));
    }
}

fn settings(s: &mut Session, device: &Device) {
    s.gpu.ecc = s.ask("EccMode", || {
        let mode = device.is_ecc_enabled()?;
        Ok(EccMode {
            now: mode.currently_enabled,
            pending: mode.pending_enabled,
            by_default: raw::has_ecc_by_default(device).unwrap_or(true),
        })
    });
    let default = s.ask("PowerManagementDefaultLimit", || {
        device.power_management_limit_default()
    });
    s.gpu.default_power_limit_watts = default.map(watts);
    let mode = s.ask("VirtualizationMode", || device.virtualization_mode());
    s.gpu.bare_metal = mode.map(|mode| mode == GpuVirtualizationMode::Bare);
    s.gpu.c2c = s.ask("C2cModeInfoV", || raw::has_c2c(device));
}

fn pcie(s: &mut Session, device: &Device) {
    s.gpu.pcie = s.ask("CurrPcieLinkWidth", || {
        // A card that wakes or dozes off between these calls must not look narrow at full speed.
        let before = device.current_pcie_link_gen()?;
        Ok(Pcie {
            width: device.current_pcie_link_width()?,
            generation: device.current_pcie_link_gen()?.min(before),
            max_generation: device.max_pcie_link_gen()?,
            max_width: device.max_pcie_link_width()?,
        })
    });
    if let Some(address) = s.gpu.pci_address.as_ref().filter(|_| s.gpu.pcie.is_some()) {
        s.gpu.bridges = pci::path(&pci::gpu_folder(address)).bridges;
    }
}

fn mig(s: &mut Session, device: &Device) {
    let mode = s.ask("MigMode", || device.mig_mode());
    s.gpu.mig = mode.map(|mode| mode.current == DEVICE_MIG_ENABLE);
}

fn fabric(s: &mut Session, device: &Device) {
    let fabric = s.ask("GpuFabricInfo", || raw::fabric(device));
    s.gpu.fabric = fabric.filter(|fabric| fabric.state != GPU_FABRIC_STATE_NOT_SUPPORTED);
}

fn compute_processes(s: &mut Session, device: &Device) {
    let processes = s.ask("ComputeRunningProcesses", || {
        match device.running_compute_processes() {
            // The buffer was too small, because a job started many processes after they were counted.
            Err(NvmlError::InsufficientSize(_)) => Err(NvmlError::NoData),
            answer => answer,
        }
    });
    s.gpu.compute_pids = processes.map(|all| all.iter().map(|process| process.pid).collect());
}

fn field(s: &mut Session, device: &Device, id: u32) -> Option<u64> {
    s.ask("FieldValues", || raw::sum(device, id, &[0]))
}

fn nvlink(s: &mut Session, device: &Device) {
    s.gpu.nvlinks = s.ask("NvLinkState", || links_up(device));
    let Some(links) = s.gpu.nvlinks.clone().filter(|links| !links.is_empty()) else {
        return;
    };
    let mut sum = |id| s.ask("FieldValues", || raw::sum(device, id, &links));
    let retries = match sum(FI_DEV_NVLINK_ERROR_DL_REPLAY) {
        Some(replays) => sum(FI_DEV_NVLINK_ERROR_DL_RECOVERY).map(|n| n.saturating_add(replays)),
        // Blackwell has this counter instead of the replay and recovery counters.
        None => sum(FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS),
    };
    s.gpu.nvlink_crc_errors = sum(FI_DEV_NVLINK_ERROR_DL_CRC);
    s.gpu.nvlink_retries = retries;
}

fn links_up(device: &Device) -> Answer<Vec<u32>> {
    let is_asleep = |link: u32| {
        raw::sum(device, FI_DEV_NVLINK_GET_STATE, &[link])
            .is_ok_and(|state| state == NVLINK_STATE_SLEEP)
    };
    let mut up = None;
    for link in 0..NVLINK_MAX_LINKS {
        match device.link_wrapper_for(link).is_active() {
            Ok(active) => {
                let is_up = active || is_asleep(link);
                up.get_or_insert_with(Vec::new)
                    .extend(is_up.then_some(link));
            }
            Err(NvmlError::NotSupported | NvmlError::InvalidArg) => {}
            Err(error) => return Err(error),
        }
    }
    up.ok_or(NvmlError::NotSupported)
}
