//! Ethernet interfaces and InfiniBand ports that the site lists by name. The network check has
//! those of the machine's profile, and also counts their errors.

use std::path::PathBuf;

use gpuwarden_host::node::{attribute, entries, last_name};
use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::units::Rate;
use serde::{Deserialize, Serialize};

use super::finding;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Device {
    pub min_rate: Option<Rate>,
    /// It only has to exist.
    pub may_be_down: bool,
    pub skip: bool,
}

/// A device's name, which becomes part of a path in /sys.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(pub String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "_.:-".contains(c);
        match name.starts_with(char::is_alphanumeric) && name.chars().all(allowed) {
            true => Ok(Name(name)),
            false => Err(format!("{name:?} is not the name of one device")),
        }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum DeviceQuery {
    Ethernet(Name),
    /// `DEVICE:PORT`, `DEVICE` for any of its ports, or `any`.
    Infiniband(Name),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Link {
    pub is_up: bool,
    /// In Gb/s.
    pub rate: Option<f64>,
}

impl Link {
    /// From the files of these names in /sys/class/net/NAME. A driver that does not track its link
    /// leaves `operstate` at `unknown`, and one without a speed gives -1.
    pub fn ethernet(operstate: &str, speed: &str) -> Link {
        let megabits = speed.parse::<i32>().ok().filter(|speed| *speed > 0);
        Link {
            is_up: ["up", "unknown"].contains(&operstate),
            rate: megabits.map(|speed| f64::from(speed) / 1000.0),
        }
    }

    /// From the files of these names in /sys/class/infiniband/NAME/ports/N.
    pub fn infiniband(state: &str, phys_state: &str, rate: &str) -> Link {
        Link {
            is_up: state.ends_with(": ACTIVE") && phys_state.ends_with(": LinkUp"),
            rate: rate.split(' ').next().and_then(|rate| rate.parse().ok()),
        }
    }
}

impl DeviceQuery {
    pub fn subject(&self) -> &str {
        match self {
            DeviceQuery::Infiniband(Name(name)) if name == "any" => "InfiniBand",
            DeviceQuery::Ethernet(Name(name)) | DeviceQuery::Infiniband(Name(name)) => name,
        }
    }

    /// The links that it names. A driver's files can hang, so only a child calls this.
    pub(super) fn read(&self) -> Vec<Link> {
        match self {
            DeviceQuery::Ethernet(Name(name)) => {
                let folder = PathBuf::from("/sys/class/net").join(name);
                let file = |name| attribute(folder.join(name));
                let link = || Link::ethernet(&file("operstate"), &file("speed"));
                Vec::from_iter(folder.is_dir().then(link))
            }
            DeviceQuery::Infiniband(Name(name)) => {
                let (device, port) = name.split_once(':').unwrap_or((name, ""));
                let devices = entries("/sys/class/infiniband").into_iter();
                let devices = devices.filter(|own| device == "any" || last_name(own) == device);
                let ports = devices.flat_map(|device| entries(device.join("ports")));
                let link = |folder: PathBuf| {
                    let file = |name| attribute(folder.join(name));
                    Link::infiniband(&file("state"), &file("phys_state"), &file("rate"))
                };
                let ports = ports.filter(|own| port.is_empty() || last_name(own) == port);
                ports.map(link).collect()
            }
        }
    }
}

/// One good link among `links` is enough.
pub fn judge(wanted: &Device, links: &[Link]) -> Finding {
    const MISSING: Advice = Advice::unknown(
        Remedy::Reboot,
        "Look for the adapter in lspci and for its driver in the kernel log, or correct its name in [host].",
    );
    const CABLE: Advice = Advice::unknown(Remedy::None, "Check its cable and its switch port.");
    let fail = |code, message: &str, advice| finding(Verdict::Fail, code, message).diagnose(advice);
    let up = || links.iter().filter(|link| link.is_up);
    let best = up().filter_map(|link| link.rate).reduce(f64::max);
    let least = wanted.min_rate.map(|rate| rate.0 * 8.0);
    match (best, least) {
        _ if links.is_empty() => fail("device-missing", "does not exist", MISSING),
        _ if up().count() == 0 && wanted.may_be_down => {
            finding(Verdict::Pass, "device-ok", "exists")
        }
        _ if up().count() == 0 => fail("device-down", "is down", CABLE),
        (Some(rate), Some(least)) if rate < least * 0.999 => {
            let message = format!("runs at {rate} Gb/s, limit {least} Gb/s");
            fail("device-slow", &message, CABLE)
        }
        (None, Some(_)) => super::cannot_tell(
            "its driver gives no rate",
            Advice::config("Remove its min_rate."),
        ),
        _ => finding(Verdict::Pass, "device-ok", "is up"),
    }
}
