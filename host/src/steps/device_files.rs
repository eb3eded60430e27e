//! The driver's files in /dev. A reload can remove them, or give their driver another number.

use std::fs;
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt, chown};
use std::path::PathBuf;

use anyhow::{Context, Result};
use gpuwarden_policy::lease::DeviceFile;
use rustix::fs::{CWD, FileType, Mode, major, makedev, minor, mknodat};

use crate::node::attribute;
use crate::store;

/// The major number and name of each character driver.
fn drivers() -> Vec<(u32, String)> {
    let list = attribute("/proc/devices");
    let lines = list.lines().take_while(|line| !line.starts_with("Block"));
    let pairs = lines.filter_map(|line| line.trim().split_once(' '));
    pairs
        .filter_map(|(number, name)| Some((number.parse().ok()?, name.to_owned())))
        .collect()
}

pub fn capture() -> Vec<DeviceFile> {
    let drivers = drivers();
    let describe = |path: PathBuf| {
        let file = path
            .symlink_metadata()
            .ok()
            .filter(|m| m.file_type().is_char_device())?;
        let (_, driver) = drivers
            .iter()
            .find(|(number, _)| *number == major(file.rdev()))?;
        Some(DeviceFile {
            path,
            driver: driver.clone(),
            minor: minor(file.rdev()),
            mode: file.mode() & 0o777,
            uid: file.uid(),
            gid: file.gid(),
        })
    };
    let patterns = ["/dev/nvidia*", "/dev/nvidia-caps*/*", "/dev/gdrdrv"];
    patterns
        .into_iter()
        .flat_map(glob::glob)
        .flatten()
        .flatten()
        .filter_map(describe)
        .collect()
}

/// Recreates the device files. CUDA would repair most of them itself, but cannot from inside a
/// container.
pub fn bring_to(files: &[DeviceFile]) -> Result<()> {
    let drivers = drivers();
    for file in files {
        if let Some((number, _)) = drivers.iter().find(|(_, name)| *name == file.driver) {
            let renewed = renew(file, makedev(*number, file.minor));
            renewed.with_context(|| format!("cannot renew {}", file.path.display()))?;
        }
    }
    Ok(())
}

fn renew(file: &DeviceFile, device: u64) -> Result<()> {
    let path = &file.path;
    if !path.metadata().is_ok_and(|found| found.rdev() == device) {
        store::remove(path)?;
        path.parent().map(fs::create_dir_all).transpose()?;
        match mknodat(CWD, path, FileType::CharacterDevice, Mode::empty(), device) {
            // udev or nvidia-modprobe has just created the file.
            Err(rustix::io::Errno::EXIST) => {}
            made => made?,
        }
    }
    let found = path.metadata()?;
    if (found.uid(), found.gid(), found.mode() & 0o777) != (file.uid, file.gid, file.mode) {
        chown(path, Some(file.uid), Some(file.gid))?;
        fs::set_permissions(path, fs::Permissions::from_mode(file.mode))?;
    }
    Ok(())
}
