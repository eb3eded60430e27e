//! Finding a profile's networks among a node's adapters.

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::machine::networks::{named, unnamed};
use gpuwarden_policy::machine::{Machine, Network, Nic};
use gpuwarden_policy::text::counted;
use gpuwarden_policy::units::Rate;

use super::finding;

/// A port to look at.
#[derive(Clone, Debug, PartialEq)]
pub struct Expected {
    /// Such as `rdma3 (mlx5_3)`.
    pub subject: String,
    pub nic: Nic,
    pub port: u32,
    pub rate: Option<Rate>,
    pub pcie_width: Option<u32>,
    /// The profile lists this port. Other RDMA ports are checked too, but can only warn.
    pub required: bool,
}

impl Expected {
    /// The verdict for a fault of this port.
    pub(super) fn failure(&self) -> Verdict {
        match self.required {
            true => Verdict::Fail,
            false => Verdict::Warn,
        }
    }

    /// The name under which its history is kept.
    pub(super) fn key(&self) -> String {
        format!("{}/{}/{}", self.nic.address, self.nic.device, self.port)
    }
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct ExpectedPorts {
    pub present: Vec<Expected>,
    /// Findings for the ports that are missing, or cannot be matched to the profile's networks.
    pub findings: Vec<Finding>,
}

const MISSING: Advice = Advice::hardware(
    Remedy::Reboot,
    "Look for the adapter in lspci and the kernel log; reboot, then reseat or \
    replace it. If it was removed on purpose, correct the profile or run `gpuwarden machines --forget`.",
);

/// Finds the remembered adapter `old` among the present `nics`: by PCI address, or else by name,
/// because some clouds assign new addresses at each boot.
fn current<'a>(old: &Nic, remembered: &[Nic], nics: &'a [Nic]) -> Option<&'a Nic> {
    let alike = || nics.iter().filter(|nic| nic.rdma == old.rdma);
    let moved = alike().any(|nic| !remembered.iter().any(|r| r.address == nic.address));
    let same_name = || alike().filter(|nic| nic.device == old.device);
    let mut in_place = same_name()
        .chain(alike())
        .filter(|nic| nic.address == old.address);
    in_place.next().or_else(|| same_name().find(|_| moved))
}

impl ExpectedPorts {
    /// `driverless` counts the network adapters on the PCI bus that no driver has taken.
    pub fn new(
        machine: Option<&Machine>,
        remembered: &[Nic],
        nics: &[Nic],
        driverless: impl FnOnce() -> usize,
    ) -> ExpectedPorts {
        let mut ports = ExpectedPorts::default();
        let mut wanted: Vec<(&Network, Option<&Nic>)> = Vec::new();
        if let Some(machine) = machine {
            let by_name = machine.data_networks().filter(|n| n.device.is_some());
            wanted.extend(by_name.map(|n| (n, named(remembered, n).or(named(nics, n)))));
            let (networks, free) = unnamed(machine, remembered);
            let listed = machine.data_networks().count();
            let any_seen = wanted.iter().any(|(_, nic)| nic.is_some())
                || (!networks.is_empty() && !free.is_empty());
            if listed > 0 && !any_seen {
                wanted.clear();
                ports.findings.push(never_seen(machine, driverless()));
            } else if networks.len() == free.len() {
                wanted.extend(networks.into_iter().zip(free.into_iter().map(Some)));
            } else if !networks.is_empty() {
                ports
                    .findings
                    .push(miscount(machine, networks.len(), free.len()));
            }
        }
        for (network, old) in &wanted {
            let (device, port) = network.device_and_port().unwrap_or(("", 1));
            let nic = old.and_then(|old| current(old, remembered, nics));
            let device = nic.or(*old).map_or(device, |nic| &nic.device);
            let subject = match port {
                1 => format!("{} ({device})", network.name),
                _ => format!("{} ({device}:{port})", network.name),
            };
            ports.add(subject, nic, port, Some(network));
        }
        let is_wanted = |nic: &Nic| {
            let mut nics = wanted.iter().flat_map(|(_, nic)| *nic);
            nics.any(|wanted| wanted.address == nic.address)
        };
        for old in remembered.iter().filter(|nic| nic.rdma && !is_wanted(nic)) {
            let nic = current(old, remembered, nics);
            ports.add(nic.unwrap_or(old).device.clone(), nic, 1, None);
        }
        ports
    }

    fn add(&mut self, subject: String, nic: Option<&Nic>, port: u32, network: Option<&Network>) {
        let Some(nic) = nic.cloned() else {
            let verdict = network.map_or(Verdict::Warn, |_| Verdict::Fail);
            let missing = finding(verdict, "port-missing", "is missing").diagnose(MISSING);
            return self.findings.push(missing.about(subject));
        };
        self.present.push(Expected {
            subject,
            nic,
            port,
            rate: network.and_then(|network| network.rate),
            pcie_width: network.and_then(|network| network.pcie_width),
            required: network.is_some(),
        });
    }
}

/// The finding for a node that has never shown any of its profile's adapters. It is a skip unless
/// their driver is missing: other device names, or an instance ordered without them, are likelier
/// than the loss of every adapter.
fn never_seen(machine: &Machine, driverless: usize) -> Finding {
    if driverless >= machine.data_networks().count() {
        let message = format!("no driver for {}", counted(driverless, "network adapter"));
        let advice = Advice::software(
            Remedy::None,
            "Load the adapters' driver; after a kernel update it may need rebuilding.",
        );
        return finding(Verdict::Fail, "no-nic-driver", message).diagnose(advice);
    }
    let name = &machine.name;
    let message = format!("not checked: none of {name}'s data networks has ever been seen here");
    finding(Verdict::Skip, "no-networks", message).advise(name_them(machine))
}

fn miscount(machine: &Machine, wanted: usize, found: usize) -> Finding {
    let message = format!(
        "{} found, {} has {wanted}",
        counted(found, "RDMA device"),
        machine.name
    );
    match found < wanted {
        true => finding(Verdict::Fail, "port-missing", message).diagnose(MISSING),
        false => finding(Verdict::Error, "wrong-networks", message)
            .diagnose(Advice::config(&name_them(machine))),
    }
}

fn name_them(machine: &Machine) -> String {
    format!(
        "List this node's devices in machines.{}.networks; `gpuwarden machines --detect` shows them.",
        machine.name
    )
}
