//! Finding out which repair steps are possible on this node now.

use anyhow::Result;
use gpuwarden_host::gpu_users::{self, GpuUser};
use gpuwarden_host::lock::{self, NodeLock};
use gpuwarden_host::slurm::Commands;
use gpuwarden_host::{lease, node};
use gpuwarden_policy::lease::Origin;
use gpuwarden_policy::module::is_on_grace;
use gpuwarden_policy::record::Facts;

use crate::checker::Checker;
use crate::gpu::probe;
use crate::gpu::usage::Usage;
use crate::passive;

pub fn facts(checker: &Checker) -> Result<Facts> {
    let slurm = Commands(&checker.slurm.programs);
    let settings = slurm.settings()?;
    let obstacle = obstacle(checker)?;
    // A service that the config does not list would block every reset.
    let blocked = || {
        lease::require_free_driver(&checker.config.settings)
            .err()
            .map(|why| format!("{why:#}"))
    };
    Ok(Facts {
        check_interval: settings.seconds("HealthCheckInterval").unwrap_or(0),
        reboot_may_lose_drain: settings.slow_reboot_returns_node(slurm.release()),
        no_reset: no_reset(checker).or_else(|| obstacle.is_none().then(blocked).flatten()),
        no_reboot: settings
            .get("RebootProgram")
            .is_none()
            .then(|| "slurm.conf has no RebootProgram".to_owned()),
        obstacle,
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

/// No step may kill a user's process, even one that only has the driver open. Any other process
/// counts while NVML says that it computes.
fn obstacle(checker: &Checker) -> Result<Option<String>> {
    if NodeLock::try_take()?.is_none() {
        return Ok(Some(
            "another gpuwarden process is using the GPUs".to_owned(),
        ));
    }
    let is_benchmark_stuck = lock::try_named("benchmark.lock")?.is_none();
    if let Usage::InUse(why) = probe::usage(checker.config, &|| false)
        && !is_benchmark_stuck
    {
        return Ok(Some(why));
    }
    let holders = gpu_users::all();
    let is_users = |holder: &&GpuUser| match holder.origin {
        Origin::Service(_) => false,
        // A benchmark that an administrator started is in their session.
        Origin::User => !(holder.is_roots && is_benchmark_stuck),
        Origin::Unknown => !holder.is_roots,
    };
    let users = Vec::from_iter(holders.iter().filter(is_users));
    Ok((!users.is_empty()).then(|| gpu_users::complaint(&users)))
}
