//! The node's hardware, stored so that a node which loses a part is not taken for a smaller machine.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpuwarden_policy::machine::{Catalog, Hardware};
use gpuwarden_policy::paths::HISTORY_DIR;
use serde::{Deserialize, Serialize};

use crate::{log, nics, node, store};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Inventory {
    /// The node that wrote the file. A cloned disk image may carry another node's file.
    node: String,
    /// The boot in which the GPUs' models were last read, and how many there were.
    models_read: Option<(String, usize)>,
    pub hardware: Hardware,
}

fn path() -> PathBuf {
    Path::new(HISTORY_DIR).join("machine.json")
}

fn stored(node: &str) -> Option<Inventory> {
    let found =
        store::read::<Inventory>(&path(), Hardware::FORMAT).inspect_err(|e| log::warning(e));
    found.ok()?.filter(|inventory| inventory.node == node)
}

/// `None` until a health check has seen the node's GPUs.
pub fn remembered(node: &str) -> Option<Hardware> {
    let hardware = stored(node)?.hardware;
    (!hardware.gpu_models.is_empty()).then_some(hardware)
}

pub fn forget() -> Result<()> {
    store::remove(&path())
}

impl Inventory {
    /// The stored inventory, updated from the machine. `gpu_models` asks the driver, which can be
    /// slow or hang, so it is called about once in a boot.
    pub fn take(
        node: &str,
        machines: &Catalog,
        gpu_models: impl FnOnce() -> Option<Vec<String>>,
    ) -> Inventory {
        let mut before = stored(node).unwrap_or_default();
        let is_listed = |device: &str| machines.listed_devices().any(|listed| listed == device);
        let remembered = &mut before.hardware.nics;
        remembered.retain(|nic| nic.has_hardware() || is_listed(&nic.device));
        let mut seen = node::product();
        seen.nics = nics::with_listed(machines);
        let gpus = node::gpus_in_driver();
        let circumstances = Some((node::boot_id(), gpus));
        let is_other_machine = before.hardware.product_name != seen.product_name;
        let is_due = gpus > 0 && (before.models_read != circumstances || is_other_machine);
        let models = is_due.then(gpu_models).flatten();
        let models_read = if models.is_some() {
            circumstances
        } else {
            before.models_read
        };
        seen.gpu_models = models.unwrap_or_default();
        Inventory {
            node: node.to_owned(),
            models_read,
            hardware: before.hardware.updated(seen),
        }
    }

    /// Saves the inventory if it has changed.
    pub fn keep(&self) {
        if stored(&self.node).as_ref() != Some(self)
            && let Err(error) = store::update(&path(), Hardware::FORMAT, self)
        {
            log::error(error);
        }
    }
}

/// `None` on a node with no NVIDIA GPU.
pub fn read_hardware() -> Result<Option<Hardware>> {
    if node::gpu_count()? == 0 {
        return Ok(None);
    }
    Ok(Some(Hardware {
        gpu_models: node::gpu_models(),
        nics: nics::all(),
        ..node::product()
    }))
}

/// What is remembered, or else what the driver says. `None` on a node with no GPU.
pub fn hardware(node: &str) -> Result<Option<Hardware>> {
    match node::gpu_count()? {
        0 => Ok(None),
        _ => remembered(node).map_or_else(read_hardware, |known| Ok(Some(known))),
    }
}
