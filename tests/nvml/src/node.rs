//! The way into every call: the node's present state, and the fault that is planted there.

use std::fs;
use std::path::Path;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use gpuwarden_tests::sim::{
    Architecture, HOME, Health, Identity, NvmlEffect, NvmlFiles, Presence, State,
};

use crate::constants::*;
use crate::types::nvmlDevice_t;

pub type Answer<T = ()> = Result<T, u32>;

/// The files of each init that has had no shutdown. They pin the modules.
pub static SESSIONS: Mutex<Vec<NvmlFiles>> = Mutex::new(Vec::new());

pub fn require(holds: bool, code: u32) -> Answer {
    if holds { Ok(()) } else { Err(code) }
}

/// A reading makes a thousand calls, so the file is parsed only when it has changed.
fn state() -> Arc<State> {
    static LAST: Mutex<Option<(Vec<u8>, Arc<State>)>> = Mutex::new(None);
    let stored = fs::read(Path::new(HOME).join(State::FILE)).expect("this is a simulated node");
    let mut last = LAST.lock().unwrap();
    last.take_if(|(bytes, _)| *bytes != stored);
    let parse = || {
        (
            stored.clone(),
            serde_json::from_slice::<State>(&stored).unwrap().into(),
        )
    };
    last.get_or_insert_with(parse).1.clone()
}

pub fn enter(call: &str, gpu: Option<usize>) -> Answer<Arc<State>> {
    loop {
        let state = state();
        let mut faults = state.nvml_faults.iter();
        let fault = faults.find(|f| call.starts_with(&f.call) && (f.gpu.is_none() || f.gpu == gpu));
        match fault.map(|fault| &fault.effect) {
            None => return Ok(state),
            Some(NvmlEffect::Return(code)) => return Err(*code),
            Some(NvmlEffect::Crash) => std::process::abort(),
            Some(NvmlEffect::Touch(path)) => _ = fs::metadata(path),
            Some(NvmlEffect::Hang) => {}
        }
        std::thread::sleep(Duration::from_millis(50));
    }
}

pub fn initialized(call: &str, gpu: Option<usize>) -> Answer<Arc<State>> {
    require(!SESSIONS.lock().unwrap().is_empty(), ERROR_UNINITIALIZED)?;
    enter(call, gpu)
}

pub struct Device {
    pub state: Arc<State>,
    pub index: usize,
}

impl Device {
    pub fn of(call: &str, handle: nvmlDevice_t) -> Answer<Device> {
        let index = handle.0.wrapping_sub(1);
        let state = initialized(call, Some(index))?;
        require(index < state.gpus.len(), ERROR_INVALID_ARGUMENT)?;
        require(
            state.health[index].presence != Presence::Lost,
            ERROR_GPU_IS_LOST,
        )?;
        let mut lacking = state
            .recorded
            .get(index)
            .into_iter()
            .flat_map(|gpu| &gpu.unsupported);
        require(
            !lacking.any(|name| call.starts_with(name)),
            ERROR_NOT_SUPPORTED,
        )?;
        Ok(Device { state, index })
    }

    pub fn identity(&self) -> Identity {
        self.state.identity(self.index)
    }

    pub fn health(&self) -> &Health {
        &self.state.health[self.index]
    }

    pub fn architecture(&self) -> Architecture {
        self.state.architecture(self.index)
    }

    pub fn since(self, first: Architecture) -> Answer<Device> {
        require(self.architecture() >= first, ERROR_NOT_SUPPORTED).map(|()| self)
    }

    pub fn has_mig(&self) -> bool {
        self.state.gpus[self.index].mig
    }

    pub fn without_mig(self) -> Answer<Device> {
        require(!self.has_mig(), ERROR_NOT_SUPPORTED).map(|()| self)
    }

    pub fn is_card(&self) -> bool {
        self.state.is_card(self.index)
    }
}
