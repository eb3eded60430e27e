//! A trace's faults, the findings that stand for them, and what cures each.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use gpuwarden_policy::config::RepairStep;
use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use serde::Deserialize;

pub const START: u64 = 1_800_000_000;

/// The share of the curable kinds that a step only hides, and for how many seconds.
const HIDDEN: f64 = 0.15;
pub const HIDDEN_FOR: u64 = 6 * 3600;

#[derive(Deserialize)]
struct Entry {
    node_id: String,
    /// In days.
    event_time: f64,
    event_type: EntryType,
    fault_type: Kind,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "snake_case")]
enum EntryType {
    FaultStart,
    FaultEnd,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "PascalCase")]
struct Kind {
    class: String,
    desc: String,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cure {
    By(RepairStep),
    /// Any step hides it for a while.
    OnlyHidden,
    Person,
}

#[derive(Clone, Debug)]
pub struct Fault {
    pub start: u64,
    /// When a person had put it right.
    pub end: u64,
    pub finding: Finding,
    pub cure: Cure,
}

impl Fault {
    pub fn has_step(&self) -> bool {
        matches!(self.finding.remedy, Remedy::ResetGpu | Remedy::Reboot)
    }
}

/// The kinds that gpuwarden has no check for count as soft failures of a site's own command.
fn finding(kind: &Kind, node: usize) -> Finding {
    use Remedy::{Reboot, Replace, ResetGpu};
    let found = |check, code, remedy| {
        Finding::new(check, Verdict::Fail, code, &kind.desc).diagnose(Advice::hardware(remedy, ""))
    };
    let has = |words: &[&str]| words.iter().any(|word| kind.desc.contains(word));
    let mut finding = match &*kind.class {
        "GPU" if has(&["DBE"]) => found("gpu", "ecc-uncorrectable", ResetGpu).hard().event(),
        "GPU" if has(&["xid"]) => found("gpu", "xid", ResetGpu).hard().event(),
        "GPU" if has(&["Lost", "not found", "unknow error"]) => found("gpu", "lost", Reboot).hard(),
        "GPU" if has(&["Timeout"]) => found("gpu", "hung", Reboot),
        "GPU" if has(&["P2P", "link width"]) => found("gpu", "slow", Reboot),
        "GPU" if has(&["Corruption"]) => found("gpu", "wrong-values", Replace).hard(),
        "NIC" if has(&["Lost"]) => found("network", "missing", Reboot),
        "NIC" | "Parameter Plane Cable" => found("network", "down", Remedy::None),
        _ => found("command", "failed", Remedy::None),
    };
    // The trace does not say which GPU, so each node's faults are all on the same one.
    finding.gpu = (kind.class == "GPU").then(|| format!("GPU-{node}"));
    finding
}

/// Each node's faults. `cured` is the share of those with a reset or reboot as their remedy that one cures.
pub fn read(text: &str, nodes: usize, cured: f64) -> Result<Vec<Vec<Fault>>> {
    let mut entries: Vec<Entry> = serde_json::from_str(text.trim_start_matches('\u{feff}'))?;
    entries.sort_by(|a, b| a.event_time.total_cmp(&b.event_time));
    let last = entries.last().context("it is empty")?.event_time;
    ensure!(
        entries[0].event_time >= 0.0 && last <= 3660.0,
        "its times are not days within ten years"
    );
    let time = |days: f64| START + (days * 86_400.0) as u64;
    let (mut places, mut random) = (BTreeMap::new(), fastrand::Rng::with_seed(1));
    let mut all: Vec<Vec<(&Kind, Fault)>> = vec![Vec::new(); nodes];
    for entry in &entries {
        let next = places.len();
        let node = *places.entry(&entry.node_id).or_insert(next);
        let own = all
            .get_mut(node)
            .with_context(|| format!("it has more than {nodes} nodes"))?;
        if entry.event_type == EntryType::FaultEnd {
            let open = own
                .iter_mut()
                .find(|(kind, fault)| **kind == entry.fault_type && fault.end == u64::MAX);
            open.into_iter()
                .for_each(|(_, fault)| fault.end = time(entry.event_time));
            continue;
        }
        let (finding, draw, needs_reboot) = (
            finding(&entry.fault_type, node),
            random.f64(),
            random.u8(..4) == 0,
        );
        let cure = match finding.remedy {
            Remedy::None | Remedy::Replace => Cure::Person,
            Remedy::ResetGpu if draw < cured && !needs_reboot => Cure::By(RepairStep::Reset),
            _ if draw < cured => Cure::By(RepairStep::Reboot),
            _ if draw >= 1.0 - HIDDEN => Cure::OnlyHidden,
            _ => Cure::Person,
        };
        own.push((
            &entry.fault_type,
            Fault {
                start: time(entry.event_time),
                end: u64::MAX,
                finding,
                cure,
            },
        ));
    }
    let close = |(_, fault): (&Kind, Fault)| Fault {
        end: fault.end.min(time(last)),
        ..fault
    };
    Ok(all
        .into_iter()
        .map(|own| own.into_iter().map(close).collect())
        .collect())
}
