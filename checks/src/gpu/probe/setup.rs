//! How the node around the GPUs is set up: PCIe routing, peer memory, the fabric manager and IMEX.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};
use std::time::Instant;

use gpuwarden_host::command::Programs;
use gpuwarden_host::node::{attribute, entries};
use gpuwarden_host::{nics, pci};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::text::one_line;
use gpuwarden_policy::units::Span;

use crate::gpu::facts::{Imex, PeerTraffic, Setup};
use crate::gpu::{Gpu, Memory};

const MANAGER: &str = "nv-fabricmanager";
const PATIENCE: Span = Span::secs(5);

fn rdma_adapters() -> Vec<PathBuf> {
    let rdma = nics::all().into_iter().filter(|nic| nic.rdma);
    rdma.map(|nic| nics::folder(&nic).join("device")).collect()
}

/// Runs in the reader process. A virtual machine needs ACS and the IOMMU, and so does Grace.
pub fn peer_traffic(gpus: &[Gpu]) -> PeerTraffic {
    let is_plain = |gpu: &&Gpu| gpu.bare_metal == Some(true) && gpu.c2c != Some(true);
    let addresses = gpus
        .iter()
        .filter(is_plain)
        .flat_map(|gpu| &gpu.pci_address);
    let gpus: Vec<PathBuf> = addresses.map(|address| pci::gpu_folder(address)).collect();
    if gpus.is_empty() {
        return PeerTraffic::default();
    }
    let devices = [gpus.clone(), rdma_adapters()].concat();
    if devices.len() < 2 {
        return PeerTraffic::default();
    }
    let ports = devices
        .iter()
        .flat_map(|device| pci::redirecting_ports(device));
    PeerTraffic {
        redirected_at: BTreeSet::from_iter(ports),
        is_translated: gpus.iter().any(|gpu| pci::is_translated(gpu)),
    }
}

pub fn read(gpus: &[Gpu], config: &Config, memory: &mut Memory) -> Setup {
    let mut programs = Programs::new(&config.settings.paths, PATIENCE);
    programs.finish_by(Instant::now() + PATIENCE.0 * 2);
    let fabrics = || gpus.iter().filter_map(|gpu| gpu.fabric);
    // A rack's fabric manager runs on its switches.
    let spans_nodes = fabrics().any(|fabric| fabric.spans_nodes());
    let has_switches = !spans_nodes
        && (fabrics().next().is_some()
            || !entries("/proc/driver/nvidia-nvswitch/devices").is_empty());
    let is_grace = gpus.iter().any(|gpu| gpu.c2c == Some(true));
    Setup {
        lacks_peer_memory: !gpus.is_empty() && !is_grace && lacks_peer_memory(),
        fabric_manager: has_switches
            .then(|| remembered_version(&programs, memory))
            .flatten(),
        imex: if spans_nodes {
            imex(&programs)
        } else {
            Imex::Unused
        },
    }
}

/// The modules are those that NCCL looks for.
fn lacks_peer_memory() -> bool {
    let modules = [
        "/sys/module/nvidia_peermem",
        "/sys/kernel/mm/memory_peers/nv_mem",
        "/sys/kernel/mm/memory_peers/nv_mem_nc",
    ];
    let needs_it = |adapter: &PathBuf| attribute(adapter.join("vendor")) == pci::MELLANOX;
    !modules.iter().any(|module| Path::new(module).exists())
        && !attribute("/proc/driver/nvidia/version").contains("Open Kernel Module")
        && rdma_adapters().iter().any(needs_it)
}

/// The version of the installed fabric manager, which prints "Fabric Manager version is : 580.95.05".
pub fn manager_version(programs: &Programs) -> Option<String> {
    let printed = programs.run(MANAGER, &["--version"]).ok()?;
    let is_version = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit());
    printed
        .split_whitespace()
        .rfind(is_version)
        .map(|word| one_line(word, 80))
}

/// The program is run again only when its file has changed.
fn remembered_version(programs: &Programs, memory: &mut Memory) -> Option<String> {
    use std::os::unix::fs::MetadataExt;
    let file = programs.find(MANAGER)?.metadata().ok()?;
    let stamp = format!("{} {}.{}", file.ino(), file.ctime(), file.ctime_nsec());
    if memory
        .fabric_manager
        .as_ref()
        .is_none_or(|(known, _)| *known != stamp)
    {
        memory.fabric_manager = manager_version(programs).map(|version| (stamp, version));
    }
    memory.fabric_manager.clone().map(|(_, version)| version)
}

/// A site that starts IMEX for each job does not enable its unit.
fn imex(programs: &Programs) -> Imex {
    let has = |link: &str| Path::new(link).is_symlink();
    if !has("/etc/systemd/system/multi-user.target.wants/nvidia-imex.service") {
        return Imex::Unused;
    }
    if !has("/run/systemd/units/invocation:nvidia-imex.service") {
        return Imex::Stopped;
    }
    match programs.run("nvidia-imex-ctl", &["-q"]) {
        Ok(state) if state.trim() == "READY" => Imex::Ready,
        Ok(state) => Imex::NotReady(one_line(&state, 80)),
        Err(error) => Imex::Silent(format!("{error:#}")),
    }
}
