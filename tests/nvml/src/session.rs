//! Starting the library, and finding the GPUs.

use std::fs::File;
use std::process::Command;

use gpuwarden_tests::c_functions;
use gpuwarden_tests::sim::abi::Char;
use gpuwarden_tests::sim::{NvmlFiles, Presence, State, loaded_driver};

use crate::constants::*;
use crate::node::{Answer, Device, SESSIONS, enter, initialized, require};
use crate::pointers::{get_text, padded, put, put_text};
use crate::types::*;

/// NVML numbers only the GPUs that it lists, so one that drops out renumbers the rest.
fn listed(state: &State) -> Vec<usize> {
    let sessions = SESSIONS.lock().unwrap();
    let is_hidden = |at: &usize| sessions.iter().any(|files| files.hidden.contains(at));
    let is_listed = |at: &usize| state.health[*at].presence != Presence::Unlisted && !is_hidden(at);
    (0..state.gpus.len()).filter(is_listed).collect()
}

fn handle(state: &State, at: usize) -> Answer<nvmlDevice_t> {
    let presence = state.health[at].presence;
    let may_open = File::open(format!("/dev/nvidia{at}")).is_ok();
    require(
        may_open && presence != Presence::Denied,
        ERROR_NO_PERMISSION,
    )?;
    require(presence != Presence::Lost, ERROR_GPU_IS_LOST)?;
    Ok(nvmlDevice_t(at + 1))
}

c_functions! {
    call;

    fn nvmlInit_v2() {
        if loaded_driver().is_none() {
            _ = Command::new("/usr/bin/nvidia-modprobe").output();
        }
        let loaded = loaded_driver().ok_or(ERROR_DRIVER_NOT_LOADED)?;
        // The driver is pinned from here on, so also while a planted fault holds the call up.
        let _control = File::open("/dev/nvidiactl").or(Err(ERROR_NO_PERMISSION))?;
        let state = enter(call, None)?;
        require(state.installed_driver == loaded, ERROR_LIB_RM_VERSION_MISMATCH)?;
        let files = NvmlFiles::open(&state).or(Err(ERROR_NO_PERMISSION))?;
        SESSIONS.lock().unwrap().push(files);
        Ok(())
    }

    fn nvmlShutdown() {
        initialized(call, None)?;
        SESSIONS.lock().unwrap().pop();
        Ok(())
    }

    fn nvmlSystemGetDriverVersion(version: *mut Char, length: u32) {
        put_text(version, length, &initialized(call, None)?.installed_driver)
    }

    fn nvmlDeviceGetCount_v2(count: *mut u32) {
        put(count, listed(&*initialized(call, None)?).len() as u32)
    }

    fn nvmlDeviceGetHandleByIndex_v2(index: u32, device: *mut nvmlDevice_t) {
        let state = initialized(call, Some(index as usize))?;
        let at = *listed(&state).get(index as usize).ok_or(ERROR_INVALID_ARGUMENT)?;
        put(device, handle(&state, at)?)
    }

    fn nvmlDeviceGetHandleByPciBusId_v2(address: *const Char, device: *mut nvmlDevice_t) {
        let state = initialized(call, None)?;
        let address = get_text(address)?;
        let numbers = address.split([':', '.']).map(|part| u32::from_str_radix(part, 16));
        let numbers: Vec<u32> = numbers.collect::<Result<_, _>>().or(Err(ERROR_INVALID_ARGUMENT))?;
        let is_there = |at: &usize| {
            let slot = state.identity(*at).address;
            numbers == [slot.domain, slot.bus, slot.device, 0]
        };
        let at = listed(&state).into_iter().find(is_there).ok_or(ERROR_NOT_FOUND)?;
        put(device, handle(&*enter(call, Some(at))?, at)?)
    }

    fn nvmlDeviceGetName(device: nvmlDevice_t, name: *mut Char, length: u32) {
        let gpu = Device::of(call, device)?;
        put_text(name, length, gpu.state.model_of(gpu.index))
    }

    fn nvmlDeviceGetUUID(device: nvmlDevice_t, uuid: *mut Char, length: u32) {
        put_text(uuid, length, &Device::of(call, device)?.identity().uuid)
    }

    fn nvmlDeviceGetVbiosVersion(device: nvmlDevice_t, version: *mut Char, length: u32) {
        put_text(version, length, &Device::of(call, device)?.identity().vbios)
    }

    fn nvmlDeviceGetPciInfo_v3(device: nvmlDevice_t, pci: *mut nvmlPciInfo_t) {
        let gpu = Device::of(call, device)?.identity();
        let slot = format!("{}.0", gpu.address).to_uppercase();
        put(pci, nvmlPciInfo_t {
            busIdLegacy: padded(&slot),
            domain: gpu.address.domain,
            bus: gpu.address.bus,
            device: gpu.address.device,
            pciDeviceId: gpu.pci_id,
            pciSubSystemId: 0x16c1_10de,
            busId: padded(&format!("0000{slot}")),
        })
    }
}
