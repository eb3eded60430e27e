//! The reader process. It starts NVML, and reports each call to its parent before making it, so
//! that the parent can name a call that hangs.

use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use gpuwarden_host::child::tell;
use gpuwarden_host::command::poll;
use gpuwarden_host::{lease, node};
use nvml_wrapper::Nvml;
use nvml_wrapper::error::NvmlError;
use serde::{Deserialize, Serialize};

use super::{queries, raw, setup};
use crate::gpu::{Call, Fabric, Gpu, NvmlFailure, PeerTraffic, nvml};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Depth {
    Metrics,
    Health,
    /// What a benchmark must know first: the processes, MIG and the fabric.
    Brief,
}

impl Depth {
    pub fn word(self) -> &'static str {
        match self {
            Depth::Metrics => "metrics",
            Depth::Health => "health",
            Depth::Brief => "brief",
        }
    }
}

#[derive(Serialize, Deserialize)]
pub enum Step {
    /// A call that is about to be made, and the time since the reader started.
    Calling(Call, Duration),
    Driver(String),
    /// A later reading of a GPU replaces an earlier one.
    Read(Box<Gpu>),
    PeerTraffic(PeerTraffic),
    Refused(NvmlFailure),
    Done,
}

pub type Answer<T> = Result<T, NvmlError>;

/// The arguments are the depth, and the milliseconds until the parent's deadline.
pub fn serve(args: &[String]) -> Result<()> {
    let began = Instant::now();
    // The parent has checked this too, but a reload may have begun while this process was starting.
    ensure!(
        node::driver_is_loaded() && !lease::is_changing(),
        "the driver is being reloaded"
    );
    let refuse = |call: &str, error| tell(&Step::Refused(refusal(call, error)));
    announce(began, "nvmlInit", String::new(), true);
    let nvml = match Nvml::init() {
        Ok(nvml) => nvml,
        Err(NvmlError::LibloadingError(error)) => bail!("{error}"),
        Err(error) => {
            refuse("nvmlInit", error);
            return Ok(());
        }
    };
    announce(began, "nvmlSystemGetDriverVersion", String::new(), false);
    if let Ok(version) = nvml.sys_driver_version() {
        tell(&Step::Driver(version));
    }
    announce(began, "nvmlDeviceGetCount", String::new(), true);
    match nvml.device_count() {
        Ok(count) => {
            let mut depths = [Depth::Health, Depth::Brief].into_iter();
            let depth = depths.find(|depth| args.first().is_some_and(|word| word == depth.word()));
            let report = |index| {
                let gpu = read(&nvml, index, depth.unwrap_or(Depth::Metrics), began);
                tell(&Step::Read(gpu.clone().into()));
                gpu
            };
            let mut waking: Vec<Gpu> = (0..count).map(report).collect();
            if depth == Some(Depth::Health) {
                announce(began, "a read of the PCIe bridges", String::new(), false);
                tell(&Step::PeerTraffic(setup::peer_traffic(&waking)));
            }
            waking.retain(Gpu::may_have_just_started);
            if depth == Some(Depth::Health) && !waking.is_empty() {
                let allowed = args.get(1).and_then(|ms| ms.parse().ok()).unwrap_or(0);
                await_fabric(&nvml, &waking, began, Duration::from_millis(allowed) / 2);
                waking.iter().for_each(|gpu| _ = report(gpu.index));
            }
            tell(&Step::Done);
        }
        Err(error) => refuse("nvmlDeviceGetCount", error),
    }
    Ok(())
}

/// Waits for the GPUs to join the fabric, while this NVML session keeps them running. A new reader
/// would restart them, and they would begin to join all over again.
fn await_fabric(nvml: &Nvml, gpus: &[Gpu], began: Instant, until: Duration) {
    let is_joining = |gpu: &Gpu| {
        announce(began, "nvmlDeviceGetGpuFabricInfo", gpu.title(), false);
        let device = nvml.device_by_index(gpu.index);
        let fabric = device.and_then(|device| raw::fabric(&device));
        fabric.is_ok_and(Fabric::is_joining)
    };
    poll(until.saturating_sub(began.elapsed()), || {
        (!gpus.iter().any(is_joining)).then_some(())
    });
}

fn announce(began: Instant, name: &str, gpu: String, wakes: bool) {
    let name = name.to_owned();
    tell(&Step::Calling(Call { name, gpu, wakes }, began.elapsed()));
}

fn read(nvml: &Nvml, index: u32, depth: Depth, began: Instant) -> Gpu {
    const OPEN: &str = "nvmlDeviceGetHandleByIndex";
    let gpu = Gpu {
        index,
        ..Gpu::default()
    };
    let mut session = Session { gpu, began };
    announce(began, OPEN, session.gpu.title(), true);
    match nvml.device_by_index(index) {
        Ok(device) if depth == Depth::Brief => queries::brief(&mut session, &device),
        Ok(device) => {
            queries::metrics(&mut session, &device);
            if depth == Depth::Health {
                queries::health(&mut session, &device);
            }
        }
        Err(error) => session.gpu.unopened = Some(refusal(OPEN, error)),
    }
    session.gpu
}

/// The reading of one GPU.
pub struct Session {
    pub gpu: Gpu,
    began: Instant,
}

impl Session {
    /// `name` is the NVML function's name without the prefix `nvmlDeviceGet`.
    pub fn ask<T>(&mut self, name: &str, query: impl FnOnce() -> Answer<T>) -> Option<T> {
        // More queries to a lost GPU could hang, and hide the clear answer that it is lost.
        if self.gpu.was_refused_with(nvml::ERROR_GPU_IS_LOST) {
            return None;
        }
        let name = format!("nvmlDeviceGet{name}");
        announce(self.began, &name, self.gpu.title(), false);
        let answer = query().map_err(|error| refusal(&name, error));
        let note = |refusal: NvmlFailure| {
            if !nvml::is_unsupported(refusal.code) {
                self.gpu.refusals.push(refusal);
            }
        };
        answer.map_err(note).ok()
    }
}

fn refusal(call: &str, error: NvmlError) -> NvmlFailure {
    NvmlFailure {
        call: call.to_owned(),
        text: error.to_string(),
        code: match error {
            NvmlError::FailedToLoadSymbol(_) => nvml::ERROR_FUNCTION_NOT_FOUND,
            error => error.into(),
        },
    }
}
