//! What one GPU says about its memory, its clocks and its error counters.

use gpuwarden_policy::finding::{Advice, Finding, Remedy};
use gpuwarden_policy::text::counted;

use super::nvml::*;
use super::settings::MOST_RETIRED_PAGES;
use super::{Context, Gpu, Memory, fail, warn};

const REPLACE: Advice = Advice::hardware(
    Remedy::Replace,
    "Run NVIDIA's field diagnostic, and have the GPU replaced.",
);
const RESET: Advice = Advice::hardware(
    Remedy::ResetGpu,
    "Reset the GPU once it is idle, or reboot.",
);

/// Two slowed readings more than this many seconds apart do not count as one continuous slowdown.
const LONGEST_GAP: u64 = 3600;

pub(super) fn judge(gpu: &Gpu, context: Context, memory: &mut Memory) -> Vec<Finding> {
    let mut findings = wear(gpu, context);
    findings.extend(gpu.recovery_action.and_then(recovery));
    // History is kept by UUID, because an index can pass to another GPU.
    if let Some(uuid) = &gpu.uuid {
        findings.extend(ecc(gpu, uuid, context, memory));
        findings.extend(slowdown(gpu, uuid, context, memory));
        findings.extend(error_rates(gpu, uuid, context, memory));
    }
    findings
}

fn ecc(gpu: &Gpu, uuid: &str, context: Context, memory: &mut Memory) -> Option<Finding> {
    let mut growth = |name: &str, epoch: &str, count: u64| {
        let key = format!("{uuid} {name}");
        memory.counters.read(&key, epoch, count, context.now).latest
    };
    // The volatile count starts at 0, so all of a first reading is new. A driver reload clears it,
    // so the aggregate count is read too.
    let volatile = gpu.ecc_uncorrectable_volatile;
    let volatile = volatile.map(|count| growth("ecc", &memory.load.id, count).unwrap_or(count));
    let aggregate = gpu.ecc_uncorrectable_aggregate;
    let aggregate = aggregate.and_then(|count| growth("lifetime ecc", "", count));
    let new = volatile.max(aggregate).filter(|new| *new > 0)?;
    let message = format!("had {}", counted(new, "uncorrectable ECC error"));
    let advice = Advice::hardware(
        Remedy::ResetGpu,
        "Reset the GPU or reboot, so that the bad memory is taken out of use, then run \
                  `dcgmi diag -r 3`. If it happens again, have the GPU replaced.",
    );
    Some(fail("ecc-uncorrectable", message, advice).hard().event())
}

fn wear(gpu: &Gpu, context: Context) -> Vec<Finding> {
    let mut findings = Vec::new();
    if gpu.remap_failed == Some(true) {
        findings.push(fail("remap-failed", "failed to remap a bad memory row", REPLACE).hard());
    }
    if gpu.sram_threshold_exceeded == Some(true) {
        let message = "is over NVIDIA's threshold of SRAM errors";
        findings.push(fail("sram-threshold", message, REPLACE).hard());
    }
    if gpu.unrepairable_memory == Some(true) {
        let message = "has bad memory that it cannot repair";
        findings.push(fail("memory-unrepairable", message, REPLACE).hard());
    }
    let limit = context.settings.retired_pages.get();
    if let Some(pages) = gpu.retired_pages.filter(|pages| *pages >= limit) {
        let message = format!(
            "has {}, limit {limit}",
            counted(pages, "retired memory page")
        );
        findings.push(Finding {
            // A hard fault ignores the drain budget, so a limit that the site has lowered gives a
            // soft one.
            hard: pages >= MOST_RETIRED_PAGES,
            ..fail("retired-pages", message, REPLACE)
        });
    }
    if gpu.remap_pending == Some(true) {
        findings.push(warn(
            "remap-pending",
            "has a memory row waiting to be remapped",
            RESET,
        ));
    }
    if gpu.retirement_pending == Some(true) {
        let message = "has a memory page waiting to be retired";
        findings.push(warn("retirement-pending", message, RESET));
    }
    if gpu.repair_pending == Some(true) {
        let message = "has a memory channel or a TPC waiting to be exchanged for a spare";
        let advice = Advice::hardware(Remedy::Reboot, "Reboot the node once it is idle.");
        findings.push(warn("repair-pending", message, advice));
    }
    findings
}

fn recovery(action: u64) -> Option<Finding> {
    let needs = |what: &str, advice| {
        fail(
            "recovery-action",
            format!("needs {what}, says the driver"),
            advice,
        )
        .hard()
    };
    let suggests = |what: &str, advice| {
        warn(
            "recovery-advised",
            format!("needs {what}, says the driver"),
            advice,
        )
    };
    Some(match action {
        GPU_RECOVERY_ACTION_NONE => return None,
        GPU_RECOVERY_ACTION_GPU_RESET => needs("a reset", RESET),
        GPU_RECOVERY_ACTION_DRAIN_AND_RESET => needs("a reset once its work has ended", RESET),
        GPU_RECOVERY_ACTION_BUS_RESET => needs(
            "a reset of its PCIe bus",
            Advice::hardware(Remedy::Reboot, "Reboot the node."),
        ),
        GPU_RECOVERY_ACTION_NODE_REBOOT => needs(
            "a reboot of the node",
            Advice::hardware(Remedy::Reboot, "Reboot the node."),
        ),
        GPU_RECOVERY_ACTION_SYSTEM_REBOOT => needs(
            "a reboot of the system",
            Advice::hardware(Remedy::Reboot, "Power-cycle the node."),
        ),
        GPU_RECOVERY_ACTION_DRAIN_P2P => suggests(
            "its peer-to-peer traffic stopped",
            Advice::hardware(
                Remedy::None,
                "End the jobs that use NVLink. The driver then says what else it needs.",
            ),
        ),
        GPU_RECOVERY_ACTION_RECOVER_IMEX_DOMAIN => suggests(
            "its IMEX domain recovered",
            Advice::peer("Look at nvidia-imex on every node of the domain."),
        ),
        _ => suggests(
            &format!("recovery action {action}"),
            Advice::unknown(
                Remedy::None,
                "This action is newer than gpuwarden. `nvidia-smi -q` names it.",
            ),
        ),
    })
}

