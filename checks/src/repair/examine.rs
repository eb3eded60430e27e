//! Finding out which repair steps are possible on this node now.

use anyhow::Result;
use gpuwarden_host::lock::{self, NodeLock};
use gpuwarden_host::slurm::Commands;
use gpuwarden_host::{gpu_users, node};
use gpuwarden_policy::module::is_on_grace;
use gpuwarden_policy::record::Facts;

use crate::checker::Checker;
use crate::gpu::probe;
use crate::gpu::usage::Usage;
use crate::passive;

pub fn facts(checker: &Checker) -> Result<Facts> {
    let slurm = Commands(&checker.slurm.programs);
    let settings = slurm.settings()?;
    Ok(Facts {
        check_interval: settings.seconds("HealthCheckInterval").unwrap_or(0),
        reboot_may_lose_drain: settings.slow_reboot_returns_node(slurm.release()),
        no_reset: no_reset(checker),
        no_reboot: settings
            .get("RebootProgram")
            .is_none()
            .then(|| "slurm.conf has no RebootProgram".to_owned()),
        obstacle: obstacle(checker)?,
    })
}

fn no_reset(checker: &Checker) -> Option<String> {
    let models = passive::inventory(&checker.slurm.node, checker.config)
        .hardware
        .gpu_models;
    if checker.slurm.programs.find("nvidia-smi").is_none() {
        Some("nvidia-smi is not installed".to_owned())
    } else if node::gpu_memory_is_system_memory() || models.iter().any(|model| is_on_grace(model)) {
        Some("on Grace the kernel may not give a GPU's memory back".to_owned())
    } else {
        probe::mig(checker.config)
            .map(|why| format!("{why}, whose instances a reset would destroy"))
    }
}

/// No step may kill a user's process. One of root's counts too while NVML says that it computes.
fn obstacle(checker: &Checker) -> Result<Option<String>> {
    if NodeLock::try_take()?.is_none() {
        return Ok(Some(
            "another gpuwarden process is using the GPUs".to_owned(),
        ));
    }
    let is_benchmark_stuck = lock::try_named("benchmark.lock")?.is_none();
    Ok(match probe::usage(checker.config, &|| false) {
        Usage::Idle => None,
        Usage::InUse(why) if !is_benchmark_stuck => Some(why),
        Usage::InUse(_) | Usage::Unknown(_) => {
            let holders = gpu_users::all();
            let users = Vec::from_iter(holders.iter().filter(|holder| !holder.is_roots));
            (!users.is_empty()).then(|| gpu_users::complaint(&users))
        }
    })
}
