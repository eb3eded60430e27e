//! The GPU check: from what NVML reports to findings.

mod answers;
mod device;
mod fabric_health;
mod facts;
pub mod leftovers;
mod links;
pub mod metrics;
pub mod nvml;
mod pcie;
pub mod presence;
pub mod probe;
mod reset;
mod settings;
mod setup;
pub mod usage;

use std::collections::{BTreeMap, BTreeSet};

pub use facts::{
    Call, EccMode, End, Fabric, Facts, Gpu, Imex, Load, NvmlFailure, Pcie, PeerTraffic, Reading,
    Setup, Slot,
};
use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::lease::Lease;
use gpuwarden_policy::machine::Machine;
use gpuwarden_policy::pcie::Widths;
use gpuwarden_policy::text::{counted, distinct};
pub use links::have_all_joined;
pub use reset::resets;
use serde::{Deserialize, Serialize};
pub use settings::{DriverRule, Settings};

use crate::counters::Counters;

pub const CHECK: &str = "gpu";

/// What one run of the check leaves for the next, within one boot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    load: Load,
    counters: Counters,
    /// The PCI addresses of the GPUs that have answered.
    seen: BTreeSet<String>,
    /// The most links that each GPU has had up, by UUID.
    links: BTreeMap<String, usize>,
    /// For each GPU and cause of a slowdown, when the slowdown was first and last seen.
    slowed: BTreeMap<String, (u64, u64)>,
    /// The GPUs that need a reset, by UUID. The value is the id of the driver load if the volatile
    /// ECC count is the only sign of that need.
    needs_reset: BTreeMap<String, Option<String>>,
    /// The width of each GPU's PCIe link when it last ran at its full generation, by UUID.
    awake_widths: BTreeMap<String, u32>,
    /// A stamp of the fabric manager's file, and the version that it printed.
    fabric_manager: Option<(String, String)>,
    /// The links' widths in this run, for the node's inventory.
    #[serde(skip)]
    pub pcie_widths: Widths,
    /// The driver, the VBIOS and the power limit, from the last whole reading with no lease open.
    pub versions: BTreeMap<String, String>,
}

impl Memory {
    /// Forgets the faults seen before a repair. The counters' values stay, or old errors would look
    /// new.
    pub fn restart_counts(&mut self) {
        self.counters.restart_counts();
        self.seen.clear();
        self.links.clear();
        self.slowed.clear();
    }
}

/// What the node is expected to have, and the settings for judging it.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub settings: &'a Settings,
    pub machine: Option<&'a Machine>,
    /// The model of each GPU, from when the node had the most GPUs.
    pub remembered: &'a [String],
    pub pcie_past: &'a Widths,
    pub open_faults: &'a [Finding],
    pub leases: &'a [Lease],
    /// Seconds since 1970.
    pub now: u64,
}

impl Context<'_> {
    /// A job's settings may have switched links off, hidden a GPU or stopped the fabric manager.
    fn is_altered(&self) -> bool {
        let mut changes = self.leases.iter().map(|lease| &lease.changes);
        changes.any(|c| {
            !(c.module_options.is_empty() && c.stop_units.is_empty() && c.commands.is_empty())
        })
    }
}

/// `leftovers` holds the findings of [`leftovers::judge`], which take a call to Slurm.
pub fn judge(
    facts: &Facts,
    leftovers: Vec<Finding>,
    context: Context,
    memory: &mut Memory,
) -> Vec<Finding> {
    match facts.reading.end {
        End::Changing => {
            let message = "not read: a job's settings are being applied or undone";
            return vec![finding(Verdict::Skip, "changing", message)];
        }
        End::NoDriver => return presence::without_driver(facts, context, memory),
        _ => {}
    }
    if memory.load.id != facts.load.id || facts.load.at < memory.load.at {
        memory.load = facts.load.clone();
    }
    let gpus = &facts.reading.gpus;
    if facts.reading.end == End::Complete && context.leases.is_empty() && !facts.confined {
        memory.versions = versions(&facts.reading);
    }
    let mut findings = presence::judge(facts, context, memory);
    findings.extend(answers::judge_end(&facts.reading.end, context.settings));
    for gpu in gpus {
        let mut own = Vec::from_iter(answers::judge_refusals(gpu));
        own.extend(device::judge(gpu, context, memory));
        let title = presence::title(gpu, facts);
        findings.extend(own.into_iter().map(|finding| finding.about(&title)));
    }
    let links = links::judge(facts, context, memory);
    findings.extend(links.findings);
    findings.extend(pcie::judge(gpus, context, memory));
    let is_settling = context.settings.is_settling(memory.load.at, context.now);
    findings.extend(setup::judge(facts, context, is_settling));
    findings.extend(judge_driver(&facts.reading, context.settings));
    findings.extend(leftovers);

    let read: Vec<&Gpu> = gpus.iter().filter(|gpu| gpu.unopened.is_none()).collect();
    if Verdict::of(&findings) > Verdict::Warn {
        return findings;
    }
    // A pass can undrain the node, so there is none unless every GPU was seen.
    let closing = if presence::is_confined(facts) {
        let count = counted(read.len(), "GPU");
        let message = format!("only {count} can be read from here, as inside a job");
        finding(Verdict::Skip, "hidden", message)
    } else if read.is_empty() {
        presence::no_gpu()
    } else if links.starting {
        let message = "NVLink is still coming up after a load of the driver";
        finding(Verdict::Skip, "starting", message)
    } else {
        let driver = facts.reading.driver.as_deref().unwrap_or("unknown");
        let message = format!("{}, driver {driver}", counted(read.len(), "GPU"));
        finding(Verdict::Pass, "healthy", message)
    };
    findings.push(closing);
    findings.extend(unsupported(&read));
    findings
}

