//! Machine profiles: what a kind of node has, and how fast it should be.

mod catalog;
mod hardware;
mod limit;
pub mod networks;
pub mod per_gpu;

pub use catalog::{Catalog, Profile};
pub use hardware::{Hardware, Nic};
pub use limit::Limit;
use serde::{Deserialize, Serialize};

use crate::finding::{Advice, Check, Finding, Verdict};
use crate::lease::Sidecar;
use crate::nccl::env::Env;
use crate::units::Rate;

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Machine {
    pub name: String,
    pub aliases: Vec<String>,
    pub description: String,
    pub built_in: bool,
    pub gpus: u32,
    /// The driver's names for the GPU. Empty accepts any.
    pub gpu_models: Vec<String>,
    /// How many lanes each GPU's PCIe link has.
    pub pcie_width: Option<u32>,
    pub detect: Option<Detect>,
    /// The environment that benchmarks run in.
    pub env: Env,
    pub networks: Vec<Network>,
    pub sidecars: Vec<Sidecar>,
    pub limits: Vec<Limit>,
    pub per_gpu: per_gpu::Limits,
}

/// How to recognise this machine, besides by its GPUs. A profile without it is never detected.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Detect {
    /// The DMI product name that the node must also have.
    pub product_name: Option<String>,
    /// The DMI system vendor that the node must also have.
    pub vendor: Option<String>,
    /// The node must also have every data network of the profile.
    pub networks: bool,
    /// A detected node gets only the profile's GPUs and networks, for the passive checks. The
    /// environment and sidecars need software that a node may lack, so they apply only if `machine`
    /// names the profile.
    pub hardware_only: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Network {
    pub name: String,
    #[serde(default)]
    pub role: Role,
    /// The interface or RDMA device on the host.
    pub device: Option<String>,
    /// The rate that its port must run at.
    pub rate: Option<Rate>,
    /// How many lanes its adapter's PCIe link must have.
    #[serde(default, deserialize_with = "crate::pcie::lanes")]
    pub pcie_width: Option<u32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Host,
    /// Carries traffic between GPUs.
    #[default]
    Data,
}

impl Machine {
    pub fn has_gpu_model(&self, model: &str) -> bool {
        // Older drivers leave the maker out.
        let plain = |model: &str| model.trim().to_uppercase().replace("NVIDIA ", "");
        self.gpu_models.is_empty() || self.gpu_models.iter().any(|own| plain(own) == plain(model))
    }

    /// An error finding if this profile does not list the GPU model. Without it, a wrong `machine`
    /// line would drain every healthy node that it covers.
    pub fn mismatch(&self, gpu_model: &str) -> Option<Finding> {
        let message = format!("ran on {gpu_model}, which {} does not have", self.name);
        let advice = "Correct `machine` in the config or --machine, or add the model to the profile's gpu_models.";
        (!self.has_gpu_model(gpu_model)).then(|| {
            Finding::new(
                Check::Bandwidth.name(),
                Verdict::Error,
                "wrong-machine",
                message,
            )
            .diagnose(Advice::config(advice))
        })
    }

    fn describes(&self, hardware: &Hardware) -> bool {
        let Some(detect) = &self.detect else {
            return false;
        };
        let fits = |wanted: &Option<String>, own| wanted.as_ref().is_none_or(|name| name == own);
        hardware.gpu_models.len() == self.gpus as usize
            && hardware
                .gpu_models
                .iter()
                .all(|model| self.has_gpu_model(model))
            && fits(&detect.product_name, &hardware.product_name)
            && fits(&detect.vendor, &hardware.vendor)
            && (!detect.networks || networks::has_all(self, &hardware.nics))
    }

    /// Its limits for a run on so many nodes in this environment, the preferred one first.
    pub fn limits_for(&self, nodes: u32, env: &Env) -> std::vec::IntoIter<&Limit> {
        let fits = |limit: &&Limit| limit.nodes == nodes && limit.env_conflict(env).is_none();
        Vec::from_iter(self.limits.iter().filter(fits)).into_iter()
    }

    pub fn data_networks(&self) -> impl Iterator<Item = &Network> {
        let networks = self.networks.iter();
        networks.filter(|network| network.role == Role::Data)
    }

    /// The name of the data network that serves a GPU. It assumes that the networks are listed in
    /// the GPUs' order, and gives `None` unless they divide evenly among the GPUs.
    pub fn network_of(&self, gpu: u32) -> Option<String> {
        let names: Vec<&str> = self.data_networks().map(|network| &*network.name).collect();
        let (gpu, gpus, count) = (gpu as usize, self.gpus as usize, names.len());
        let is_even =
            count > 0 && gpu < gpus && (gpus.is_multiple_of(count) || count.is_multiple_of(gpus));
        is_even.then(|| names[gpu * count / gpus..((gpu + 1) * count).div_ceil(gpus)].join("+"))
    }

    /// Whether a node detected as this machine gets its environment, limits and sidecars.
    pub fn applies_when_detected(&self) -> bool {
        self.detect.as_ref().is_some_and(|d| !d.hardware_only)
    }
}
