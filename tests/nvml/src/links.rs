//! NVLink, the fabric, and the field values, most of which are about links.

use gpuwarden_tests::c_functions;
use gpuwarden_tests::sim::Architecture::*;

use crate::constants::*;
use crate::health::enabled;
use crate::node::{Answer, Device, SESSIONS, require};
use crate::pointers::{get, put};
use crate::types::*;

fn link_state(gpu: &Device, link: u32) -> Answer<u32> {
    let links = match gpu.architecture() {
        Consumer | Turing | Ada => 0,
        Volta => 6,
        Ampere => 12,
        Hopper | Blackwell => 18,
    };
    require(link < NVLINK_MAX_LINKS, ERROR_INVALID_ARGUMENT)?;
    require(link < links, ERROR_NOT_SUPPORTED)?;
    let health = gpu.health();
    Ok(
        if gpu.is_card() || gpu.has_mig() || health.links_down.contains(&link) {
            NVLINK_STATE_INACTIVE
        } else if health.links_asleep.contains(&link) {
            NVLINK_STATE_SLEEP
        } else {
            NVLINK_STATE_ACTIVE
        },
    )
}

/// Its type and its bytes. Those that the type does not cover hold rubbish.
fn field(gpu: &Device, id: u32, scope: u32) -> Answer<(u32, nvmlValue_t)> {
    let small = |value: u32| {
        let mut bytes = [0xa5; 8];
        bytes[..4].copy_from_slice(&value.to_ne_bytes());
        Ok((VALUE_TYPE_UNSIGNED_INT, nvmlValue_t(bytes)))
    };
    let (health, is_blackwell) = (gpu.health(), gpu.architecture() == Blackwell);
    let link_count = |count: u64, supported: bool| {
        link_state(gpu, scope).and(require(supported, ERROR_NOT_SUPPORTED))?;
        let count = if scope == 1 { count } else { 0 };
        Ok((
            VALUE_TYPE_UNSIGNED_LONG_LONG,
            nvmlValue_t(count.to_ne_bytes()),
        ))
    };
    match id {
        FI_DEV_MEMORY_TEMP if gpu.architecture() == Consumer => Err(ERROR_NOT_SUPPORTED),
        FI_DEV_MEMORY_TEMP => small(gpu.identity().memory_celsius.ok_or(ERROR_NOT_SUPPORTED)?),
        FI_DEV_GET_GPU_RECOVERY_ACTION if *gpu.state.installed_driver >= *"565" => {
            small(health.recovery_action)
        }
        FI_DEV_NVLINK_GET_STATE => small(link_state(gpu, scope)?),
        FI_DEV_NVLINK_ERROR_DL_REPLAY => link_count(health.link_replays, !is_blackwell),
        FI_DEV_NVLINK_ERROR_DL_RECOVERY => link_count(health.link_recoveries, !is_blackwell),
        FI_DEV_NVLINK_ERROR_DL_CRC => link_count(health.link_crc_errors, !is_blackwell),
        FI_DEV_NVLINK_COUNT_LINK_RECOVERY_EVENTS => {
            link_count(health.link_recoveries, is_blackwell)
        }
        _ => Err(ERROR_INVALID_ARGUMENT),
    }
}

c_functions! {
    call;

    fn nvmlDeviceGetNvLinkState(device: nvmlDevice_t, link: u32, active: *mut u32) {
        put(active, enabled(link_state(&Device::of(call, device)?, link)? == NVLINK_STATE_ACTIVE))
    }

    fn nvmlDeviceGetFieldValues(device: nvmlDevice_t, count: i32, values: *mut nvmlFieldValue_t) {
        let gpu = Device::of(call, device)?;
        for at in 0..usize::try_from(count).or(Err(ERROR_INVALID_ARGUMENT))? {
            let mut entry = get(values.wrapping_add(at))?;
            let answer = field(&gpu, entry.fieldId, entry.scopeId);
            entry.nvmlReturn = answer.err().unwrap_or(0);
            let undefined = (VALUE_TYPE_UNSIGNED_INT, nvmlValue_t([0xa5; 8]));
            (entry.valueType, entry.value) = answer.unwrap_or(undefined);
            put(values.wrapping_add(at), entry)?;
        }
        Ok(())
    }

    fn nvmlDeviceGetGpuFabricInfoV(device: nvmlDevice_t, info: *mut nvmlGpuFabricInfoV_t) {
        let gpu = Device::of(call, device)?.since(Hopper)?;
        let version = get(info.cast())?;
        require(matches!(version, FABRIC_INFO_V2 | FABRIC_INFO_V3), ERROR_ARGUMENT_VERSION_MISMATCH)?;
        let is_probing = SESSIONS.lock().unwrap().iter().any(|files| files.is_probing(gpu.index));
        // The status means nothing until the state is "completed".
        let (state, status) = match gpu.state.fabric_is_ready() && !is_probing {
            _ if gpu.is_card() || gpu.identity().lacks_fabric => (GPU_FABRIC_STATE_NOT_SUPPORTED, u32::MAX),
            false => (GPU_FABRIC_STATE_IN_PROGRESS, u32::MAX),
            true => (GPU_FABRIC_STATE_COMPLETED, gpu.health().fabric_status),
        };
        let health = gpu.health();
        let (clusterUuid, cliqueId, healthMask) = (health.fabric_cluster, health.fabric_clique, health.fabric_health_mask);
        let older = nvmlGpuFabricInfo_v2_t { version, clusterUuid, status, cliqueId, state, healthMask };
        put(info.cast(), older)?;
        match version {
            FABRIC_INFO_V3 => put(info, nvmlGpuFabricInfoV_t { healthSummary: 0, ..get(info)? }),
            _ => Ok(()),
        }
    }
}
