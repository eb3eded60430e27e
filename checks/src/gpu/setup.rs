//! Settings of the GPUs and of the node that cost speed or safety. A site may have chosen any of
//! them, so they only warn, and `gpu.ignore` silences them.
//!
//! Each has a subject of its own. A lasting warning about a GPU would keep that GPU's faults from
//! ever counting as passed.

use std::collections::BTreeSet;

use gpuwarden_policy::finding::{Advice, Finding, Remedy};
use gpuwarden_policy::text::distinct;

use super::facts::{Imex, Setup};
use super::settings::SetupCode;
use super::{Context, End, Facts, Gpu, warn};

type Warning = (&'static str, String, Advice<'static>);

pub(super) fn judge(facts: &Facts, context: Context, is_settling: bool) -> Vec<Finding> {
    if facts.reading.end != End::Complete {
        return Vec::new();
    }
    let (gpus, setup) = (&facts.reading.gpus[..], &facts.setup);
    let is_steady = !context.is_altered() && !is_settling;
    let all = [
        (
            SetupCode::EccOff,
            ecc(gpus).filter(|_| !context.is_altered()),
        ),
        (SetupCode::PowerLimit, power(gpus, context)),
        (SetupCode::Acs, acs(facts)),
        (SetupCode::Iommu, iommu(facts)),
        (
            SetupCode::PeerMemory,
            peer_memory(gpus, setup).filter(|_| is_steady),
        ),
        (SetupCode::FabricManagerVersion, manager(facts)),
        (SetupCode::FabricClique, clique(gpus).filter(|_| is_steady)),
        (SetupCode::Imex, imex(setup).filter(|_| is_steady)),
    ];
    let finding = |(code, warning): (SetupCode, Option<Warning>)| {
        let (subject, message, advice) = warning?;
        let is_wanted = !context.settings.ignore.contains(&code);
        is_wanted.then(|| warn(&code.name(), message, advice).about(subject))
    };
    all.into_iter().filter_map(finding).collect()
}

/// "GPU 3", or "GPUs 0, 1". `None` if there is none.
fn named<'a>(gpus: impl IntoIterator<Item = &'a Gpu>) -> Option<String> {
    match &Vec::from_iter(gpus.into_iter().map(|gpu| gpu.index.to_string()))[..] {
        [] => None,
        [one] => Some(format!("GPU {one}")),
        many => Some(format!("GPUs {}", many.join(", "))),
    }
}

fn ecc(gpus: &[Gpu]) -> Option<Warning> {
    // Workstation GPUs come with ECC off.
    let modes = gpus
        .iter()
        .filter_map(|gpu| Some((gpu, gpu.ecc.filter(|ecc| ecc.by_default)?)));
    let off = modes
        .clone()
        .filter(|(_, ecc)| !ecc.now)
        .map(|(gpu, _)| gpu);
    let going = modes.filter(|(_, ecc)| !ecc.pending).map(|(gpu, _)| gpu);
    let message = match named(off) {
        Some(gpus) => format!("is off on {gpus}"),
        None => format!(
            "will be off on {} after the next reset or reboot",
            named(going)?
        ),
    };
    let advice = "Without ECC, memory errors corrupt data unseen. Run `nvidia-smi -e 1`, and reboot if it is off now.";
    Some(("ECC", message, Advice::config(advice)))
}

fn power(gpus: &[Gpu], context: Context) -> Option<Warning> {
    let mut changes = context.leases.iter().map(|lease| &lease.changes);
    if changes.any(|c| c.power_limit_watts.is_some() || !c.commands.is_empty()) {
        return None;
    }
    let shortfall = |gpu: &Gpu| {
        let siblings = gpus.iter().filter(|other| other.model == gpu.model);
        let highest = siblings
            .filter_map(|other| other.power_limit_watts)
            .reduce(f64::max);
        let standards = match context.settings.power_limit_watts {
            Some(watts) => vec![(Some(f64::from(watts)), "gpu.power_limit_watts is")],
            None => vec![
                (gpu.default_power_limit_watts, "the default is"),
                (highest, "other GPUs have"),
            ],
        };
        let own = gpu.power_limit_watts?;
        let mut known = standards
            .into_iter()
            .filter_map(|(watts, source)| Some((watts?, source)));
        let (wanted, source) = known.find(|(wanted, _)| own + 1.0 < *wanted)?;
        Some((own, wanted, source))
    };
    let low = gpus.iter().filter(|gpu| shortfall(gpu).is_some());
    let lowest = gpus
        .iter()
        .filter_map(shortfall)
        .min_by(|a, b| a.0.total_cmp(&b.0));
    let (own, wanted, source) = lowest?;
    let message = format!(
        "is down to {own:.0} W on {}, and {source} {wanted:.0} W",
        named(low)?
    );
    let advice = "Set it with `nvidia-smi -pl`, or look for a cap in the BMC. If it is meant, set gpu.power_limit_watts.";
    Some(("the power limit", message, Advice::config(advice)))
}

