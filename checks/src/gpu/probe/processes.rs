//! Finding out whose the compute processes are: from /proc, and only then from Slurm.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuwarden_host::node::{attribute, entries, last_name};
use gpuwarden_host::slurm::{Commands, Slurm};
use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::paths::RUN_DIR;
use gpuwarden_policy::units::Span;
use rustix::fs::{major, minor};

use crate::gpu::leftovers::{Process, STEP_DAEMON, Table};
use crate::gpu::{Gpu, leftovers};

pub fn leftovers(gpus: &[Gpu], slurm: &Slurm, deadline: Instant) -> Vec<Finding> {
    // Their ancestors account for nearly all processes, which saves reading the rest of /proc.
    let mut table = Table::new();
    let pids = gpus
        .iter()
        .flat_map(|gpu| gpu.compute_pids.iter().flatten());
    pids.for_each(|pid| add_lineage(&mut table, *pid));
    if leftovers::suspects(gpus, &table).is_empty() || gpuwarden_is_at_work() {
        return Vec::new();
    }
    all_pids().for_each(|pid| add_lineage(&mut table, pid));
    let mut suspects = leftovers::suspects(gpus, &table);
    suspects.retain(|suspect| has_gpu_open(suspect.pid));
    if suspects.is_empty() {
        return Vec::new();
    }
    let owners = job_owners(slurm, deadline).map_err(|error| format!("{error:#}"));
    // A suspect may have exited with its job while Slurm was being asked.
    suspects.retain(|suspect| has_gpu_open(suspect.pid));
    leftovers::judge(&suspects, &owners)
}

fn add_lineage(table: &mut Table, mut pid: u32) {
    while !table.contains_key(&pid)
        && let Some(process) = examine(pid)
    {
        let parent = process.parent;
        table.insert(pid, process);
        pid = parent;
    }
}

pub fn examine(pid: u32) -> Option<Process> {
    let folder = Path::new("/proc").join(pid.to_string());
    // The kernel escapes a newline in the name here, so the name cannot forge a line.
    let status = attribute(folder.join("status"));
    let field = |key: &str| status.lines().find_map(|line| line.strip_prefix(key));
    let number = |key: &str| field(key)?.split_whitespace().next()?.parse().ok();
    let cgroups = attribute(folder.join("cgroup"));
    let paths = cgroups
        .lines()
        .filter_map(|line| line.splitn(3, ':').nth(2));
    let mut process = Process {
        parent: number("PPid:")?,
        uid: number("Uid:")?,
        name: field("Name:")?.trim().to_owned(),
        cgroups: paths.map(str::to_owned).collect(),
        ..Process::default()
    };
    if process.uid == 0 {
        let program = last_name(&folder.join("exe").read_link().unwrap_or_default());
        process.program = program.trim_end_matches(" (deleted)").to_owned();
    }
    // Only slurmstepd's arguments are read: reading those of a process stuck in the driver can hang.
    if process.is_roots(STEP_DAEMON) {
        let title = attribute(folder.join("cmdline"));
        let step = title.split_once('[').map(|(_, step)| step);
        process.job = step
            .and_then(|step| step.split(['.', ']', ':']).next())
            .map(str::to_owned);
    }
    Some(process)
}

/// In a container, a pid from the driver may be that of some other process.
pub fn has_gpu_open(pid: u32) -> bool {
    open_devices(pid).next().is_some()
}

/// The suffix of each /dev/nvidia* file that the process has open.
fn open_devices(pid: u32) -> impl Iterator<Item = String> {
    let descriptors = entries(format!("/proc/{pid}/fd")).into_iter();
    let files = descriptors.flat_map(fs::read_link);
    files.filter_map(|file| Some(file.to_str()?.strip_prefix("/dev/nvidia")?.to_owned()))
}

pub fn all_pids() -> impl Iterator<Item = u32> {
    let everyone = entries("/proc").into_iter();
    everyone.flat_map(|path| last_name(&path).parse())
}

/// How many GPUs some process keeps running by holding /dev/nvidiaN open. gpuwarden's own NVML
/// readers do not count, whether they are about to exit or are collecting metrics.
pub fn gpus_kept_running() -> usize {
    let is_reader = |pid: &u32| {
        let program = fs::read_link(format!("/proc/{pid}/exe")).unwrap_or_default();
        last_name(&program).starts_with("gpuwarden")
    };
    let devices = all_pids()
        .filter(|pid| !is_reader(pid))
        .flat_map(open_devices);
    let minors: BTreeSet<u32> = devices.flat_map(|name| name.parse()).collect();
    minors.len()
}

/// Whether gpuwarden holds the benchmark lock or the node lock. This reads /proc/locks, because
/// taking a lock even briefly could make a process that needs it give up.
fn gpuwarden_is_at_work() -> bool {
    let held = attribute("/proc/locks");
    let files = ["benchmark.lock", "node.lock"].map(|name| Path::new(RUN_DIR).join(name));
    files.iter().flat_map(fs::metadata).any(|file| {
        let (device, inode) = (file.dev(), file.ino());
        held.contains(&format!(
            " {:02x}:{:02x}:{inode} ",
            major(device),
            minor(device)
        ))
    })
}

fn job_owners(slurm: &Slurm, deadline: Instant) -> Result<BTreeSet<u32>> {
    let mut programs = slurm.programs.clone();
    let left = deadline.saturating_duration_since(Instant::now());
    programs.timeout = Span(Duration::from_secs(left.as_secs().max(1)));
    Commands(&programs).job_owners(&slurm.node)
}
