//! What keeps an nvperf job from getting the profiling counters, or lets another job read them.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use gpuwarden_host::slurm::conf::Release;
use gpuwarden_policy::constraint::NVPERF;
use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::lease::nvperf::Method;

use super::{Case, ConfigState, Gpus, Holder, Slurm, Unseen, fail, or_else, pass, warn};

/// The releases whose slurmd keeps NVML started once it has detected the GPUs.
const KEEPS_NVML: RangeInclusive<Release> = Release(23, 2)..=Release(25, 5);

/// Whether Slurm keeps a job off the GPUs of the node's other jobs.
pub fn is_isolated(slurm: &Slurm, host: &str) -> Result<bool, Unseen> {
    let node = slurm.nodes.as_ref().ok().and_then(|nodes| nodes.get(host));
    if node.is_some_and(|node| node.exclusive) || slurm.settings.has("SelectType", "linear") {
        return Ok(true);
    }
    if !slurm.settings.has("TaskPlugin", "cgroup") {
        return Ok(false);
    }
    let cgroup = slurm.cgroup.as_ref().map_err(Unseen::clone)?;
    Ok(cgroup.is_on("ConstrainDevices") && !cgroup.has("CgroupPlugin", "disabled"))
}

pub(super) fn judge(case: &Case) -> Vec<Finding> {
    let gpus = match &case.facts.gpus {
        _ if case.facts.config != ConfigState::Loaded => return Vec::new(),
        Some(Ok(gpus)) if case.slurm.is_node && case.offers(NVPERF) => gpus,
        _ => return Vec::new(),
    };
    let mut findings = match (case.config.settings.nvperf.method, gpus.has_capability) {
        _ if gpus.counters_open => vec![pass(
            "nvperf",
            "the profiling counters are open, so nvperf only stops the collectors",
        )],
        (Method::Capability, false) => vec![fail(
            "no-capability",
            "nvperf.method is \"capability\", which this driver lacks, so nvperf jobs are refused",
            "Set nvperf.method = \"auto\", or install driver R610 or later.",
        )],
        (Method::Auto | Method::Capability, true) => vec![pass(
            "nvperf",
            "nvperf grants the driver's capability, with no reload",
        )],
        _ if gpus.is_on_grace => vec![fail(
            "no-reload",
            "the driver is never reloaded on Grace, so nvperf jobs are refused",
            "Use driver R610 or later with nvperf.method = \"auto\", or open the counters at boot.",
        )],
        _ => or_else(
            obstacles(case, gpus),
            pass(
                "nvperf",
                "nvperf reloads the driver, and nothing is known to hold it",
            ),
        ),
    };
    findings.push(isolation(case));
    findings
}

fn isolation(case: &Case) -> Finding {
    let whole_node = case.config.settings.offered_constraints()[NVPERF].whole_node;
    match is_isolated(case.slurm, &case.facts.host) {
        Ok(true) => pass("devices", "Slurm keeps jobs off each other's GPUs"),
        _ if whole_node == Some(true) => {
            pass("devices", "an nvperf job must have the node to itself")
        }
        Err(unseen) => unseen.finding("cgroup.conf"),
        Ok(false) => warn(
            "devices-unconstrained",
            "any job can open any GPU, so another job may read an nvperf job's counters or block its reload",
            "Set ConstrainDevices=yes in cgroup.conf and add task/cgroup to TaskPlugin, or set constraints.nvperf.whole_node = true.",
        ),
    }
}

fn obstacles(case: &Case, gpus: &Gpus) -> Vec<Finding> {
    let mut findings = slurm_settings(case);
    match &gpus.holders {
        Some(holders) => {
            let is_explained = findings
                .iter()
                .any(|finding| finding.code == "autodetect-nvml");
            findings.extend(remaining_holders(case, holders, is_explained));
        }
        None => {
            let why = "other users' processes are hidden".to_owned();
            findings.push(Unseen::Denied(why).finding("what holds the driver"));
        }
    }
    findings.extend(gpus.other_driver.as_ref().map(|(loaded, installed)| {
        let message = format!(
            "driver {loaded} is loaded but {installed} is installed, so nvperf jobs are refused"
        );
        warn("driver-differs", message, "Reboot the node.")
    }));
    findings
}

fn no_nvml(release: Option<Release>) -> &'static str {
    match release >= Some(Release(24, 11)) {
        true => "Set AutoDetect=nvidia in gres.conf, and restart slurmd.",
        false => "Set AutoDetect=off in gres.conf, list the GPUs with File=, and restart slurmd.",
    }
}

/// Slurm loads NVML only with `AutoDetect=nvml`.
fn slurm_settings(case: &Case) -> Vec<Finding> {
    let (settings, uses_nvml) = (
        case.settings,
        case.slurm.gres.as_ref().is_ok_and(|gres| gres.uses_nvml()),
    );
    let Some(release) = case
        .slurm
        .release
        .filter(|release| uses_nvml && release >= KEEPS_NVML.start())
    else {
        return Vec::new();
    };
    let mut findings = Vec::new();
    if KEEPS_NVML.contains(&release) || settings.has("AcctGatherEnergyType", "gpu") {
        let message = format!(
            "with AutoDetect=nvml, slurmd {release} holds the driver open, so it cannot be reloaded"
        );
        findings.push(fail("autodetect-nvml", message, no_nvml(Some(release))));
    }
    let gathers =
        settings.get("JobAcctGatherType").is_some() && !settings.has("JobAcctGatherType", "none");
    let tracks = ["gpu", "gpumem", "gpuutil"]
        .iter()
        .any(|tres| settings.has("AccountingStorageTRES", tres));
    if gathers && tracks && !settings.has("JobAcctGatherParams", "DisableGPUAcct") {
        let message = "slurmstepd holds the driver open to account for GPU use, so any step on the node blocks a reload";
        let line = settings.line_with("JobAcctGatherParams", &["DisableGPUAcct"]);
        findings.push(warn(
            "gpu-accounting",
            message,
            format!("Set {line} in slurm.conf."),
        ));
    }
    findings
}

/// The daemons that hold the driver now, and that the prolog would not stop. Jobs and the health
/// check are in slurmd's unit, and end by themselves.
fn remaining_holders(case: &Case, holders: &[Holder], slurmd_is_explained: bool) -> Vec<Finding> {
    let settings = &case.config.settings;
    let stopped = settings.offered_constraints()[NVPERF].stop_units.clone();
    let listed = settings
        .nvperf
        .holders()
        .map(|(unit, _)| unit)
        .chain(&stopped);
    let listed: Vec<&str> = listed.map(|unit| &**unit).collect();
    let is_strange = |unit: &&str| {
        !listed.contains(unit)
            && !["slurm", "gpuwarden"]
                .iter()
                .any(|own| unit.starts_with(own))
    };
    let units: BTreeSet<&str> = holders
        .iter()
        .filter_map(|holder| holder.unit.as_deref())
        .filter(is_strange)
        .collect();
    let held = |who: &str, fix: &str| {
        warn(
            "driver-held",
            "holds the driver open, so it cannot be reloaded",
            fix,
        )
        .about(who)
    };
    let fix = "Add it to nvperf.units, or to nvperf.collectors if it reads the counters.";
    let mut findings: Vec<Finding> = units.into_iter().map(|unit| held(unit, fix)).collect();
    if !slurmd_is_explained && holders.iter().any(|holder| holder.name == "slurmd") {
        findings.push(held("slurmd", no_nvml(case.slurm.release)));
    }
    findings
}
