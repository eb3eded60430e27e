//! The GPUs, as NVML reports them.

pub mod fabric;
mod processes;
mod queries;
mod raw;
mod reader;
mod service;
mod setup;
mod system;
mod usage;

use std::time::Instant;

use anyhow::{Result, bail};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::record::PassiveRun;
use gpuwarden_policy::units::Span;
use service::Depth;
pub use service::serve;
pub use setup::manager_version;
pub use usage::{usage, usage_beside};

use super::{Context, End, Facts, Gpu, Memory, Reading};
use crate::gpu;
use crate::gpu::Settings;
use crate::passive::Inputs;

/// Runs the GPU check, and records in `run` which GPUs there are and which have been reset.
pub fn check(inputs: &Inputs, memory: &mut Memory, run: &mut PassiveRun) -> Vec<Finding> {
    let settings = inputs.config.get::<Settings>();
    let deadline = Instant::now() + settings.timeout.0;
    let mut facts = Facts {
        load: system::load(),
        excluded: system::excluded(),
        confined: system::is_confined(),
        reading: reader::read(Depth::Health, deadline, &|| false),
        bus: system::bus(),
        ..Facts::default()
    };
    facts.cold = cold(&facts.reading.gpus);
    let leftovers = processes::leftovers(&facts.reading.gpus, inputs.slurm, deadline);
    if facts.reading.end == End::Complete {
        facts.setup = setup::read(&facts.reading.gpus, inputs.config, memory);
    }
    let context = Context {
        settings,
        machine: inputs.machine(),
        remembered: &inputs.remembered.gpu_models,
        open_faults: inputs.open_faults,
        pcie_past: &inputs.remembered.pcie_widths,
        leases: inputs.ledger.map_or(&[], |ledger| &ledger.leases),
        now: inputs.now,
    };
    let identity = |gpu: &Gpu| gpu.pci_address.clone().zip(gpu.uuid.clone());
    run.gpus = facts.reading.gpus.iter().filter_map(identity).collect();
    run.reset_gpus = gpu::resets(&facts, memory);
    gpu::judge(&facts, leftovers, context, memory)
}

/// The GPUs that this check may have just started. A job may keep only some GPUs open, so they are
/// ruled out only if other processes keep all of them open.
fn cold(gpus: &[Gpu]) -> Vec<u32> {
    let waking = gpus.iter().filter(|gpu| gpu.may_have_just_started());
    let mut waking: Vec<u32> = waking.map(|gpu| gpu.index).collect();
    if !waking.is_empty() && processes::gpus_kept_running() >= gpus.len() {
        waking.clear();
    }
    waking
}

fn brief(config: &Config, give_up: &dyn Fn() -> bool) -> Reading {
    let deadline = Instant::now() + config.get::<Settings>().timeout.0;
    reader::read(Depth::Brief, deadline, give_up)
}

/// A phrase that names a GPU with MIG on, if there is one. CUDA then shows fewer whole GPUs, or none.
pub fn mig(config: &Config) -> Option<String> {
    let gpus = brief(config, &|| false).gpus;
    let divided = gpus.iter().find(|gpu| gpu.mig == Some(true))?;
    Some(format!("MIG is on for {}", divided.title()))
}

/// The GPUs' readings for `gpuwarden metrics`, which any user may take. Empty if the driver is not
/// loaded or is being reloaded.
pub fn readings(config: &Config) -> Result<Vec<Gpu>> {
    let limit = config.get::<Settings>().timeout;
    let reading = reader::read(Depth::Metrics, Instant::now() + limit.0, &|| false);
    match why_unread(&reading.end, limit).filter(|_| reading.end != End::Changing) {
        Some(why) => bail!("cannot read the GPUs: {why}; `gpuwarden check` says what to do"),
        None => Ok(reading.gpus),
    }
}

/// All that the GPU check reads, of the GPUs that answer. The check itself says why one does not.
pub fn health_readings(config: &Config) -> Vec<Gpu> {
    let deadline = Instant::now() + config.get::<Settings>().timeout.0;
    reader::read(Depth::Health, deadline, &|| false).gpus
}

/// `None` if every GPU was read, or there is no driver to read.
fn why_unread(end: &End, limit: Span) -> Option<String> {
    Some(match end {
        End::Complete | End::NoDriver => return None,
        End::Changing => "a job's settings are being applied or undone".into(),
        End::Refused(refusal) => refusal.to_string(),
        End::Broken(why) => why.clone(),
        End::Stuck => "an earlier query has not returned".into(),
        End::TimedOut { call, .. } => format!("no answer to {} in {limit}", call.name),
    })
}
