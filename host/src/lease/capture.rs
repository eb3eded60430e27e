//! Before a change: recording what it will disturb, and proving that it can be undone.
//!
//! A failed restore drains the node, and a mistake in the config is on every node. So the way
//! back is tried first, while a failure still costs only the job.

use anyhow::{Context, Result, ensure};
use gpuwarden_policy::kernel_value;
use gpuwarden_policy::lease::nvperf::Nvperf;
use gpuwarden_policy::lease::{Changes, Driver, Original, Role, Unit, UnitState};
use gpuwarden_policy::module::DRIVER;
use gpuwarden_policy::units::Span;
use gpuwarden_policy::values::UnitName;

use crate::command::Programs;
use crate::steps::gpus::Gpus;
use crate::steps::units::Units;
use crate::steps::unloading::Unloading;
use crate::steps::{capability, device_files, files, modules};

/// Adds to `original` whatever `changes` touch and it does not have yet.
pub fn record(
    programs: &Programs,
    original: &mut Original,
    changes: &Changes,
    settings: &Nvperf,
) -> Result<()> {
    for path in changes.files.keys() {
        if !original.files.contains_key(path) {
            original.files.insert(path.clone(), files::read(path)?);
        }
    }
    record_modules(original, changes)?;
    let reloads = original.modules.contains_key(DRIVER);
    let named = changes
        .stop_units
        .iter()
        .chain(changes.sidecars.iter().map(|sidecar| &sidecar.unit));
    let holders = settings
        .holders()
        .filter(|(unit, _)| reloads || changes.stop_units.contains(unit));
    record_units(
        programs,
        original,
        holders.chain(named.map(|unit| (unit, Role::Other))),
    )?;

    let gpus = Gpus(programs);
    let has_driver = modules::read(DRIVER).is_some();
    if has_driver && original.disturbs_driver(changes) && original.driver.is_none() {
        original.driver = Some(Driver {
            fabric: gpus.require_fabric().is_ok(),
            device_files: device_files::capture(),
        });
    }
    if has_driver && original.disturbs_gpus(changes) && original.gpus.is_none() {
        original.gpus = Some(gpus.settings()?);
        original.locked_clocks_mhz = settings.locked_clocks;
    }
    if !changes.profilers.is_empty() && original.capability.is_none() {
        original.capability = Some(capability::PROFILER.capture()?);
    }
    let may_trace = !changes.profilers.is_empty() && capability::TRACE.is_offered();
    if may_trace && original.trace_capability.is_none() {
        original.trace_capability = Some(capability::TRACE.capture()?);
    }
    Ok(())
}

fn record_modules(original: &mut Original, changes: &Changes) -> Result<()> {
    for (name, options) in &changes.module_options {
        let loaded =
            modules::read(name).with_context(|| format!("the module {name} is not loaded"))?;
        for option in options.keys() {
            ensure!(
                loaded.options.contains_key(option),
                "{name} does not show an option {option}, so a change could not be verified"
            );
        }
        if original
            .modules
            .values()
            .flatten()
            .all(|module| module.name != *name)
        {
            let needs_driver = modules::family(DRIVER)
                .iter()
                .any(|module| module.name == *name);
            let root = if needs_driver { DRIVER } else { name };
            original
                .modules
                .entry(root.to_owned())
                .or_insert_with(|| modules::family(root));
        }
    }
    Ok(())
}

fn record_units<'a>(
    programs: &Programs,
    original: &mut Original,
    units: impl Iterator<Item = (&'a UnitName, Role)>,
) -> Result<()> {
    let units: Vec<_> = units.collect();
    let names: Vec<&str> = units.iter().map(|(name, _)| &***name).collect();
    let mut recorded = Vec::new();
    for ((name, role), was) in units.into_iter().zip(Units(programs).states(&names)?) {
        let known = original.units.iter().position(|unit| unit.name == *name);
        let was = known.map_or(was, |at| original.units.remove(at).was);
        if recorded.iter().all(|unit: &Unit| unit.name != *name) {
            let name = name.clone();
            recorded.push(Unit { name, role, was });
        }
    }
    original.units.extend(recorded);
    Ok(())
}

/// `held` is what other jobs have in effect, which must not be disturbed.
pub fn require_way_back(
    programs: &Programs,
    original: &Original,
    changes: &Changes,
    held: &Changes,
    busy_timeout: Span,
) -> Result<()> {
    let leaving = modules::to_unload(&original.modules_with(DRIVER, changes));
    let reloads = !leaving.is_empty();
    if reloads {
        modules::require_same_driver_on_disk(programs)?;
        ensure!(
            !Gpus(programs).are_on_grace()?,
            "the driver is never reloaded on Grace, where the kernel may not give the GPUs' memory back; \
             an administrator must install driver R610 or later, or set the option at boot"
        );
    }
    let gpus = original.gpus.as_deref().unwrap_or_default();
    ensure!(
        !reloads || !gpus.iter().any(|gpu| gpu.mig),
        "MIG is on, and reloading the driver would destroy its instances; use a node without MIG"
    );
    ensure!(
        changes.power_limit_watts.is_none()
            || (!gpus.is_empty() && gpus.iter().all(|gpu| gpu.power_limit_watts.is_some())),
        "nvidia-smi shows no power limit for these GPUs"
    );
    ensure!(
        changes.lock_clocks_mhz.is_none() || !gpus.is_empty(),
        "locking the clocks needs nvidia-smi"
    );
    for (path, value) in &changes.files {
        kernel_value::require_reversible(path, value, |rival| files::read(rival).ok())?;
    }
    let recorded: Vec<&str> = original.units.iter().map(|unit| &*unit.name).collect();
    for unit in original
        .units
        .iter()
        .filter(|unit| unit.was != UnitState::Inactive)
    {
        if changes.stop_units.contains(&unit.name) || (reloads && unit.role != Role::Other) {
            Units(programs).require_no_dependants(&unit.name, &recorded)?;
        }
    }
    if reloads {
        let unloading = Unloading {
            programs,
            modules: &leaving,
            busy_timeout,
        };
        unloading.await_other_users(&recorded)?;
    }
    for path in changes
        .files
        .keys()
        .filter(|path| !held.files.contains_key(*path))
    {
        files::write(path, &original.files[path])?;
    }
    for pair in changes
        .commands
        .iter()
        .filter(|pair| !held.commands.contains(pair))
    {
        programs.run_configured(&pair.undo)?;
    }
    if original.locked_clocks_mhz.is_some() && held.lock_clocks_mhz.is_none() {
        Gpus(programs).lock_clocks(original.locked_clocks_mhz)?;
    }
    Ok(())
}
