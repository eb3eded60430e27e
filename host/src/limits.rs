//! Leaving slurmd's limits.
//!
//! With `CpuSpecList`, `CoreSpecCount` or `MemSpecLimit`, slurmd and its children have only the
//! reserved cores and memory. A benchmark that ran there would measure those.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};
use rustix::thread::{CpuSet, sched_setaffinity};

use crate::command::Programs;

pub fn has_systemd() -> bool {
    Path::new("/run/systemd/system").exists()
}

/// The command that runs `program` in a cgroup of its own, while it stays the caller's child.
pub fn outside_slurmds(programs: &Programs, program: &Path) -> Result<Command> {
    if !has_systemd() {
        return Ok(Command::new(program));
    }
    let mut command = programs.command("systemd-run")?;
    command.args([
        "--scope",
        "--quiet",
        "--collect",
        "--property=TasksMax=infinity",
    ]);
    command.arg(program);
    Ok(command)
}

/// Undoes the binding that this process has inherited, from slurmd or from systemd's `CPUAffinity`.
pub fn use_every_cpu() -> Result<()> {
    let mut all = CpuSet::new();
    (0..CpuSet::MAX_CPU).for_each(|cpu| all.set(cpu));
    sched_setaffinity(None, &all).context("cannot leave slurmd's CPUs")
}
