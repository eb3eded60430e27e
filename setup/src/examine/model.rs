//! Examines the node that `gpuwarden init` bases a first config on.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::{Result, bail};
use gpuwarden_checks::checker::Checker;
use gpuwarden_checks::host::{
    self, Mounted, Topology, mounted_at, network_mounts, online_cpus, total_memory,
};
use gpuwarden_checks::network::{Port, Reading};
use gpuwarden_host::command::Programs;
use gpuwarden_host::steps::units::Units;
use gpuwarden_host::{child, lease, nics, node};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::units::Span;
use gpuwarden_policy::values::AbsolutePath;

use super::{Host, gpus, slurm};
use crate::doctor::{NoSlurm, Unseen};
use crate::init::{DRIVER_UNITS, Facts, candidates, doubt};

const PATIENCE: Span = Span::secs(10);

/// Collects the node's facts. Of an existing config it uses only `[paths]`, to reach Slurm.
pub fn examine(host: &Host) -> Result<Facts> {
    let (mut name, mut paths) = (host.name.clone(), host.config.settings.paths.clone());
    let mut found = slurm::examine(&name, host.is_node, &paths);
    if let Err(NoSlurm::NoCommands(Some(folder))) = found {
        paths.programs.push(AbsolutePath(folder));
        let alias = slurm::alias(&name, &paths);
        name = alias.clone().unwrap_or(name);
        found = slurm::examine(&name, alias.is_some(), &paths);
    }
    let slurm = found.ok();
    let needed = slurm
        .as_ref()
        .and_then(|slurm| slurm.needed_variable.clone());
    paths.slurm_conf = paths.slurm_conf.or(needed.map(AbsolutePath));
    let mut plain = super::defaults();
    plain.settings.paths = paths.clone();
    let gpus = match gpus::examine(&name, &plain).transpose() {
        Ok(gpus) => gpus,
        Err(Unseen::Failed(why) | Unseen::Denied(why) | Unseen::Elsewhere(why)) => {
            bail!("{why}; run init on a healthy node")
        }
    };
    let units: &[&str] = if gpus.is_some() { &DRIVER_UNITS } else { &[] };
    let states = Units(&Programs::new(&paths, PATIENCE)).words(units)?;
    let active = units
        .iter()
        .zip(states)
        .filter(|(_, state)| state == "active");
    Ok(Facts {
        host: name,
        prefix: prefix().unwrap_or("/usr".into()),
        ports: ports()?,
        memory: total_memory(&node::attribute("/proc/meminfo")),
        cpus: online_cpus(&node::attribute("/sys/devices/system/cpu/online")),
        topology: Topology::read(node::attribute),
        passing: host::probe::passing(&candidates())?,
        units: active.map(|(unit, _)| unit.to_string()).collect(),
        mounts: mounts(),
        paths,
        slurm,
        gpus,
    })
}

/// The prefix that this program is installed under, if the plugin is installed there too.
fn prefix() -> Option<PathBuf> {
    let program = std::env::current_exe().ok()?;
    let prefix = program.parent().and_then(Path::parent)?;
    prefix
        .join("lib/gpuwarden")
        .is_dir()
        .then(|| prefix.to_owned())
}

fn ports() -> Result<Vec<(String, Port)>> {
    let nics = nics::all();
    let questions: Vec<_> = nics
        .iter()
        .filter(|nic| nic.rdma)
        .map(|nic| (nic, 1))
        .collect();
    let readings = child::ask_each::<Reading>("ports", &questions, PATIENCE)?;
    let port = |reading| match reading {
        Some(Reading::Port(port)) => *port,
        _ => Port::default(),
    };
    let devices = questions.iter().map(|(nic, _)| nic.device.clone());
    Ok(devices.zip(readings.into_iter().map(port)).collect())
}

fn mounts() -> BTreeMap<String, Mounted> {
    let mountinfo = node::attribute("/proc/self/mountinfo");
    let listed = network_mounts(&node::attribute("/etc/fstab")).into_iter();
    listed
        .filter_map(|path| mounted_at(&mountinfo, &path).map(|mounted| (path, mounted)))
        .collect()
}

const ELSEWHERE: &str = "Run init on a healthy, idle GPU node.";

/// Why this node is a poor model. The passive checks run with the new config, and store nothing.
pub fn doubts_about_node(facts: &Facts, checker: &Checker) -> Vec<Finding> {
    let mut doubts = checker.look(&mut gpuwarden_host::record::read());
    doubts.retain(|finding| finding.verdict > Verdict::Pass);
    for finding in &mut doubts {
        finding.verdict = Verdict::Warn;
        finding.message += ", so this node does not seem healthy";
    }
    if facts.gpus.is_none() {
        doubts.push(doubt("no-gpu", "this host has no NVIDIA GPU", ELSEWHERE));
    }
    if lease::has_ledger() {
        doubts.push(doubt(
            "leased",
            "a job has changed this node's settings",
            ELSEWHERE,
        ));
    }
    if facts
        .slurm
        .as_ref()
        .is_none_or(|slurm| slurm.nodes.is_err())
    {
        let message = "Slurm did not answer, so the config covers this node alone";
        doubts.push(doubt("no-slurm", message, "`gpuwarden doctor` says why."));
    } else if let Ok(Some(state)) = checker.slurm.state_if_listed()
        && let Some(reason) = state.reason()
    {
        doubts.push(doubt(
            "out-of-service",
            format!("this node is {}: {reason}", state.state),
            ELSEWHERE,
        ));
    }
    doubts
}