fn slowdown(gpu: &Gpu, uuid: &str, context: Context, memory: &mut Memory) -> Option<Finding> {
    const COOLING: Advice = Advice::hardware(
        Remedy::None,
        "Check the fans or the coolant, the inlet temperature and the heat sink.",
    );
    const POWER: Advice = Advice::hardware(
        Remedy::None,
        "Check the power supplies and their feeds, and read the BMC's event log.",
    );
    const EITHER: Advice = Advice::hardware(
        Remedy::None,
        "Check the cooling and the power supplies, and read the BMC's event log.",
    );
    type Judge = fn(&'static str, String, Advice<'static>) -> Finding;
    // The first two causes cut the clocks by half or more, so they fail. `HW_SLOWDOWN` is also set
    // while a clock changes, so it only warns.
    let causes: [(u64, Judge, &str, &str, Advice); 4] = [
        (
            HW_POWER_BRAKE_SLOWDOWN,
            fail,
            "power-brake",
            "the power brake",
            POWER,
        ),
        (
            HW_THERMAL_SLOWDOWN,
            fail,
            "overheated",
            "overheating",
            COOLING,
        ),
        (HW_SLOWDOWN, warn, "slowdown", "its hardware", EITHER),
        (
            SW_THERMAL_SLOWDOWN,
            warn,
            "slowdown",
            "its temperature",
            COOLING,
        ),
    ];
    let (reasons, now) = (gpu.clock_reasons?, context.now);
    let mut gravest = None;
    for (bit, judge, code, cause, advice) in causes {
        let key = format!("{uuid} {bit}");
        let before = memory.slowed.remove(&key);
        if reasons & bit == 0 {
            continue;
        }
        let before = before.filter(|(_, last)| (*last..last + LONGEST_GAP).contains(&now));
        let since = before.map_or(now, |(since, _)| since);
        memory.slowed.insert(key, (since, now));
        if before.is_some() && now - since >= context.settings.slowdown.0.as_secs() {
            let message = format!("has been slowed by {cause} for {} min", (now - since) / 60);
            gravest.get_or_insert(judge(code, message, advice));
        }
    }
    gravest
}

fn error_rates(gpu: &Gpu, uuid: &str, context: Context, memory: &mut Memory) -> Vec<Finding> {
    const PCIE: Advice = Advice::hardware(Remedy::None, "Have the GPU and its riser reseated.");
    const NVLINK: Advice = Advice::hardware(
        Remedy::None,
        "`nvidia-smi nvlink -e` shows which link. Have it or its bridge looked at.",
    );
    const MEMORY: Advice = Advice::hardware(
        Remedy::ResetGpu,
        "No data was lost. Reset the GPU once it is idle, and have it replaced if the errors go on.",
    );
    let settings = context.settings;
    // A link that comes up adds its old errors to the sum, so counting restarts when the links change.
    let over_links = format!("{} {:?}", memory.load.id, gpu.nvlinks);
    let mut findings = Vec::new();
    let mut rate = |code, noun, epoch: &str, count: Option<u64>, limit: u64, advice| {
        let Some(count) = count else { return };
        let key = format!("{uuid} {code}");
        let growth = memory.counters.read(&key, epoch, count, context.now);
        if growth.steps > 1 && growth.last_hour >= limit {
            let message = format!(
                "had {} {noun} within an hour, limit {limit}",
                growth.last_hour
            );
            findings.push(warn(code, message, advice));
        }
    };
    rate(
        "ecc-corrected",
        "corrected ECC errors",
        &memory.load.id,
        gpu.ecc_correctable_volatile,
        settings.ecc_corrected_per_hour.get(),
        MEMORY,
    );
    let limit = settings.pcie_replays_per_hour.get();
    rate(
        "pcie-replays",
        "PCIe replays",
        &memory.load.id,
        gpu.pcie_replays,
        limit,
        PCIE,
    );
    let limit = settings.nvlink_retries_per_hour.get();
    rate(
        "nvlink-retries",
        "NVLink retries",
        &over_links,
        gpu.nvlink_retries,
        limit,
        NVLINK,
    );
    let (count, limit) = (
        gpu.nvlink_crc_errors,
        settings.nvlink_crc_errors_per_hour.get(),
    );
    rate(
        "nvlink-crc",
        "NVLink CRC errors",
        &over_links,
        count,
        limit,
        NVLINK,
    );
    findings
}
