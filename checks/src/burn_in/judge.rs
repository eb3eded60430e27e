//! The verdict on a burn-in: what only load shows.

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};

use super::{GpuLoad, Load, Settings};
use crate::gpu::Gpu;
use crate::gpu::nvml::{
    HW_POWER_BRAKE_SLOWDOWN, HW_SLOWDOWN, HW_THERMAL_SLOWDOWN, SW_THERMAL_SLOWDOWN,
};

pub const CHECK: &str = "accept";

const COOLING: Advice = Advice::hardware(
    Remedy::None,
    "Check the fans or the coolant, the inlet temperature and that GPU's heat sink.",
);
const POWER: Advice = Advice::hardware(
    Remedy::None,
    "Check the power supplies and their feeds, and read the BMC's event log.",
);

pub struct Slowdown {
    pub bit: u64,
    pub cause: &'static str,
    verdict: Verdict,
    advice: Advice<'static>,
}

/// The gravest first. A healthy GPU reaches its power cap under load, so that is not among them.
pub const SLOWDOWNS: [Slowdown; 4] = [
    Slowdown {
        bit: HW_POWER_BRAKE_SLOWDOWN,
        cause: "the power brake",
        verdict: Verdict::Fail,
        advice: POWER,
    },
    Slowdown {
        bit: HW_THERMAL_SLOWDOWN,
        cause: "overheating",
        verdict: Verdict::Fail,
        advice: COOLING,
    },
    Slowdown {
        bit: SW_THERMAL_SLOWDOWN,
        cause: "its temperature",
        verdict: Verdict::Warn,
        advice: COOLING,
    },
    Slowdown {
        bit: HW_SLOWDOWN,
        cause: "its hardware",
        verdict: Verdict::Warn,
        advice: POWER,
    },
];

pub struct Counter {
    pub name: &'static str,
    pub(super) read: fn(&Gpu) -> Option<u64>,
    advice: &'static str,
}

const NVLINK: &str =
    "`nvidia-smi nvlink -e` shows which link. Have it looked at if the count keeps growing.";

/// The GPU check itself fails a GPU for an uncorrectable error. These errors were all put right, so they warn.
pub const COUNTERS: [Counter; 4] = [
    Counter {
        name: "corrected ECC errors",
        read: |gpu| gpu.ecc_correctable_volatile,
        advice: "A few do no harm. Ask the vendor about a count that keeps growing.",
    },
    Counter {
        name: "PCIe replays",
        read: |gpu| gpu.pcie_replays,
        advice: "Have the GPU and its riser reseated.",
    },
    Counter {
        name: "NVLink retries",
        read: |gpu| gpu.nvlink_retries,
        advice: NVLINK,
    },
    Counter {
        name: "NVLink CRC errors",
        read: |gpu| gpu.nvlink_crc_errors,
        advice: NVLINK,
    },
];

/// The worst first. There is none for a node that showed nothing.
pub fn judge(load: &Load, settings: &Settings) -> Vec<Finding> {
    let mut findings = Vec::from_iter(load.seen.iter().map(|(finding, times)| {
        let mut finding = finding.clone();
        if finding.verdict == Verdict::Fail && *times < 2 && !finding.hard && !finding.event {
            finding.verdict = Verdict::Warn;
            finding.message += " (only once)";
        }
        finding
    }));
    for gpu in load.gpus.values() {
        let own = slowdown(gpu)
            .into_iter()
            .chain(lag(gpu, settings))
            .chain(growth(gpu));
        findings.extend(own.map(|finding| Finding {
            gpu: gpu.uuid.clone(),
            ..finding.about(&gpu.title)
        }));
    }
    findings.sort_by_key(|finding| std::cmp::Reverse(finding.verdict));
    findings
}

fn slowdown(gpu: &GpuLoad) -> Option<Finding> {
    SLOWDOWNS.iter().find_map(|slowdown| {
        let count = *gpu.slowed.get(slowdown.cause)?;
        // The lesser causes are also set for a moment while a clock changes.
        let least = if slowdown.verdict == Verdict::Fail {
            2
        } else {
            (gpu.readings / 20).max(2)
        };
        let message = format!(
            "was slowed by {} in {count} of {} readings under load",
            slowdown.cause, gpu.readings
        );
        (count >= least).then(|| {
            Finding::new(CHECK, slowdown.verdict, "throttled", message).diagnose(slowdown.advice)
        })
    })
}

fn lag(gpu: &GpuLoad, settings: &Settings) -> Option<Finding> {
    let limit = f64::from(settings.max_lag_percent.get());
    let (cold, warm) = gpu.lag_percent().filter(|(_, warm)| *warm > limit)?;
    let (code, message) = match cold > limit {
        true => (
            "gpu-lags",
            format!("takes {warm:.0}% longer than its siblings for a step, limit {limit}%"),
        ),
        false => (
            "falls-behind",
            format!(
                "falls behind as it warms: {warm:.0}% longer than its siblings for a step, {:.0}% at first, limit {limit}%",
                cold.max(0.0)
            ),
        ),
    };
    Some(Finding::new(CHECK, Verdict::Fail, code, message).diagnose(COOLING))
}

fn growth(gpu: &GpuLoad) -> impl Iterator<Item = Finding> {
    COUNTERS.iter().filter_map(|counter| {
        let message = format!(
            "had its {} grow by {} under load",
            counter.name,
            gpu.growth.get(counter.name)?
        );
        let finding = Finding::new(CHECK, Verdict::Warn, "errors-grew", message);
        Some(finding.diagnose(Advice::hardware(Remedy::None, counter.advice)))
    })
}