fn versions(reading: &Reading) -> BTreeMap<String, String> {
    let of_gpus =
        |value: fn(&Gpu) -> Option<String>| distinct(reading.gpus.iter().filter_map(value));
    let all = [
        ("driver", reading.driver.clone()),
        ("vbios", of_gpus(|gpu| gpu.vbios.clone())),
        (
            "power_limit",
            of_gpus(|gpu| Some(format!("{:.0} W", gpu.power_limit_watts?))),
        ),
    ];
    let known = all
        .into_iter()
        .filter_map(|(key, value)| Some((key.to_owned(), value?)));
    known.collect()
}

fn judge_driver(reading: &Reading, settings: &Settings) -> Option<Finding> {
    let rule = settings.driver.as_ref()?;
    if reading.end != End::Complete {
        return None;
    }
    let version = reading.driver.as_deref().unwrap_or("unknown");
    let verdict = match rule.accepts(version) {
        Some(true) => return None,
        Some(false) => Verdict::Fail,
        None => Verdict::Error,
    };
    let message = format!("NVIDIA driver is {version}, not {rule}");
    let advice = "Install the driver that gpu.driver asks for and reboot, or correct that key.";
    Some(
        finding(verdict, "driver-version", message)
            .diagnose(Advice::software(Remedy::None, advice)),
    )
}

fn unsupported(gpus: &[&Gpu]) -> Option<Finding> {
    type Has = fn(&Gpu) -> bool;
    let features: [(&str, Has); 11] = [
        ("ECC", |gpu| gpu.ecc_uncorrectable_volatile.is_some()),
        ("row remapping", |gpu| {
            gpu.remap_failed.is_some() || gpu.retired_pages.is_some()
        }),
        ("SRAM threshold", |gpu| {
            gpu.sram_threshold_exceeded.is_some()
        }),
        ("recovery action", |gpu| gpu.recovery_action.is_some()),
        ("NVLink", |gpu| gpu.nvlinks.is_some()),
        ("NVLink errors", |gpu| {
            gpu.nvlink_retries.is_some() || gpu.nvlinks.as_ref().is_none_or(Vec::is_empty)
        }),
        ("fabric state", |gpu| gpu.fabric.is_some()),
        ("slowdown", |gpu| gpu.clock_reasons.is_some()),
        ("PCIe width", |gpu| gpu.pcie.is_some()),
        ("PCIe replays", |gpu| gpu.pcie_replays.is_some()),
        ("processes", |gpu| gpu.compute_pids.is_some()),
    ];
    let lacking = features
        .iter()
        .filter(|(_, has)| !gpus.iter().all(|gpu| has(gpu)));
    let names: Vec<&str> = lacking.map(|(name, _)| *name).collect();
    let message = format!("not reported by every GPU: {}", names.join(", "));
    (!names.is_empty()).then(|| finding(Verdict::Skip, "not-supported", message))
}

fn finding(verdict: Verdict, code: &str, message: impl AsRef<str>) -> Finding {
    Finding::new(CHECK, verdict, code, message)
}

fn fail<'a>(code: &str, message: impl AsRef<str>, advice: impl Into<Advice<'a>>) -> Finding {
    finding(Verdict::Fail, code, message).diagnose(advice)
}

fn warn<'a>(code: &str, message: impl AsRef<str>, advice: impl Into<Advice<'a>>) -> Finding {
    finding(Verdict::Warn, code, message).diagnose(advice)
}

fn error<'a>(code: &str, message: impl AsRef<str>, advice: impl Into<Advice<'a>>) -> Finding {
    finding(Verdict::Error, code, message).diagnose(advice)
}
