//! Finding out who else computes on the GPUs.

use std::collections::BTreeSet;

use gpuwarden_policy::config::Config;
use rustix::process::{Pid, getpgid};

use super::processes::{all_pids, examine, has_gpu_open};
use crate::gpu::usage::{Expected, Process, Usage};
use crate::gpu::{self, Gpu, nvml};

/// Who uses the GPUs, while no benchmark of ours runs. `give_up` ends the wait for NVML early.
pub fn usage(config: &Config, give_up: &dyn Fn() -> bool) -> Usage {
    let computing = compute_pids(config, give_up).map(|pids| pids.into_iter().map(process));
    Usage::of(
        computing.map(Vec::from_iter),
        holders,
        &expected(config, None),
    )
}

/// Who else uses the GPUs, while our benchmark runs as the process group `own`.
pub fn usage_beside(config: &Config, own: u32, give_up: &dyn Fn() -> bool) -> Usage {
    let expected = expected(config, Some(own));
    // Starting NVML takes driver locks and could slow the benchmark, so avoid it where possible.
    if holders().iter().all(|holder| expected.includes(holder)) {
        return Usage::Idle;
    }
    // In a container NVML may give the host's pids, which would make our workers look like other
    // processes. So only the pids that have a GPU open here count.
    let visible = |pids: BTreeSet<u32>| {
        let pids = pids.into_iter().filter(|pid| has_gpu_open(*pid));
        let alive = pids.map(process).filter(|process| process.group.is_some());
        alive.collect()
    };
    Usage::of(
        compute_pids(config, give_up).map(visible),
        holders,
        &expected,
    )
}

fn expected(config: &Config, group: Option<u32>) -> Expected<'_> {
    let daemons = config.settings.nvperf.holders().map(|(unit, _)| unit);
    let sidecars = config.machines.all().iter().flat_map(|m| &m.sidecars);
    let units = daemons.chain(sidecars.map(|sidecar| &sidecar.unit));
    Expected {
        units: units.map(|unit| &**unit).collect(),
        group,
    }
}

fn compute_pids(config: &Config, give_up: &dyn Fn() -> bool) -> Result<BTreeSet<u32>, String> {
    let (reading, limit) = (
        super::brief(config, give_up),
        config.get::<gpu::Settings>().timeout,
    );
    if let Some(why) = super::why_unread(&reading.end, limit) {
        return Err(why);
    }
    // Nothing computes on a GPU that is lost, and one that we may not open is not ours to test.
    let is_usable =
        |gpu: &&Gpu| gpu.unopened.is_none() && !gpu.was_refused_with(nvml::ERROR_GPU_IS_LOST);
    let mut pids = BTreeSet::new();
    for gpu in reading.gpus.iter().filter(is_usable) {
        let listed = gpu.compute_pids.as_ref();
        pids.extend(listed.ok_or_else(|| format!("{} lists no processes", gpu.title()))?);
    }
    Ok(pids)
}

fn holders() -> Vec<Process> {
    all_pids()
        .filter(|pid| has_gpu_open(*pid))
        .map(process)
        .collect()
}

fn process(pid: u32) -> Process {
    let seen = examine(pid).unwrap_or_default();
    let id = i32::try_from(pid).ok().and_then(Pid::from_raw);
    let group = id.and_then(|id| getpgid(Some(id)).ok());
    Process {
        pid,
        name: seen.name,
        group: group.map(|group| group.as_raw_nonzero().get().unsigned_abs()),
        cgroups: seen.cgroups,
    }
}
