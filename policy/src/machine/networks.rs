//! Matching a profile's networks to a node's adapters.

use super::{Machine, Network, Nic};

impl Network {
    /// `mlx5_0:2` is that device's second port.
    pub fn device_and_port(&self) -> Option<(&str, u32)> {
        let device = self.device.as_deref()?;
        let split = device.rsplit_once(':');
        let numbered = split.and_then(|(name, port)| Some((name, port.parse().ok()?)));
        Some(numbered.unwrap_or((device, 1)))
    }
}

pub fn named<'a>(nics: &'a [Nic], network: &Network) -> Option<&'a Nic> {
    let (device, _) = network.device_and_port()?;
    nics.iter().find(|nic| nic.device == device)
}

/// The networks without a device, and the RDMA devices that no network names. They pair up in order.
pub fn unnamed<'a>(machine: &'a Machine, nics: &'a [Nic]) -> (Vec<&'a Network>, Vec<&'a Nic>) {
    let networks = machine.data_networks().filter(|n| n.device.is_none());
    let claimed = machine.networks.iter().filter_map(|n| named(nics, n));
    let claimed: Vec<&String> = claimed.map(|nic| &nic.address).collect();
    let is_free = |nic: &&Nic| nic.rdma && !claimed.contains(&&nic.address);
    (networks.collect(), nics.iter().filter(is_free).collect())
}

pub(super) fn has_all(machine: &Machine, nics: &[Nic]) -> bool {
    let (networks, free) = unnamed(machine, nics);
    let is_there = |network: &Network| network.device.is_none() || named(nics, network).is_some();
    machine.data_networks().all(is_there) && (networks.is_empty() || networks.len() == free.len())
}
