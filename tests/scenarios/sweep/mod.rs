//! `gpuwarden sweep`.

mod drains;
mod faults;
mod lifecycle;
mod scheduling;

use serde_json::Value;

use crate::*;

fn config(more: &str) -> String {
    format!("{}{more}", gpuwarden_tests::lab::FLEET)
}

pub fn fleet(gpu_nodes: usize, nodes_per_switch: Option<usize>, config: String) -> Cluster {
    with_config_on_login_host(Setup {
        gpu_nodes,
        nodes_per_switch,
        config,
        ..Setup::default()
    })
}

/// Its NVLink stays sound, so its own checks pass.
fn set_rails(node: &Node, rate: f64) {
    node.sim(|state| state.compute.iter_mut().for_each(|gpu| gpu.rail = rate));
}

/// Each as "verdict code node subject".
fn briefs(report: &Value) -> Vec<String> {
    let brief = |found: &Value| {
        ["verdict", "code", "node", "subject"]
            .iter()
            .filter_map(|key| found[key].as_str())
            .collect::<Vec<_>>()
            .join(" ")
    };
    report["findings"]
        .as_array()
        .unwrap()
        .iter()
        .map(|found| brief(found).trim().to_owned())
        .collect()
}

pub fn drained(cluster: &Cluster) -> String {
    cluster.controller.ok("sinfo -h -p gpu -t drain -o %N")
}