fn acs(facts: &Facts) -> Option<Warning> {
    let ports = &facts.reading.peer_traffic.redirected_at;
    let more = match ports.len() {
        0 | 1 => String::new(),
        count => format!(" and {} more", count - 1),
    };
    let message = format!(
        "sends GPUDirect traffic through the CPU, at bridge {}{more}",
        ports.first()?
    );
    let advice = "See ACSCtl in `lspci -vv`. Turn ACS off in the BIOS, or at each boot with `setpci -s BRIDGE ECAP_ACS+6.w=0`.";
    Some(("PCIe ACS", message, Advice::config(advice)))
}

fn iommu(facts: &Facts) -> Option<Warning> {
    let message = "translates the GPUs' addresses, which slows or breaks GPUDirect".to_owned();
    let advice = Advice::config("Boot with iommu=pt, or turn the IOMMU (VT-d, AMD-Vi) off.");
    (facts.reading.peer_traffic.is_translated).then_some(("the IOMMU", message, advice))
}

fn peer_memory(gpus: &[Gpu], setup: &Setup) -> Option<Warning> {
    let message = "is not loaded, so GPUDirect RDMA is off and traffic between nodes goes through the host's memory";
    let advice = Advice::software(
        Remedy::None,
        "Load it at each boot; after an update of the adapters' driver it needs rebuilding. \
         NVIDIA's open kernel module needs none, as it has DMA-BUF.",
    );
    (setup.lacks_peer_memory && gpus.iter().any(Gpu::is_on_baseboard))
        .then(|| ("nvidia_peermem", message.to_owned(), advice))
}

fn manager(facts: &Facts) -> Option<Warning> {
    let (own, driver) = (
        facts.setup.fabric_manager.as_ref()?,
        facts.reading.driver.as_ref()?,
    );
    let message = format!("is version {own}, and will not start with the loaded driver {driver}");
    let advice = Advice::software(
        Remedy::None,
        "Install the fabric manager of the driver's version. If both were upgraded, reboot.",
    );
    (own != driver).then_some(("the fabric manager", message, advice))
}

/// Clique ids mean nothing by themselves: healthy racks have 2 and 32766.
fn clique(gpus: &[Gpu]) -> Option<Warning> {
    let joined = || {
        gpus.iter()
            .filter_map(|gpu| gpu.fabric.filter(|fabric| fabric.has_joined()))
    };
    let cliques = BTreeSet::from_iter(joined().map(|fabric| (fabric.cluster, fabric.clique)));
    if cliques.len() < 2 || !joined().any(|fabric| fabric.spans_nodes()) {
        return None;
    }
    let ids = distinct(joined().map(|fabric| fabric.clique.to_string()))?;
    let message = format!(
        "is not the same for all GPUs ({ids}), so they cannot all use NVLink to each other"
    );
    let advice = "Compare Fabric in `nvidia-smi -q` for each GPU, and the rack's NVLink partitions. A GPU joins a new partition when it is reset.";
    Some(("the NVLink clique", message, Advice::config(advice)))
}

fn imex(setup: &Setup) -> Option<Warning> {
    const LOCAL: Advice = Advice::software(
        Remedy::None,
        "Jobs cannot use NVLink between nodes without it. See `systemctl status nvidia-imex`.",
    );
    const PEERS: Advice = Advice::peer(
        "Jobs cannot use NVLink between nodes until it is. `nvidia-imex-ctl -N` shows which nodes it waits for.",
    );
    let (message, advice) = match &setup.imex {
        Imex::Unused | Imex::Ready => return None,
        Imex::Stopped => ("is enabled, and not running".to_owned(), LOCAL),
        Imex::NotReady(state) => (format!("is not ready: {state}"), PEERS),
        Imex::Silent(why) => (format!("does not tell its state: {why}"), LOCAL),
    };
    Some(("IMEX", message, advice))
}
