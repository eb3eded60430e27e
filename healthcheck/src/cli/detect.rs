//! `gpuwarden machines --detect` and `--forget`.

use anyhow::{Result, ensure};
use gpuwarden_checks::passive;
use gpuwarden_host::record::Locked;
use gpuwarden_host::{inventory, nics, trust};
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::machine::{Catalog, Hardware, Machine};
use gpuwarden_policy::text::one_line;

use super::report::{SCHEMA, print};
use super::{Format, Global};

pub fn run(forget: bool, global: &Global) -> Result<Verdict> {
    ensure!(trust::is_root(), "--detect and --forget need root");
    let node = global.own_name()?;
    let config = global.config_for(&node)?;
    if forget {
        let mut locked = Locked::take()?;
        inventory::forget()?;
        locked.state.watch.memory["network"] = serde_json::json!({});
        locked.save()?;
    }
    let hardware = passive::inventory(&node, &config).hardware;
    let (named, detected) = (config.machine(), config.machines.identify(&hardware));
    let name = |machine: Option<&Machine>| machine.map(|machine| machine.name.clone());
    let text = match global.format {
        Format::Json => format!(
            "{:#}",
            serde_json::json!({
                "schema": SCHEMA,
                "configured": name(named),
                "detected": name(detected),
                "hardware": hardware,
            })
        ),
        _ => [
            verdicts(named, detected),
            parts(&hardware, &config.machines),
        ]
        .concat()
        .join("\n"),
    };
    print(|out| writeln!(out, "{text}"))?;
    Ok(Verdict::Pass)
}

fn verdicts(named: Option<&Machine>, detected: Option<&Machine>) -> Vec<String> {
    let detected = match detected {
        None => "no profile fits".to_owned(),
        Some(machine) if machine.applies_when_detected() || named.is_some() => machine.name.clone(),
        Some(Machine { name, .. }) => {
            format!(
                "{name}; its environment, limits and sidecars need `machine = \"{name}\"` in the config"
            )
        }
    };
    let named = named.map(|machine| format!("Configured  {}", machine.name));
    named
        .into_iter()
        .chain([format!("Detected    {detected}")])
        .collect()
}

fn parts(hardware: &Hardware, machines: &Catalog) -> Vec<String> {
    let system = one_line(
        &format!("{} {}", hardware.vendor, hardware.product_name),
        200,
    );
    let mut lines = vec![format!("System      {system}").trim_end().to_owned()];
    for same in hardware.gpu_models.chunk_by(|a, b| a == b) {
        lines.push(format!(
            "GPUs        {} x {}",
            same.len(),
            one_line(&same[0], 100)
        ));
    }
    let present = nics::with_listed(machines);
    for nic in &hardware.nics {
        let kind = if nic.rdma {
            "RDMA device"
        } else {
            "Interface  "
        };
        let is_there = present
            .iter()
            .any(|p| (&p.address, p.rdma) == (&nic.address, nic.rdma));
        let remark = if is_there { "" } else { "  (missing)" };
        lines.push(format!("{kind} {} at {}{remark}", nic.device, nic.address));
    }
    lines
}
