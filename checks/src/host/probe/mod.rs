//! Running the host check.

mod paths;
mod questions;

use std::cell::LazyCell;
use std::collections::BTreeSet;

use anyhow::{Context, Result, ensure};
use gpuwarden_host::command::Programs;
use gpuwarden_host::slurm::Commands;
use gpuwarden_host::steps::units::Units;
use gpuwarden_host::{child, lease, node};
use gpuwarden_policy::finding::{Finding, Verdict};
pub use questions::serve;

use super::{
    Settings, Topology, dmi, finding, judge_cpus, judge_load, judge_memory, judge_topology,
    judge_unit,
};
use crate::passive::Inputs;

pub fn check(inputs: &Inputs) -> Vec<Finding> {
    let settings = inputs.config.get::<Settings>();
    let or_error = |outcome: Result<Vec<Finding>>| {
        outcome.unwrap_or_else(|error| {
            let error = finding(Verdict::Error, "cannot-tell", format!("{error:#}"));
            vec![error.advise("Run `gpuwarden check host` by hand.")]
        })
    };
    let leased = inputs.leased();
    // The lease does not say which processes a unit or a command stands for.
    let is_leased = || !leased.stop_units.is_empty() || !leased.commands.is_empty();
    let has_dmi = settings.dmi.values().any(|patterns| !patterns.is_empty());
    let mut findings: Vec<Finding> = std::thread::scope(|scope| {
        let units = (!settings.units.is_empty()).then(|| scope.spawn(|| units(inputs)));
        let dmi = has_dmi.then(|| scope.spawn(|| firmware(inputs)));
        let job_owners = || Commands(&inputs.slurm.programs).job_owners(&inputs.slurm.node);
        let asked = questions::ask(settings, is_leased(), &job_owners);
        let others = [units, dmi].into_iter().flatten().map(child::result_of);
        [asked]
            .into_iter()
            .chain(others)
            .flat_map(or_error)
            .collect()
    });
    let meminfo = node::attribute("/proc/meminfo");
    findings.extend(judge_memory(&meminfo, settings, &leased));
    let online = || node::attribute("/sys/devices/system/cpu/online");
    findings.extend((settings.min_cpus).map(|least| judge_cpus(&online(), least, &leased)));
    let topology = LazyCell::new(|| Topology::read(node::attribute));
    findings.extend(judge_topology(|| *topology, settings, &leased));
    findings.extend(judge_load(
        || node::attribute("/proc/loadavg"),
        || *topology,
        settings,
    ));
    findings
}

/// The paths, devices and processes of `settings` that pass on this node.
pub fn passing(settings: &Settings) -> Result<Vec<String>> {
    let findings = questions::ask(settings, false, &|| Ok(BTreeSet::new()))?.into_iter();
    let passes = findings.filter(|found| found.verdict == Verdict::Pass);
    Ok(passes.map(|found| found.subject).collect())
}

fn firmware(inputs: &Inputs) -> Result<Vec<Finding>> {
    let settings = inputs.config.get::<Settings>();
    let programs = Programs::new(&inputs.config.settings.paths, settings.timeout);
    let text = programs
        .run("dmidecode", &[])
        .context("host.dmi cannot be checked")?;
    Ok(dmi::judge(&settings.dmi, &dmi::parse(&text)))
}

fn units(inputs: &Inputs) -> Result<Vec<Finding>> {
    let settings = inputs.config.get::<Settings>();
    let names: Vec<&str> = settings.units.iter().map(|unit| &**unit).collect();
    let mut programs = Programs::new(&inputs.config.settings.paths, settings.timeout);
    programs.finish_by(std::time::Instant::now() + settings.timeout.0 * 11 / 10);
    ensure!(
        programs.find("systemctl").is_some(),
        "host.units cannot be checked: systemctl is not installed"
    );
    let (units, mut leased) = (Units(&programs), inputs.leased());
    let states = units.words(&names)?;
    if lease::is_changing() {
        leased.stop_units.extend(settings.units.clone());
    }
    let judge = |(unit, state): (_, String)| {
        let found = judge_unit(unit, &state, &leased);
        Ok(match state == "inactive" && !units.is_installed(unit)? {
            true => judge_unit(unit, "not-found", &leased),
            false => found,
        })
    };
    settings.units.iter().zip(states).map(judge).collect()
}
