//! The versions and settings by which a node is compared with the others of its kind.

use std::collections::BTreeMap;

use gpuwarden_host::command::Programs;
use gpuwarden_host::record::State;
use gpuwarden_host::{config, inventory, nics, node};
use gpuwarden_policy::config::{Config, Source};
use gpuwarden_policy::finding::Check;
use gpuwarden_policy::text::{distinct, one_line};
use gpuwarden_policy::units::Span;
use serde::Deserialize;
use xxhash_rust::xxh3::xxh3_64;

use crate::gpu::probe::manager_version;

type Versions = BTreeMap<String, String>;

/// The node's profile, or else its GPUs.
pub fn kind(config: &Config, node: &str) -> String {
    let Some(hardware) = inventory::remembered(node) else {
        return config
            .machine()
            .map_or("no GPU".to_owned(), |it| it.name.clone());
    };
    let models = distinct(hardware.gpu_models.clone()).unwrap_or_default();
    let machine = config
        .machine()
        .or_else(|| config.machines.identify(&hardware));
    machine.map_or(format!("{} x {models}", hardware.gpu_models.len()), |it| {
        it.name.clone()
    })
}

/// Those that cost a health check next to nothing, so that a change is published at once.
pub fn at_hand(state: &State) -> Versions {
    let mut versions =
        Versions::deserialize(&state.watch.memory["gpu"]["versions"]).unwrap_or_default();
    let bandwidth = state.record.active.get(Check::Bandwidth.name());
    let nccl = bandwidth.and_then(|it| it.findings.first()?.conditions.get("nccl").cloned());
    let others = [
        ("kernel", Some(node::kernel_release())),
        ("nccl", nccl),
        ("gpuwarden", Some(env!("CARGO_PKG_VERSION").to_owned())),
        (
            "config",
            config::unchecked_sources()
                .ok()
                .map(|it| config_digest(&it)),
        ),
    ];
    versions.extend(known(others));
    versions
}

/// Those that are read only when the node publishes.
pub fn the_rest(config: &Config) -> Versions {
    let firmware = |nic| node::attribute(nics::folder(&nic).join("fw_ver"));
    let adapters = nics::all().into_iter().filter(|nic| nic.rdma);
    let programs = Programs::new(&config.settings.paths, Span::secs(5));
    known([
        ("nic_firmware", distinct(adapters.map(firmware))),
        ("fabric_manager", manager_version(&programs)),
    ])
}

fn known<const N: usize>(versions: [(&str, Option<String>); N]) -> Versions {
    let one = |(key, value): (&str, Option<String>)| Some((key.to_owned(), one_line(&value?, 80)));
    versions.into_iter().filter_map(one).collect()
}

/// Comments, line ends and the order of keys make no difference.
fn config_digest(sources: &[Source]) -> String {
    let content = |source: &Source| {
        let mut value = serde_json::to_value(source.text.parse::<toml::Table>().ok()?).ok()?;
        value.sort_all_objects();
        Some(value)
    };
    let all = Vec::from_iter(
        sources
            .iter()
            .filter_map(content)
            .filter(|it| *it != serde_json::json!({})),
    );
    format!(
        "{:08x}",
        xxh3_64(serde_json::json!(all).to_string().as_bytes()) as u32
    )
}
