//! The processes that have the NVIDIA driver open, and so keep it loaded. That does not make a GPU
//! busy: a monitor opens the same files as a CUDA program.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use gpuwarden_policy::lease::Origin;
use gpuwarden_policy::module;
use gpuwarden_policy::text::one_line;

use crate::node::{attribute, entries, last_name};

#[derive(Debug)]
pub struct GpuUser {
    pid: u32,
    pub name: String,
    pub is_roots: bool,
    pub group: Option<u32>,
    pub origin: Origin,
    /// The kernel modules whose device files the process has open.
    pub modules: Vec<&'static str>,
}

pub fn all() -> Vec<GpuUser> {
    let processes = entries("/proc");
    processes.iter().filter_map(|path| examine(path)).collect()
}

fn examine(process: &Path) -> Option<GpuUser> {
    let pid = last_name(process).parse().ok()?;
    // Only the links are read: following one could hang on a dead file server.
    let open = entries(process.join("fd")).into_iter();
    let modules: Vec<&str> = open
        .filter_map(|fd| module::pinned_by(fd.read_link().ok()?.to_str()?))
        .collect();
    if modules.is_empty() {
        return None;
    }
    // The name comes in parentheses, and may contain anything.
    let stat = attribute(process.join("stat"));
    let (start, fields) = stat.rsplit_once(')')?;
    Some(GpuUser {
        pid,
        is_roots: process.metadata().ok()?.uid() == 0,
        name: one_line(start.split_once('(')?.1, 32),
        group: fields.split_whitespace().nth(2)?.parse().ok(),
        origin: Origin::of(
            &attribute(process.join("cgroup")),
            &attribute("/proc/1/cgroup"),
        ),
        modules,
    })
}

/// "python3 (pid 4021), nvtop (pid 977)".
fn describe(users: &[&GpuUser]) -> String {
    const SHOWN: usize = 4;
    let named = users.iter().take(SHOWN);
    let mut parts: Vec<String> = named
        .map(|u| format!("{} (pid {})", u.name, u.pid))
        .collect();
    if users.len() > SHOWN {
        parts.push(format!("{} more", users.len() - SHOWN));
    }
    parts.join(", ")
}

/// Why the driver cannot be unloaded, with the setting to change if Slurm itself is among the users.
pub fn complaint(users: &[&GpuUser]) -> String {
    let any = |name: &str| users.iter().any(|user| user.name == name);
    let advice = match (any("slurmd"), any("slurmstepd")) {
        (true, _) => "; gres.conf must not have AutoDetect=nvml",
        (_, true) => "; slurm.conf needs JobAcctGatherParams=DisableGPUAcct",
        _ => "",
    };
    let named = describe(users);
    format!("the driver is in use by {named}{advice}")
}
