//! The node's network adapters, from the names and links of /sys alone.

use std::path::{Path, PathBuf};

use gpuwarden_policy::machine::{Catalog, Nic};

use crate::node::{attribute, entries, last_name};

fn class(rdma: bool) -> &'static Path {
    Path::new(if rdma {
        "/sys/class/infiniband"
    } else {
        "/sys/class/net"
    })
}

pub fn folder(nic: &Nic) -> PathBuf {
    class(nic.rdma).join(&nic.device)
}

/// The physical adapters. Bridges and virtual functions are left out, as they come and go with
/// containers.
pub fn all() -> Vec<Nic> {
    let nic = |rdma, folder: PathBuf| {
        let device = folder.join("device").canonicalize().ok()?;
        (!device.join("physfn").exists()).then(|| Nic {
            address: last_name(&device),
            rdma,
            device: last_name(&folder),
        })
    };
    let of_class = |rdma| {
        entries(class(rdma))
            .into_iter()
            .filter_map(move |f| nic(rdma, f))
    };
    let mut nics: Vec<Nic> = of_class(false).chain(of_class(true)).collect();
    nics.sort();
    nics
}

/// [`all`], and whatever else a site's profile names: Soft RoCE, a bond or a virtual function.
pub fn with_listed(machines: &Catalog) -> Vec<Nic> {
    let mut nics = all();
    for device in machines.listed_devices() {
        if nics.iter().all(|known| known.device != device) {
            let kinds = [false, true].map(|rdma| Nic::without_hardware(device, rdma));
            nics.extend(kinds.into_iter().find(|nic| folder(nic).exists()));
        }
    }
    nics.sort();
    nics
}

/// How many network adapters on the PCI bus have no driver.
pub fn driverless() -> usize {
    let is_one = |device: &&PathBuf| {
        attribute(device.join("class")).starts_with("0x02")
            && !device.join("driver").is_symlink()
            && !device.join("physfn").is_symlink()
    };
    entries("/sys/bus/pci/devices")
        .iter()
        .filter(is_one)
        .count()
}
