//! Starting a sidecar, and waiting until it is ready.

use anyhow::{Context, Result, bail, ensure};
use gpuwarden_policy::lease::{Sidecar, UnitState};

use super::units::Units;
use crate::command::{Programs, retry};

/// The sidecars that are installed on this node. A missing one is an error unless it is optional.
pub fn installed(programs: &Programs, sidecars: &[Sidecar]) -> Result<Vec<Sidecar>> {
    let mut installed = Vec::new();
    for sidecar in sidecars {
        if Units(programs).is_installed(&sidecar.unit)? {
            installed.push(sidecar.clone());
        } else {
            ensure!(
                sidecar.optional,
                "the sidecar {} is not installed; tell an administrator",
                sidecar.unit
            );
        }
    }
    Ok(installed)
}

/// Starts a sidecar and waits until it is ready. If it is already running, the jobs share it.
pub fn start(programs: &Programs, sidecar: &Sidecar) -> Result<()> {
    let (units, unit) = (Units(programs), &*sidecar.unit);
    let mut sidecar = sidecar.clone();
    match units.states(&[unit])?[0] {
        // Its ready message may have been rotated out of the journal long ago.
        UnitState::Active => sidecar.ready_log = None,
        _ => units.start(unit)?,
    }
    let is_ready = retry(programs.timeout, || match units.states(&[unit])?[0] {
        UnitState::Active => require_ready(programs, &sidecar).map(|()| true),
        UnitState::Starting => bail!("it is still starting"),
        UnitState::Inactive => Ok(false),
    });
    let is_ready =
        is_ready.with_context(|| format!("{unit} was not ready after {}", programs.timeout))?;
    ensure!(is_ready, "{unit} stopped before it was ready");
    Ok(())
}

fn require_ready(programs: &Programs, sidecar: &Sidecar) -> Result<()> {
    if let Some(command) = &sidecar.ready_command {
        programs.run_configured(command)?;
    }
    if let Some(text) = &sidecar.ready_log {
        // The journal also has what earlier starts of the unit logged.
        let id = Units(programs).property(&sidecar.unit, "InvocationID")?;
        let log = programs.run(
            "journalctl",
            &["--output=cat", &format!("_SYSTEMD_INVOCATION_ID={id}")],
        )?;
        ensure!(log.contains(text), "it has not logged {text:?}");
    }
    Ok(())
}
