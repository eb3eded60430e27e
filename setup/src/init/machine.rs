//! The profile for a node: a built-in one, or one that describes what the node has.

use std::collections::BTreeSet;

use gpuwarden_checks::network::Port;
use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::machine::{Catalog, Hardware, Machine};
use gpuwarden_policy::text::{counted, one_line};

use super::{Facts, doubt, list, quoted};

#[derive(Default)]
pub(super) struct Profile {
    /// The `machine` key, with its comment.
    pub choice: Option<String>,
    pub section: Option<String>,
    pub doubts: Vec<Finding>,
}

pub(super) fn profile(facts: &Facts) -> Profile {
    let Some(hardware) = facts.gpus.as_ref().map(|gpus| &gpus.hardware) else {
        return Profile::default();
    };
    let catalog = Catalog::built_in();
    let known = catalog.identify(hardware);
    let named = |choice| Profile {
        choice: Some(choice),
        ..Profile::default()
    };
    let rails = rails(&facts.ports);
    match known {
        Some(machine) if !machine.applies_when_detected() => named(format!(
            "# Its GPUs and networks are detected. Name it for its NCCL environment and limits too, once\n\
             # the node has the cloud's NCCL plugin: gpuwarden machines {0}\n# machine = \"{0}\"",
            machine.name
        )),
        Some(machine) if rails.is_empty() || !machine.networks.is_empty() => named(format!(
            "# {}\nmachine = \"{}\"",
            machine.description, machine.name
        )),
        _ => {
            let name = quoted(&format!("like-{}", facts.host));
            let mut lines = vec![format!("[machines.{name}]")];
            lines.extend(gpus(known, hardware));
            lines.extend(networks(&facts.ports, &rails));
            lines.extend(known.is_none().then(|| limit(&name)));
            let doubts = [
                odd_gpus(hardware, &catalog),
                odd_rails(facts, rails.len(), hardware),
            ];
            Profile {
                choice: Some(format!("machine = {name}")),
                section: Some(lines.join("\n")),
                doubts: doubts.into_iter().flatten().collect(),
            }
        }
    }
}

fn gpus(known: Option<&Machine>, hardware: &Hardware) -> Vec<String> {
    if let Some(machine) = known {
        return vec![format!("base = \"{}\"", machine.name)];
    }
    let models: BTreeSet<&String> = hardware.gpu_models.iter().collect();
    let mut lines = vec![
        "# No built-in profile fits, so this describes the node as it is now.".to_owned(),
        format!("gpus = {}", hardware.gpu_models.len()),
    ];
    // The driver has no name for a GPU that has not been started.
    if !models
        .iter()
        .any(|model| ["", "Unknown"].contains(&model.as_str()))
    {
        lines.push(format!("gpu_models = {}", list(models)));
    }
    lines
}

fn limit(name: &str) -> String {
    format!(
        "\n# Without a limit the bandwidth check finds wrong results, but not a slow node. Take 90% of\n\
         # what `gpuwarden check bandwidth` measures on healthy nodes, or use `gpuwarden calibrate`.\n\
         # [[machines.{name}.limits]]\n# collective = \"all_reduce\"\n# size = \"1GiB\"\n# fail_below = \"...GB/s\""
    )
}

/// The devices that are up at the node's highest rate. Slower ones usually serve storage.
fn rails(ports: &[(String, Port)]) -> Vec<&str> {
    let up = || ports.iter().filter(|(_, port)| port.is_up());
    let best = up().filter_map(|(_, port)| port.rate).reduce(f64::max);
    up().filter(|(_, port)| port.rate == best)
        .map(|(device, _)| device.as_str())
        .collect()
}

fn networks(ports: &[(String, Port)], rails: &[&str]) -> Vec<String> {
    if rails.is_empty() {
        return Vec::new();
    }
    let mut lines =
        vec!["# A node fails if one of these is missing, down or slow.\nnetworks = [".to_owned()];
    for (device, port) in ports {
        let rate = port.rate.filter(|rate| *rate > 0.0);
        let rate = rate
            .map(|rate| format!(", rate = \"{rate}Gb/s\""))
            .unwrap_or_default();
        let entry = |name: &str| {
            format!(
                "{{ name = {}, device = {}{rate} }},",
                quoted(name),
                quoted(device)
            )
        };
        lines.push(match rails.iter().position(|rail| rail == device) {
            Some(index) => format!("    {}", entry(&format!("rdma{index}"))),
            None if port.is_up() => format!("    # Slower than the others: {}", entry(device)),
            None => format!("    # Down now: {}", entry(device)),
        });
    }
    lines.push("]".to_owned());
    lines
}

/// Warns if the node seems to have lost a GPU. Four GPUs of a known machine's eight may be a
/// smaller product, but seven are a fault.
fn odd_gpus(hardware: &Hardware, catalog: &Catalog) -> Option<Finding> {
    let (count, model) = (hardware.gpu_models.len(), hardware.gpu_models.first()?);
    let is_larger = |m: &&Machine| {
        m.has_gpu_model(model) && !m.gpu_models.is_empty() && m.gpus as usize > count
    };
    let usual = catalog
        .all()
        .iter()
        .find(is_larger)
        .filter(|_| !count.is_power_of_two())?;
    let message = format!(
        "the node has {count} x {}, where {} has {}",
        one_line(model, 100),
        usual.name,
        usual.gpus
    );
    Some(doubt(
        "odd-gpus",
        message,
        "If it has lost a GPU, run init on another node.",
    ))
}

fn odd_rails(facts: &Facts, rails: usize, hardware: &Hardware) -> Option<Finding> {
    let gpus = hardware.gpu_models.len();
    let is_even = rails == 0 || gpus.is_multiple_of(rails) || rails.is_multiple_of(gpus);
    let message = format!(
        "{rails} of {} are up at full rate, which does not suit {}",
        counted(facts.ports.len(), "RDMA device"),
        counted(gpus, "GPU")
    );
    let advice = "If a link is down or slow, run init on another node. Otherwise check `networks` in the config.";
    (!is_even && rails < facts.ports.len()).then(|| doubt("odd-networks", message, advice))
}
