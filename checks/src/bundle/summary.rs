//! The text that a person pastes into a ticket.

use gpuwarden_policy::record::Record;
use gpuwarden_policy::text::{one_line, timestamp};

use super::collect::Parts;
use super::gpus::Identity;
use super::scrub;

const EVENTS_SHOWN: usize = 30;

fn describe(gpu: &Identity) -> String {
    let fields = [
        ("", &gpu.model),
        ("at ", &gpu.address),
        ("serial ", &gpu.serial),
        ("module ", &gpu.module),
        ("tray ", &gpu.tray),
        ("slot ", &gpu.slot),
        ("chassis ", &gpu.chassis_serial),
        ("part ", &gpu.part_number),
        ("VBIOS ", &gpu.vbios),
        ("", &gpu.uuid),
    ];
    let known = fields
        .iter()
        .filter_map(|(label, value)| Some(format!("{label}{}", value.as_ref()?)));
    Vec::from_iter(known).join(", ")
}

pub fn write(node: &str, record: &Record, parts: &Parts, now: u64) -> String {
    let mut faults = Vec::new();
    for fault in record.evidence() {
        let finding = scrub::finding(fault.finding.clone());
        let state = if fault.is_open { "" } else { " (closed since)" };
        faults.push(format!(
            "{}  {}:{}  {}{state}",
            timestamp(fault.first_seen),
            finding.check,
            finding.code,
            finding.fact()
        ));
        let gpu = parts
            .gpus
            .iter()
            .find(|gpu| gpu.uuid.is_some() && gpu.uuid == finding.gpu);
        faults.extend(
            gpu.map(describe)
                .or(finding.gpu)
                .map(|gpu| format!("    GPU: {gpu}")),
        );
    }
    let events = &parts.history[parts.history.len().saturating_sub(EVENTS_SHOWN)..];
    let events = events
        .iter()
        .map(|it| format!("{}  {}  {}", timestamp(it.time), it.kind.name(), it.text));
    let machine = parts
        .machine
        .iter()
        .map(|(name, value)| format!("{name}: {}", one_line(value, 200)));
    let sections = [
        ("Faults", faults),
        ("Machine", machine.collect()),
        ("GPUs", parts.gpus.iter().map(describe).collect()),
        ("Last events", events.collect()),
        ("Not in this bundle", parts.gaps.clone()),
    ];
    let mut text = format!(
        "Node {node}, {}, stage {}\n",
        timestamp(now),
        record.stage().name()
    );
    for (title, lines) in sections {
        text += &format!("\n{title}:\n");
        for line in lines
            .iter()
            .map(|line| line.trim_end())
            .chain(lines.is_empty().then_some("none"))
        {
            text += &format!("  {line}\n");
        }
    }
    text
}
