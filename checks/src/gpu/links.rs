//! Whether the NVLinks are up, and the GPUs have joined their fabric.

use gpuwarden_policy::finding::{Advice, Finding, Remedy};

use super::nvml::*;
use super::{Context, End, Facts, Gpu, Memory, Slot, error, fabric_health, fail, warn};

const LINK: Advice = Advice::hardware(
    Remedy::Reboot,
    "See `nvidia-smi nvlink -s` and the kernel log, and reboot. If the link stays \
                    down, have the baseboard or the bridge looked at.",
);
const FABRIC: Advice = Advice::software(
    Remedy::Reboot,
    "See that nvidia-fabricmanager runs and has the driver's version, and read \
                      /var/log/fabricmanager.log.",
);

#[derive(Default)]
pub(super) struct Links {
    pub findings: Vec<Finding>,
    /// A link or the fabric is not up yet, but the driver was loaded too recently to call that a fault.
    pub starting: bool,
}

pub(super) fn judge(facts: &Facts, context: Context, memory: &mut Memory) -> Links {
    let mut links = Links::default();
    if facts.reading.end != End::Complete || context.is_altered() {
        return links;
    }
    let gpus = &facts.reading.gpus;
    let is_early = context.settings.is_settling(memory.load.at, context.now);
    // A link has two ends, so a GPU that is out of use takes links from its peers.
    let peer_is_out = facts.excluded > 0
        || facts.bus.iter().any(Slot::is_set_aside)
        || gpus.iter().any(|gpu| gpu.mig == Some(true));
    for gpu in gpus.iter().filter(|gpu| gpu.mig != Some(true)) {
        let mut may_pass = joining(gpu, facts.cold.contains(&gpu.index));
        if may_pass.is_none() && !peer_is_out {
            may_pass = count(gpu, gpus, context, memory);
        }
        let health = gpu.fabric.and_then(fabric_health::judge);
        links.starting |= is_early && may_pass.is_some();
        let own = [joined(gpu), may_pass.filter(|_| !is_early), health];
        let own = own.into_iter().flatten();
        links
            .findings
            .extend(own.map(|finding| finding.about(gpu.title())));
    }
    links
}

/// Also false for GPUs that report no fabric state, such as those before Hopper.
pub fn have_all_joined(gpus: &[Gpu]) -> bool {
    let has_joined = |gpu: &Gpu| gpu.fabric.is_some_and(|fabric| !fabric.is_joining());
    !gpus.is_empty() && gpus.iter().all(has_joined)
}

fn joining(gpu: &Gpu, is_cold: bool) -> Option<Finding> {
    let state = match gpu.fabric?.state {
        GPU_FABRIC_STATE_NOT_STARTED => "not started",
        GPU_FABRIC_STATE_IN_PROGRESS => "still in progress",
        _ => return None,
    };
    if is_cold {
        return Some(error(
            "cold-start",
            format!("was started by this check, and joining the NVLink fabric is {state}"),
            Advice::config(
                "Enable nvidia-persistenced. Without it every reading starts the GPU afresh, so a slow start looks like a broken fabric.",
            ),
        ));
    }
    Some(fail(
        "fabric",
        format!("has not joined the NVLink fabric: {state}"),
        FABRIC,
    ))
}

fn joined(gpu: &Gpu) -> Option<Finding> {
    let fabric = gpu.fabric?;
    let unclear = |message: String| Some(warn("fabric-unclear", message, FABRIC));
    match (fabric.state, fabric.status) {
        (GPU_FABRIC_STATE_COMPLETED, 0) => None,
        // A degraded GPU gives this status, but it has other causes too, so it only warns.
        (GPU_FABRIC_STATE_COMPLETED, ERROR_NOT_SUPPORTED) => {
            unclear("made no attempt to join the NVLink fabric".into())
        }
        (GPU_FABRIC_STATE_COMPLETED, status) => {
            let message = format!("failed to join the NVLink fabric: status {status}");
            Some(fail("fabric", message, FABRIC))
        }
        (state, _) if state > GPU_FABRIC_STATE_COMPLETED => unclear(format!(
            "is in fabric state {state}, which is newer than gpuwarden"
        )),
        _ => None,
    }
}

fn count(gpu: &Gpu, all: &[Gpu], context: Context, memory: &mut Memory) -> Option<Finding> {
    let up = gpu.nvlinks.as_ref()?.len();
    let most = memory.links.entry(gpu.uuid.clone()?).or_default();
    *most = up.max(*most);
    let short = |of: usize, source: &str| format!("has {up} of {of} NVLinks up ({source})");
    // `gpu.nvlinks` overrides the comparisons below, so that a site can accept a link that is down.
    if let Some(wanted) = context.settings.nvlinks {
        return (up < wanted).then(|| fail("nvlink-down", short(wanted, "gpu.nvlinks"), LINK));
    }
    if up < *most {
        return Some(fail(
            "nvlink-down",
            short(*most, "as earlier in this boot"),
            LINK,
        ));
    }
    let siblings = all.iter().filter(|other| other.model == gpu.model);
    let best = siblings
        .filter_map(|other| Some(other.nvlinks.as_ref()?.len()))
        .max()?;
    // A PCIe card without a bridge normally has no link up, but a GPU on a baseboard should have.
    (up < best && (up > 0 || gpu.is_on_baseboard()))
        .then(|| warn("nvlink-uneven", short(best, "as on other GPUs here"), LINK))
}
