//! One port, as /sys shows it.

use std::collections::BTreeMap;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gpuwarden_host::node::{attribute, entries, last_name};
use gpuwarden_host::{nics, pci};
use gpuwarden_policy::machine::Nic;

use super::{Bond, Efa, Gid, Gids, Member, Port, Reading};

/// The counters that a bad cable raises, each with the value at which InfiniBand stops it. Those
/// that congestion raises are no fault of the node.
const RDMA_ERRORS: [(&str, u64); 4] = [
    ("symbol_error", 65_535),
    ("port_rcv_errors", 65_535),
    ("link_error_recovery", 255),
    ("local_link_integrity_errors", 15),
];
const RDMA_FLAPS: (&str, u64) = ("link_downed", 255);
const ETHERNET_ERRORS: [&str; 2] = ["rx_crc_errors", "rx_frame_errors"];

pub fn read(nic: &Nic, port: u32) -> Reading {
    let device = nics::folder(nic);
    let folder = match nic.rdma {
        true => device.join(format!("ports/{port}")),
        false => device.clone(),
    };
    let Ok(metadata) = folder.metadata() else {
        return Reading::Absent;
    };
    let port = match nic.rdma {
        true => rdma(&device, &folder),
        false => ethernet(&folder),
    };
    Reading::Port(Box::new(Port {
        epoch: metadata.ino().to_string(),
        pcie: pci::path(&device.join("device")),
        ..port
    }))
}

fn counter(path: &Path) -> Option<u64> {
    attribute(path).parse().ok()
}

fn counters(folder: &Path, names: &[&str]) -> BTreeMap<String, u64> {
    let read = |name: &&str| Some((name.to_string(), counter(&folder.join(name))?));
    names.iter().filter_map(read).collect()
}

fn rdma(device: &Path, folder: &Path) -> Port {
    // "4: ACTIVE", and "400 Gb/sec (4X NDR)".
    let word = |name| {
        attribute(folder.join(name))
            .rsplit(": ")
            .next()
            .map(str::to_owned)
    };
    let rate = attribute(folder.join("rate"));
    let port = Port {
        state: word("state").unwrap_or_default(),
        physical: word("phys_state").unwrap_or_default(),
        rate: rate.split(' ').next().and_then(|rate| rate.parse().ok()),
        flaps: counter(&folder.join("counters").join(RDMA_FLAPS.0)),
        errors: counters(&folder.join("counters"), &RDMA_ERRORS.map(|(name, _)| name)),
        ..Port::default()
    };
    match attribute(folder.join("link_layer")).as_str() {
        "Ethernet" => roce(device, folder, port),
        "InfiniBand" => {
            let errors = RDMA_ERRORS.map(|limit| (limit, port.errors.get(limit.0).copied()));
            let all = [(RDMA_FLAPS, port.flaps)].into_iter().chain(errors);
            let full = all.filter(|((_, most), count)| *count == Some(*most));
            Port {
                full_counters: full.map(|((name, _), _)| name.to_owned()).collect(),
                ..port
            }
        }
        // EFA's driver may state a fixed rate, whatever the adapter's is.
        _ => match efa(device).or_else(|| efa(folder)) {
            Some(efa) => Port {
                efa: Some(efa),
                rate: None,
                ..port
            },
            None => port,
        },
    }
}

/// The counters are the device's since Linux 5.14, and the port's before.
fn efa(folder: &Path) -> Option<Efa> {
    let read = |name| counter(&folder.join("hw_counters").join(name));
    Some(Efa {
        keep_alives: read("keep_alive_rcvd")?,
        unanswered: read("no_completion_cmds")?,
    })
}

/// For a RoCE port, only its Ethernet interface counts link flaps and errors.
fn roce(device: &Path, folder: &Path, port: Port) -> Port {
    let port = Port {
        gids: gids(folder),
        ..port
    };
    match interface(device, folder).map(|interface| ethernet(&interface)) {
        Some(Port {
            flaps,
            errors,
            bond,
            ..
        }) => Port {
            flaps,
            errors,
            bond,
            ..port
        },
        None => port,
    }
}

/// The first GID names the port's interface, which is the bond where there is one.
fn interface(device: &Path, folder: &Path) -> Option<PathBuf> {
    // Soft RoCE has no adapter, and names its interface as its parent.
    let names = [folder.join("gid_attrs/ndevs/0"), device.join("parent")].map(attribute);
    let named = names.iter().filter(|name| !name.is_empty());
    let named = named.map(|name| Path::new("/sys/class/net").join(name));
    named
        .chain(entries(device.join("device/net")))
        .find(|path| path.exists())
}

/// A table has hundreds of entries and is filled from the start, so reading ends at a long gap.
fn gids(folder: &Path) -> Option<Gids> {
    const LONGEST_GAP: u32 = 16;
    let mut gids = Gids::new();
    for index in 0.. {
        let text = attribute(folder.join(format!("gids/{index}")));
        let Ok(address) = text.parse::<std::net::Ipv6Addr>() else {
            return (index > 0).then_some(gids);
        };
        if !address.is_unspecified() {
            let is_v2 = attribute(folder.join(format!("gid_attrs/types/{index}"))) == "RoCE v2";
            gids.insert(index, Gid { address, is_v2 });
        } else if index >= gids.keys().last().unwrap_or(&0) + LONGEST_GAP {
            break;
        }
    }
    Some(gids)
}

fn bond(folder: &Path) -> Option<Bond> {
    let mode = Some(attribute(folder.join("bonding/mode"))).filter(|mode| !mode.is_empty())?;
    let member = |name: &str| {
        let own = Path::new("/sys/class/net").join(name).join("bonding_slave");
        Member {
            name: name.to_owned(),
            is_up: attribute(own.join("mii_status")) == "up",
            flaps: counter(&own.join("link_failure_count")).unwrap_or(0),
        }
    };
    let names = attribute(folder.join("bonding/slaves"));
    Some(Bond {
        name: last_name(folder),
        is_active_backup: mode.starts_with("active-backup"),
        members: names.split_whitespace().map(member).collect(),
    })
}

fn ethernet(folder: &Path) -> Port {
    // The carrier of an interface that is switched off cannot be read, and its speed is -1.
    let physical = match attribute(folder.join("carrier")).as_str() {
        "1" => "carrier",
        "0" => "no carrier",
        _ => "disabled",
    };
    let megabits =
        counter(&folder.join("speed")).filter(|speed| (1..u32::MAX.into()).contains(speed));
    Port {
        state: attribute(folder.join("operstate")),
        physical: physical.to_owned(),
        rate: megabits.map(|megabits| megabits as f64 / 1000.0),
        flaps: counter(&folder.join("carrier_down_count")),
        errors: counters(&folder.join("statistics"), &ETHERNET_ERRORS),
        bond: bond(folder),
        ..Port::default()
    }
}
