//! A PCI device's place in the tree, and its links, from /sys.
//!
//! These files are read from the device, and may block while it is being reset. So only a child
//! process with a deadline reads them.

use std::fs::File;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use gpuwarden_policy::pcie::{self, Link};

use crate::node::{attribute, last_name};

/// The vendor id of NVIDIA's network adapters.
pub const MELLANOX: &str = "0x15b3";

/// `address` has no function number, as in an Xid.
pub fn gpu_folder(address: &str) -> PathBuf {
    Path::new("/sys/bus/pci/devices").join(format!("{address}.0"))
}

/// The device and the bridges above it, up to the root port. Each link joins one pair of them:
/// the device and a downstream port, then a switch's upstream port and the port above that.
fn chain(device: &Path) -> Vec<PathBuf> {
    let real = device.canonicalize().unwrap_or_default();
    let is_device = |folder: &&Path| folder.join("vendor").exists();
    let devices = real.ancestors().take_while(is_device);
    devices.map(Path::to_owned).collect()
}

fn link(ends: &[PathBuf]) -> Option<Link> {
    let lanes = |end: &PathBuf, name: &str| attribute(end.join(name)).parse::<u32>().ok();
    let lower = &ends[0];
    let link = Link {
        width: lanes(lower, "current_link_width")?,
        capable: ends
            .iter()
            .filter_map(|end| lanes(end, "max_link_width"))
            .min()?,
        address: last_name(lower),
        model: ["vendor", "device"]
            .map(|id| attribute(lower.join(id)))
            .join(":"),
    };
    link.is_valid().then_some(link)
}

pub fn path(device: &Path) -> pcie::Path {
    let chain = chain(device);
    let mut links = chain.chunks(2).map(link);
    pcie::Path {
        own: links.next().flatten(),
        bridges: links.flatten().collect(),
    }
}

/// The switch ports above the device whose ACS sends peer-to-peer traffic up to the CPU. Root ports
/// are left out, as traffic between them goes through the CPU in any case.
pub fn redirecting_ports(device: &Path) -> Vec<String> {
    const REQUEST_OR_COMPLETION_REDIRECT: u32 = 0x4 | 0x8;
    let mut chain = chain(device);
    chain.pop();
    // The switch inside a ConnectX-8 needs ACS settings of its own.
    let redirects = |port: &&PathBuf| {
        attribute(port.join("vendor")) != MELLANOX
            && acs_control(port).is_some_and(|bits| bits & REQUEST_OR_COMPLETION_REDIRECT != 0)
    };
    let ports = chain.iter().skip(1).step_by(2).filter(redirects);
    ports.map(|port| last_name(port)).collect()
}

/// Walks the list of extended capabilities, which only root may read.
fn acs_control(port: &Path) -> Option<u32> {
    const FIRST: u32 = 0x100;
    const ACS: u32 = 0x0d;
    // The space has room for no more entries, so a longer list goes in a circle.
    const MOST_ENTRIES: usize = 480;
    let config = File::open(port.join("config")).ok()?;
    let word = |at: u32| {
        let mut bytes = [0; 4];
        config.read_exact_at(&mut bytes, at.into()).ok()?;
        Some((at, u32::from_le_bytes(bytes)))
    };
    let next = |(_, header): &(u32, u32)| word(Some(header >> 20 & !3).filter(|at| *at >= FIRST)?);
    let mut entries = std::iter::successors(word(FIRST), next).take(MOST_ENTRIES);
    let (at, _) = entries.find(|(_, header)| header & 0xffff == ACS)?;
    word(at + 4).map(|(_, registers)| registers >> 16)
}

/// Whether an IOMMU translates the device's addresses. With `iommu=pt` the type is `identity`.
pub fn is_translated(device: &Path) -> bool {
    attribute(device.join("iommu_group/type")).starts_with("DMA")
}
