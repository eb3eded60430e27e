//! A GPU node's driver and libraries. Whatever could hang is left to a child.

use anyhow::Result;
use gpuwarden_bench::ffi::presence::Part;
use gpuwarden_bench::library_dirs;
use gpuwarden_bench::workload::Cause;
use gpuwarden_checks::bandwidth::{Plan, nccl_tests};
use gpuwarden_host::command::{Process, Programs};
use gpuwarden_host::steps::{capability, modules};
use gpuwarden_host::{child, gpu_users, inventory, node, trust};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::machine::Hardware;
use gpuwarden_policy::module::is_on_grace;
use gpuwarden_policy::units::Span;

use super::files;
use crate::doctor::{Gpus, Holder, Library, Seen, Unseen};

const PATIENCE: Span = Span::secs(30);

/// `None` on a host with no NVIDIA GPU.
pub fn examine(host: &str, config: &Config) -> Option<Seen<Gpus>> {
    let found = hardware(host)
        .transpose()?
        .and_then(|hardware| describe(hardware, config));
    Some(found.map_err(|error| Unseen::Failed(format!("{error:#}"))))
}

fn hardware(host: &str) -> Result<Option<Hardware>> {
    if node::gpu_count()? == 0 {
        return Ok(None);
    }
    if let Some(known) = inventory::remembered(host) {
        return Ok(Some(known));
    }
    let output = child::start("hardware", &[], None)?.finish(PATIENCE, || false)?;
    let answer = child::parse_results(&output.stdout).next();
    answer.ok_or_else(|| anyhow::anyhow!("asking the driver for its GPUs {}", output.complaint()))
}

/// The child process that reads the hardware. Unlike the health check it takes no lock, so any user
/// can run it.
pub fn serve(_: &[String]) -> Result<()> {
    child::tell(&inventory::read_hardware()?);
    Ok(())
}

fn describe(hardware: Hardware, config: &Config) -> Result<Gpus> {
    let programs = Programs::new(&config.settings.paths, PATIENCE);
    let plan = Plan::new(config, &hardware);
    let counters = capability::counters();
    Ok(Gpus {
        counters_open: counters.open,
        has_capability: counters.grantable,
        is_on_grace: node::gpu_memory_is_system_memory()
            || hardware.gpu_models.iter().any(|model| is_on_grace(model)),
        other_driver: modules::other_driver_on_disk(&programs),
        holders: trust::is_root().then(holders),
        libraries: libraries(config, &plan)?,
        nccl_tests: Some(files::examine(&nccl_tests::place(config, &plan))),
        hardware,
    })
}

fn holders() -> Vec<Holder> {
    let holder = |user: gpu_users::GpuUser| Holder {
        unit: user.origin.service().map(str::to_owned),
        name: user.name,
    };
    gpu_users::all().into_iter().map(holder).collect()
}

/// Tries to load each library in the environment that the health check uses, not the caller's.
fn libraries(config: &Config, plan: &Plan) -> Result<Vec<Library>> {
    let folders = library_dirs(config);
    let start = |part: Part| {
        let mut command = child::command("library", &[serde_json::to_string(&(part, &folders))?]);
        if part != Part::Nvml {
            command.envs(plan.env(None));
        }
        anyhow::Ok((part, Process::start(command)?))
    };
    let finish = |started: Result<(Part, Process)>| {
        let (part, process) = started?;
        let output = process.finish(PATIENCE, || false)?;
        let trouble = child::parse_results(&output.stdout).last();
        let trouble = trouble.unwrap_or_else(|| Some(Cause::Crash(output.complaint())));
        Ok(Library { part, trouble })
    };
    [Part::Nvml, Part::Cuda, Part::Nccl, Part::Cublas]
        .map(start)
        .into_iter()
        .map(finish)
        .collect()
}
