//! Starting the driver, finding the GPUs and taking a context.

use std::fs::File;
use std::process::Command;
use std::sync::OnceLock;

use gpuwarden_tests::c_functions;
use gpuwarden_tests::sim::abi::Char;
use gpuwarden_tests::sim::{Architecture, Client, State, loaded_driver};

use super::constants::*;
use super::context::{CONTEXTS, CURRENT, Context};
use super::enter;
use crate::handles::CUcontext;
use crate::node::{Answer, enter_on, require};
use crate::pointers::{put, put_text};

fn initialize(state: &State) -> Answer<Vec<Context>> {
    static CONTROL: OnceLock<File> = OnceLock::new();
    require(!state.gpus.is_empty(), NO_DEVICE)?;
    if loaded_driver().is_none() {
        _ = Command::new("/usr/bin/nvidia-modprobe").output();
    }
    let loaded = loaded_driver().ok_or(NO_DEVICE)?;
    _ = CONTROL.set(File::open("/dev/nvidiactl").or(Err(NO_DEVICE))?);
    require(loaded == state.installed_driver, SYSTEM_DRIVER_MISMATCH)?;
    let has_fabric = state.architecture(0) > Architecture::Consumer && !state.is_card(0);
    require(!has_fabric || state.fabric_is_ready(), SYSTEM_NOT_READY)?;
    File::open("/dev/nvidia-uvm").or(Err(UNKNOWN))?;
    let gpus = state.cuda_devices();
    require(!gpus.is_empty(), NO_DEVICE)?;
    require(
        (0..gpus.len()).all(|at| !gpus[..at].contains(&gpus[at])),
        INVALID_DEVICE,
    )?;
    let numbered = gpus.into_iter().enumerate();
    Ok(numbered
        .map(|(device, gpu)| Context::new(device, gpu))
        .collect())
}

fn find(device: i32) -> Answer<&'static Context> {
    Context::all()?.get(device as usize).ok_or(INVALID_DEVICE)
}

c_functions! {
    call;

    fn cuInit(flags: u32) {
        let state = enter(call)?;
        require(flags == 0, INVALID_VALUE)?;
        CONTEXTS.get_or_init(|| initialize(&state)).as_ref().map(drop).map_err(|error| *error)
    }

    fn cuDriverGetVersion(version: *mut i32) {
        put(version, enter(call)?.software.driver_cuda, INVALID_VALUE)
    }

    fn cuDeviceGetCount(count: *mut i32) {
        enter(call)?;
        put(count, Context::all()?.len() as i32, INVALID_VALUE)
    }

    fn cuDeviceGet(device: *mut i32, ordinal: i32) {
        enter_on(call, Some(find(ordinal)?.gpu))?;
        put(device, ordinal, INVALID_VALUE)
    }

    fn cuDeviceGetName(name: *mut Char, room: i32, device: i32) {
        let gpu = find(device)?.gpu;
        put_text(name, room, enter_on(call, Some(gpu))?.model_of(gpu), INVALID_VALUE)
    }

    fn cuDeviceGetPCIBusId(address: *mut Char, room: i32, device: i32) {
        let gpu = find(device)?.gpu;
        let slot = enter_on(call, Some(gpu))?.identity(gpu).address;
        put_text(address, room, &format!("{slot}.0").to_uppercase(), INVALID_VALUE)
    }

    fn cuDeviceGetAttribute(value: *mut i32, attribute: u32, device: i32) {
        let gpu = find(device)?.gpu;
        let multiprocessors = match enter_on(call, Some(gpu))?.architecture(gpu) {
            Architecture::Consumer => 128,
            Architecture::Volta => 80,
            Architecture::Turing => 40,
            Architecture::Ampere => 108,
            Architecture::Ada => 142,
            Architecture::Hopper => 132,
            Architecture::Blackwell => 148,
        };
        require(attribute == MULTIPROCESSOR_COUNT, INVALID_VALUE)?;
        put(value, multiprocessors, INVALID_VALUE)
    }

    fn cuDevicePrimaryCtxRetain(handle: *mut CUcontext, device: i32) {
        let context = find(device)?;
        enter_on(call, Some(context.gpu))?;
        let files = [Client::Direct.attach(context.gpu), File::open("/dev/nvidia-uvm")];
        let [Ok(device), Ok(memory)] = files else { return Err(UNKNOWN) };
        _ = context.files.set([device, memory]);
        put(handle, CUcontext(context.device + 1), INVALID_VALUE)
    }

    fn cuCtxSetCurrent(handle: CUcontext) {
        let context = Context::all()?.get(handle.0.wrapping_sub(1));
        let context = context.filter(|context| context.files.get().is_some());
        require(context.is_some() || handle.0 == 0, INVALID_CONTEXT)?;
        enter_on(call, context.map(|context| context.gpu))?;
        CURRENT.set(context);
        Ok(())
    }

    fn cuCtxSynchronize() {
        Context::enter(call)?.synchronize()
    }
}
