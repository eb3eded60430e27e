//! A device's primary context, which is the only kind here.

use std::cell::Cell;
use std::fs::File;
use std::sync::{Arc, Mutex, OnceLock};

use gpuwarden_tests::sim::Presence;

use super::constants::*;
use super::memory::Memory;
use super::stream::{STREAMS, Stream};
use crate::handles::CUstream;
use crate::node::{Answer, enter_on, state};

/// One for each visible device, or why `cuInit` failed. It does not try twice.
pub static CONTEXTS: OnceLock<Answer<Vec<Context>>> = OnceLock::new();

thread_local! {
    pub static CURRENT: Cell<Option<&'static Context>> = const { Cell::new(None) };
}

pub struct Context {
    pub device: usize,
    /// As the node numbers it.
    pub gpu: usize,
    pub memory: Memory,
    /// Set once it has been retained.
    pub(super) files: OnceLock<[File; 2]>,
    pub(super) streams: Mutex<Vec<Arc<Stream>>>,
    pub(super) null_stream: OnceLock<Arc<Stream>>,
    /// Nothing works after it.
    pub(super) sticky_error: OnceLock<u32>,
}

impl Context {
    pub(super) fn new(device: usize, gpu: usize) -> Context {
        Context {
            device,
            gpu,
            memory: Memory::new(gpu),
            files: OnceLock::new(),
            streams: Mutex::default(),
            null_stream: OnceLock::new(),
            sticky_error: OnceLock::new(),
        }
    }

    pub fn all() -> Answer<&'static [Context]> {
        CONTEXTS
            .get()
            .and_then(|all| all.as_deref().ok())
            .ok_or(NOT_INITIALIZED)
    }

    pub fn of_thread() -> Option<&'static Context> {
        CURRENT.get()
    }

    pub fn current() -> Answer<&'static Context> {
        Context::all()?;
        let context = CURRENT.get().ok_or(INVALID_CONTEXT)?;
        context.health().map(|()| context)
    }

    pub(super) fn enter(call: &str) -> Answer<&'static Context> {
        enter(call)?;
        Context::current()
    }

    pub fn health(&self) -> Answer {
        if state().health[self.gpu].presence == Presence::Lost {
            _ = self.sticky_error.set(LAUNCH_FAILED);
        }
        self.sticky_error.get().map_or(Ok(()), |error| Err(*error))
    }

    pub fn stream(&'static self, handle: CUstream) -> Answer<Arc<Stream>> {
        if handle.0 == 0 {
            return Ok(self
                .null_stream
                .get_or_init(|| Stream::start(self, true))
                .clone());
        }
        let stream = STREAMS.get(handle.0);
        stream
            .filter(|stream| stream.context.device == self.device)
            .ok_or(INVALID_HANDLE)
    }

    pub fn synchronize(&self) -> Answer {
        let streams = self.streams.lock().unwrap().clone();
        streams.iter().try_for_each(|stream| stream.synchronize())?;
        self.health()
    }

    pub fn free(&self, address: u64) -> Answer {
        self.synchronize()?;
        self.memory.free(address)
    }
}

pub fn enter(call: &str) -> Answer<std::sync::Arc<gpuwarden_tests::sim::State>> {
    enter_on(call, Context::of_thread().map(|context| context.gpu))
}
