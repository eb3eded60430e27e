//! What this machine tells about itself through files alone.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Result, ensure};
use gpuwarden_policy::machine::Hardware;

pub(crate) const DRIVER_PARAMS: &str = "/proc/driver/nvidia/params";
const GPUS: &str = "/proc/driver/nvidia/gpus";

/// Slurm's name for this node where slurmd gives it, and otherwise the short host name.
pub fn name() -> String {
    std::env::var("SLURMD_NODENAME").unwrap_or_else(|_| {
        let uname = rustix::system::uname();
        let host = uname.nodename().to_string_lossy();
        host.split('.').next().unwrap_or_default().to_owned()
    })
}

/// Seconds since 1970.
pub fn now() -> u64 {
    let since = SystemTime::now().duration_since(UNIX_EPOCH);
    since.unwrap_or_default().as_secs()
}

pub fn kernel_release() -> String {
    rustix::system::uname()
        .release()
        .to_string_lossy()
        .into_owned()
}

pub fn boot_id() -> String {
    attribute("/proc/sys/kernel/random/boot_id")
}

pub fn driver_is_loaded() -> bool {
    Path::new(DRIVER_PARAMS).exists()
}

/// The number of NVIDIA GPUs. It avoids the per-GPU files, which can take seconds to read while a
/// GPU sleeps.
pub fn gpu_count() -> Result<usize> {
    if driver_is_loaded() {
        return Ok(gpus_in_driver().max(1));
    }
    let has_gpu = entries("/sys/bus/pci/devices").iter().any(|device| {
        attribute(device.join("vendor")) == "0x10de"
            && attribute(device.join("class")).starts_with("0x03")
    });
    ensure!(
        !has_gpu,
        "the node has an NVIDIA GPU, but its driver is not loaded"
    );
    Ok(0)
}

pub fn gpus_in_driver() -> usize {
    entries(GPUS).len()
}

/// The driver creates `numa_status` only for a GPU whose memory it adds to the kernel's.
pub fn gpu_memory_is_system_memory() -> bool {
    let mut gpus = entries(GPUS).into_iter();
    gpus.any(|gpu| gpu.join("numa_status").exists())
}

/// The model of each GPU. This blocks forever if the driver has hung.
pub fn gpu_models() -> Vec<String> {
    let model = |gpu: &PathBuf| {
        let information = attribute(gpu.join("information"));
        let model = information.lines().find_map(|l| l.strip_prefix("Model:"));
        model.unwrap_or_default().trim().to_owned()
    };
    entries(GPUS).iter().map(model).collect()
}

/// The machine's maker and model, with none of its parts.
pub(crate) fn product() -> Hardware {
    Hardware {
        product_name: attribute("/sys/class/dmi/id/product_name"),
        vendor: attribute("/sys/class/dmi/id/sys_vendor"),
        ..Hardware::default()
    }
}

/// A small file of /proc or /sys. Empty where it cannot be read.
pub fn attribute(path: impl AsRef<Path>) -> String {
    let bytes = fs::read(path).unwrap_or_default();
    String::from_utf8_lossy(&bytes).trim().to_owned()
}

/// What a folder holds, in order. Empty where it cannot be read.
pub fn entries(folder: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).into_iter().flatten().flatten();
    let mut paths: Vec<PathBuf> = entries.map(|entry| entry.path()).collect();
    paths.sort();
    paths
}

pub fn last_name(path: &Path) -> String {
    let name = path.file_name().unwrap_or_default();
    name.to_string_lossy().into_owned()
}
