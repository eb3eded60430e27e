//! The data ports, as /sys shows them.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::Result;
use gpuwarden_host::node::attribute;
use gpuwarden_host::{child, nics};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::machine::Nic;

use super::{ExpectedPorts, Memory, Port, Reading, Settings, finding, judge};
use crate::passive::Inputs;

/// The counters that a bad cable raises. Those that congestion raises are no fault of the node.
const RDMA_ERRORS: [&str; 4] = [
    "symbol_error",
    "port_rcv_errors",
    "link_error_recovery",
    "local_link_integrity_errors",
];
const ETHERNET_ERRORS: [&str; 2] = ["rx_crc_errors", "rx_frame_errors"];

pub fn check(inputs: &Inputs, memory: &mut Memory) -> Vec<Finding> {
    let settings = inputs.config.get::<Settings>();
    let ExpectedPorts {
        present,
        mut findings,
    } = ExpectedPorts::new(
        inputs.machine(),
        &inputs.remembered.nics,
        &nics::with_listed(&inputs.config.machines),
        nics::driverless,
    );
    // Reading these files queries the adapter's firmware, which may hang, so a child process does it.
    let ports: Vec<(&Nic, u32)> = present.iter().map(|port| (&port.nic, port.port)).collect();
    match child::ask_each::<Reading>("ports", &ports, settings.timeout) {
        Ok(readings) => {
            for (port, reading) in present.iter().zip(readings) {
                let reading = reading.unwrap_or(Reading::Hung);
                findings.extend(judge(port, &reading, settings, memory, inputs.now));
            }
        }
        Err(error) => findings.push(
            finding(Verdict::Error, "cannot-tell", format!("{error:#}"))
                .advise("Run `gpuwarden check network` by hand."),
        ),
    }
    findings
}

/// The child process that reads the ports in /sys.
pub fn serve(args: &[String]) -> Result<()> {
    child::answer_each(args, |(nic, port): &(Nic, u32)| {
        let device = nics::folder(nic);
        let folder = match nic.rdma {
            true => device.join(format!("ports/{port}")),
            false => device,
        };
        let Ok(metadata) = folder.metadata() else {
            return Reading::Absent;
        };
        let port = if nic.rdma {
            rdma(&folder)
        } else {
            ethernet(&folder)
        };
        let epoch = metadata.ino().to_string();
        Reading::Port(Port { epoch, ..port })
    })
}

fn counter(path: &Path) -> Option<u64> {
    attribute(path).parse().ok()
}

fn counters(folder: &Path, names: &[&str]) -> std::collections::BTreeMap<String, u64> {
    let read = |name: &&str| Some((name.to_string(), counter(&folder.join(name))?));
    names.iter().filter_map(read).collect()
}

fn rdma(folder: &Path) -> Port {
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
        flaps: counter(&folder.join("counters/link_downed")),
        errors: counters(&folder.join("counters"), &RDMA_ERRORS),
        ..Port::default()
    };
    if attribute(folder.join("link_layer")) != "Ethernet" {
        return port;
    }
    // For a RoCE port, only its Ethernet interface counts link flaps and errors.
    let mut interfaces = gpuwarden_host::node::entries(folder.join("../../device/net"));
    // Soft RoCE has no adapter, and names its interface instead.
    let parent = attribute(folder.join("../../parent"));
    interfaces.extend((!parent.is_empty()).then(|| Path::new("/sys/class/net").join(parent)));
    let link = interfaces.first().map(|interface| ethernet(interface));
    match link {
        Some(Port { flaps, errors, .. }) => Port {
            flaps,
            errors,
            ..port
        },
        None => port,
    }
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
        ..Port::default()
    }
}
