//! The memory's errors and repairs, and PCIe's replays.

use std::os::unix::fs::MetadataExt;

use gpuwarden_tests::c_functions;
use gpuwarden_tests::sim::Architecture::{Ampere, Hopper, Turing, Volta};

use crate::constants::*;
use crate::node::{Answer, Device, require};
use crate::pointers::{get, put, put_list};
use crate::types::*;

pub fn is_root() -> bool {
    std::fs::metadata("/proc/self").is_ok_and(|own| own.uid() == 0)
}

pub fn enabled(on: bool) -> u32 {
    if on {
        FEATURE_ENABLED
    } else {
        FEATURE_DISABLED
    }
}

/// From Ampere on, rows are remapped instead.
fn retiring(call: &str, device: nvmlDevice_t) -> Answer<Device> {
    let gpu = Device::of(call, device)?;
    require(
        matches!(gpu.architecture(), Volta | Turing),
        ERROR_NOT_SUPPORTED,
    )
    .map(|()| gpu)
}

fn retired_pages(call: &str, device: nvmlDevice_t, cause: u32) -> Answer<Vec<u64>> {
    let [single, double] = retiring(call, device)?.health().retired_pages;
    let count = match cause {
        PAGE_RETIREMENT_CAUSE_MULTIPLE_SINGLE_BIT_ECC_ERRORS => single,
        PAGE_RETIREMENT_CAUSE_DOUBLE_BIT_ECC_ERROR => double,
        _ => return Err(ERROR_INVALID_ARGUMENT),
    };
    Ok((0..count)
        .map(|page| u64::from(2 * page + cause) << 16)
        .collect())
}

c_functions! {
    call;

    fn nvmlDeviceGetTotalEccErrors(device: nvmlDevice_t, kind: u32, span: u32, count: *mut u64) {
        let gpu = Device::of(call, device)?.since(Volta)?;
        require(!gpu.health().ecc_off, ERROR_NOT_SUPPORTED)?;
        let counts = match kind {
            MEMORY_ERROR_TYPE_CORRECTED => gpu.health().correctable,
            MEMORY_ERROR_TYPE_UNCORRECTED => gpu.health().uncorrectable,
            _ => return Err(ERROR_INVALID_ARGUMENT),
        };
        match span {
            VOLATILE_ECC => put(count, counts.volatile),
            AGGREGATE_ECC => put(count, counts.aggregate),
            _ => Err(ERROR_INVALID_ARGUMENT),
        }
    }

    fn nvmlDeviceGetEccMode(device: nvmlDevice_t, current: *mut u32, pending: *mut u32) {
        let gpu = Device::of(call, device)?.since(Volta)?;
        put(current, enabled(!gpu.health().ecc_off))?;
        put(pending, enabled(!gpu.health().ecc_pending_off))
    }

    fn nvmlDeviceGetDefaultEccMode(device: nvmlDevice_t, mode: *mut u32) {
        Device::of(call, device)?.since(Volta)?;
        put(mode, FEATURE_ENABLED)
    }

    fn nvmlDeviceGetRepairStatus(device: nvmlDevice_t, status: *mut nvmlRepairStatus_t) {
        let gpu = Device::of(call, device)?.since(Ampere)?;
        let version = get(status.cast())?;
        require(version == REPAIR_STATUS_V1, ERROR_ARGUMENT_VERSION_MISMATCH)?;
        let bChannelRepairPending = gpu.health().channel_repair_pending.into();
        let bTpcRepairPending = gpu.health().tpc_repair_pending.into();
        put(status, nvmlRepairStatus_t { version, bChannelRepairPending, bTpcRepairPending })
    }

    fn nvmlDeviceGetUnrepairableMemoryFlag_v1(
        device: nvmlDevice_t,
        status: *mut nvmlUnrepairableMemoryStatus_v1_t,
    ) {
        let bUnrepairableMemory = Device::of(call, device)?.since(Hopper)?.health().unrepairable_memory.into();
        put(status, nvmlUnrepairableMemoryStatus_v1_t { bUnrepairableMemory })
    }

    fn nvmlDeviceGetRemappedRows(
        device: nvmlDevice_t,
        corrected: *mut u32,
        uncorrected: *mut u32,
        pending: *mut u32,
        failed: *mut u32,
    ) {
        let gpu = Device::of(call, device)?.since(Ampere)?.without_mig()?;
        put(corrected, 0)?;
        put(uncorrected, gpu.health().remapped_rows)?;
        put(pending, gpu.health().repair_pending.into())?;
        put(failed, gpu.health().remap_failed.into())
    }

    fn nvmlDeviceGetSramEccErrorStatus(device: nvmlDevice_t, status: *mut nvmlEccSramErrorStatus_t) {
        let gpu = Device::of(call, device)?.since(Ampere)?;
        require(is_root(), ERROR_NO_PERMISSION)?;
        require(get::<u32>(status.cast())? == SRAM_STATUS_V1, ERROR_ARGUMENT_VERSION_MISMATCH)?;
        let bThresholdExceeded = gpu.health().sram_threshold_exceeded.into();
        put(status, nvmlEccSramErrorStatus_t { bThresholdExceeded, ..get(status)? })
    }

    fn nvmlDeviceGetRetiredPages(device: nvmlDevice_t, cause: u32, count: *mut u32, pages: *mut u64) {
        put_list(count, pages, retired_pages(call, device, cause)?)
    }

    fn nvmlDeviceGetRetiredPages_v2(
        device: nvmlDevice_t,
        cause: u32,
        count: *mut u32,
        pages: *mut u64,
        times: *mut u64,
    ) {
        let addresses = retired_pages(call, device, cause)?;
        let retired_at = vec![1_700_000_000; addresses.len()];
        put_list(count, pages, addresses)?;
        put_list(count, times, retired_at)
    }

    fn nvmlDeviceGetRetiredPagesPendingStatus(device: nvmlDevice_t, pending: *mut u32) {
        put(pending, enabled(retiring(call, device)?.health().repair_pending))
    }

    fn nvmlDeviceGetPcieReplayCounter(device: nvmlDevice_t, count: *mut u32) {
        put(count, Device::of(call, device)?.health().pcie_replays)
    }
}
