//! A node's hardware, remembered so that a part which disappears is noticed as missing.

use serde::{Deserialize, Serialize};

use crate::pcie::Widths;

/// What a node tells about itself without any network call.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Hardware {
    /// One entry per GPU.
    pub gpu_models: Vec<String>,
    pub product_name: String,
    pub vendor: String,
    /// In the order of their addresses.
    pub nics: Vec<Nic>,
    #[serde(skip_serializing_if = "Widths::is_empty")]
    pub pcie_widths: Widths,
}

/// A network interface or an RDMA device. One adapter may show as both.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Nic {
    /// The bus address. Unlike the device name, it does not shift when another adapter is missing.
    pub address: String,
    pub rdma: bool,
    pub device: String,
}

impl Nic {
    /// A virtual device, such as a bond. It has no bus address, so its name identifies it.
    pub fn without_hardware(device: &str, rdma: bool) -> Nic {
        Nic {
            address: format!("virtual:{device}"),
            rdma,
            device: device.to_owned(),
        }
    }

    pub fn has_hardware(&self) -> bool {
        *self != Nic::without_hardware(&self.device, self.rdma)
    }
}

impl Hardware {
    pub const FORMAT: u32 = 1;

    /// The hardware to remember, given that the node now shows `seen`. Added and replaced parts are
    /// recorded, and missing ones are kept.
    pub fn updated(&self, seen: Hardware) -> Hardware {
        if (&self.product_name, &self.vendor) != (&seen.product_name, &seen.vendor) {
            return seen;
        }
        // The driver has no name for a GPU that it cannot reach.
        let named = |models: &[String]| {
            let named = models
                .iter()
                .filter(|m| !["", "Unknown"].contains(&m.as_str()));
            named.cloned().collect::<Vec<_>>()
        };
        let (had, has) = (named(&self.gpu_models), named(&seen.gpu_models));
        let refitted = !has.is_empty() && !has.iter().any(|model| had.contains(model));
        let count = |nics: &[Nic], rdma| nics.iter().filter(|nic| nic.rdma == rdma).count();
        let lacks = |rdma| count(&seen.nics, rdma) < count(&self.nics, rdma);
        let nics = [false, true].into_iter().flat_map(|rdma| {
            let from = if lacks(rdma) && !refitted {
                self
            } else {
                &seen
            };
            from.nics
                .iter()
                .filter(move |nic| nic.rdma == rdma)
                .cloned()
        });
        let mut nics: Vec<Nic> = nics.collect();
        nics.sort();
        let gpu_models = match refitted || has.len() > had.len() {
            true => seen.gpu_models,
            false => self.gpu_models.clone(),
        };
        Hardware {
            gpu_models,
            nics,
            pcie_widths: self.pcie_widths.clone(),
            ..seen
        }
    }

    /// Remembers the most lanes that each link has had.
    pub fn note_widths(&mut self, seen: impl IntoIterator<Item = (String, u32)>) {
        // Some clouds assign new addresses at each boot, and the old ones would pile up.
        const MOST_LINKS: usize = 1000;
        if self.pcie_widths.len() > MOST_LINKS {
            self.pcie_widths.clear();
        }
        for (link, width) in seen {
            let most = self.pcie_widths.entry(link).or_default();
            *most = width.max(*most);
        }
    }
}
