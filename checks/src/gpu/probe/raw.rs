//! The calls that nvml-wrapper does not wrap.
#![allow(unsafe_code)]

use std::ffi::c_uint;
use std::mem::zeroed;

use libloading::os::unix::Library;
use nvml_wrapper::Device;
use nvml_wrapper::error::{NvmlError, nvml_sym, nvml_try};
use nvml_wrapper_sys::bindings::{
    nvmlC2cModeInfo_v1_t, nvmlDevice_t, nvmlEccSramErrorStatus_t, nvmlFieldValue_t,
    nvmlGpuFabricInfo_t, nvmlGpuFabricInfo_v2_t, nvmlRepairStatus_t, nvmlReturn_t,
};

use super::service::Answer;
use crate::gpu::{Fabric, nvml};

/// Whether a remapping is pending, and whether one has ever failed.
pub fn remapping(device: &Device) -> Answer<(bool, bool)> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetRemappedRows.as_ref())?;
    let mut answers = [0; 4];
    let [corrected, uncorrected, pending, failed] = answers.each_mut();
    // SAFETY: the handle lives as long as `device`, and each pointer is to an integer of its own.
    nvml_try(unsafe { call(device.handle(), corrected, uncorrected, pending, failed) })?;
    Ok((*pending != 0, *failed != 0))
}

pub fn sram_threshold(device: &Device) -> Answer<bool> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetSramEccErrorStatus.as_ref())?;
    // SAFETY: the handle is live. The struct holds only integers, and its version gives its size.
    unsafe {
        let mut status: nvmlEccSramErrorStatus_t = zeroed();
        status.version = nvml::SRAM_STATUS_V1;
        nvml_try(call(device.handle(), &mut status))?;
        Ok(status.bThresholdExceeded != 0)
    }
}

pub fn repair_pending(device: &Device) -> Answer<bool> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetRepairStatus.as_ref())?;
    let mut status = nvmlRepairStatus_t {
        version: nvml::REPAIR_STATUS_V1,
        bChannelRepairPending: 0,
        bTpcRepairPending: 0,
    };
    // SAFETY: the handle is live, and the struct's version gives its size.
    nvml_try(unsafe { call(device.handle(), &mut status) })?;
    Ok(status.bChannelRepairPending != 0 || status.bTpcRepairPending != 0)
}

/// This call is newer than the wrapper's bindings too.
pub fn unrepairable_memory(device: &Device) -> Answer<bool> {
    type Call = unsafe extern "C" fn(nvmlDevice_t, *mut c_uint) -> nvmlReturn_t;
    let mut flag = 0;
    // SAFETY: the library is loaded already. The function takes a struct of one integer.
    unsafe {
        let library = Library::new("libnvidia-ml.so.1")?;
        let call = library.get::<Call>(b"nvmlDeviceGetUnrepairableMemoryFlag_v1");
        nvml_try(nvml_sym(call.as_ref())?(device.handle(), &mut flag))?;
    }
    Ok(flag != 0)
}

pub fn has_ecc_by_default(device: &Device) -> Answer<bool> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetDefaultEccMode.as_ref())?;
    let mut mode = 0;
    // SAFETY: the handle is live, and the pointer is to an integer.
    nvml_try(unsafe { call(device.handle(), &mut mode) })?;
    Ok(mode != 0)
}

pub fn has_c2c(device: &Device) -> Answer<bool> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetC2cModeInfoV.as_ref())?;
    let mut mode = nvmlC2cModeInfo_v1_t { isC2cEnabled: 0 };
    // SAFETY: the handle is live, and the struct is the one that the call takes.
    nvml_try(unsafe { call(device.handle(), &mut mode) })?;
    Ok(mode.isC2cEnabled != 0)
}

pub fn fabric(device: &Device) -> Answer<Fabric> {
    let library = device.nvml().lib();
    Ok(match &library.nvmlDeviceGetGpuFabricInfoV {
        // SAFETY: the handle is live. The struct holds only integers, and NVML goes by its version.
        Ok(call) => unsafe {
            let mut info: nvmlGpuFabricInfo_v2_t = zeroed();
            info.version = nvml::FABRIC_INFO_V2;
            nvml_try(call(device.handle(), (&raw mut info).cast()))?;
            Fabric {
                state: info.state,
                status: info.status,
                health_mask: info.healthMask,
                cluster: info.clusterUuid,
                clique: info.cliqueId,
            }
        },
        // SAFETY: the handle is live, and the struct holds only integers.
        Err(_) => unsafe {
            let call = nvml_sym(library.nvmlDeviceGetGpuFabricInfo.as_ref())?;
            let mut info: nvmlGpuFabricInfo_t = zeroed();
            nvml_try(call(device.handle(), &mut info))?;
            Fabric {
                state: info.state,
                status: info.status,
                health_mask: 0,
                cluster: info.clusterUuid,
                clique: info.cliqueId,
            }
        },
    })
}

/// A field, added up over scopes such as links. The wrapper's call can set no scope.
pub fn sum(device: &Device, id: u32, scopes: &[u32]) -> Answer<u64> {
    let call = nvml_sym(device.nvml().lib().nvmlDeviceGetFieldValues.as_ref())?;
    let request = |scope: &u32| nvmlFieldValue_t {
        fieldId: id,
        scopeId: *scope,
        // An entry that NVML does not fill in must not be read as a count of 0.
        nvmlReturn: nvml::ERROR_NOT_SUPPORTED,
        // SAFETY: the struct holds only numbers.
        ..unsafe { zeroed() }
    };
    let mut fields: Vec<nvmlFieldValue_t> = scopes.iter().map(request).collect();
    // SAFETY: the handle is live, and the array has as many entries as NVML is told.
    nvml_try(unsafe { call(device.handle(), fields.len() as i32, fields.as_mut_ptr()) })?;
    fields
        .iter()
        .try_fold(0, |sum, field| Ok(value(field)?.saturating_add(sum)))
}

fn value(field: &nvmlFieldValue_t) -> Answer<u64> {
    nvml_try(field.nvmlReturn)?;
    // SAFETY: the union was zeroed, and any bits are valid for each of its members.
    let value = unsafe {
        match field.valueType {
            nvml::VALUE_TYPE_DOUBLE => Some(field.value.dVal as u64),
            nvml::VALUE_TYPE_UNSIGNED_SHORT => Some(field.value.usVal.into()),
            nvml::VALUE_TYPE_UNSIGNED_INT => Some(field.value.uiVal.into()),
            nvml::VALUE_TYPE_UNSIGNED_LONG => Some(field.value.ulVal),
            nvml::VALUE_TYPE_UNSIGNED_LONG_LONG => Some(field.value.ullVal),
            nvml::VALUE_TYPE_SIGNED_INT => field.value.siVal.try_into().ok(),
            nvml::VALUE_TYPE_SIGNED_LONG_LONG => field.value.sllVal.try_into().ok(),
            _ => None,
        }
    };
    value.ok_or(NvmlError::NotSupported)
}
