//! What files tell about the GPUs. None of these reaches into the driver, so none can hang.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gpuwarden_host::node::{attribute, entries, last_name};
use rustix::fs::{Access, access};
use rustix::io::Errno;

use crate::gpu::{Load, Slot};

/// Identifies the current load of the driver by its folder in /sys, which each load creates anew.
pub fn load() -> Load {
    let of = |folder: fs::Metadata| Load {
        id: folder.ino().to_string(),
        at: folder.mtime().try_into().unwrap_or_default(),
    };
    fs::metadata("/sys/module/nvidia")
        .map(of)
        .unwrap_or_default()
}

pub fn bus() -> Vec<Slot> {
    entries("/sys/bus/pci/devices")
        .iter()
        .filter_map(|device| slot(device))
        .collect()
}

fn slot(device: &Path) -> Option<Slot> {
    if attribute(device.join("vendor")) != "0x10de" {
        return None;
    }
    let class = attribute(device.join("class"));
    let is_virtual_function = device.join("physfn").is_symlink();
    if !class.starts_with("0x03") || is_virtual_function {
        return None;
    }
    Some(Slot {
        address: last_name(device).split('.').next()?.to_owned(),
        device_id: attribute(device.join("device")),
        headless: class.starts_with("0x0302"),
        driver: last_name(&device.join("driver").read_link().unwrap_or_default()),
    })
}

pub fn excluded() -> usize {
    let params = attribute("/proc/driver/nvidia/params");
    let list = params.lines().find_map(|l| l.strip_prefix("ExcludedGpus:"));
    list.unwrap_or_default().matches("GPU-").count()
}

/// Whether a device cgroup denies this process a GPU, which NVML may then leave out. access(2)
/// finds that out without opening the device.
pub fn is_confined() -> bool {
    let is_gpu = |file: &&PathBuf| {
        let name = last_name(file);
        name.strip_prefix("nvidia")
            .is_some_and(|minor| minor.parse::<u32>().is_ok())
    };
    let is_denied = |file: &PathBuf| {
        let answer = access(file, Access::READ_OK | Access::WRITE_OK);
        matches!(answer, Err(Errno::PERM | Errno::ACCESS))
    };
    entries("/dev").iter().filter(is_gpu).any(is_denied)
}
