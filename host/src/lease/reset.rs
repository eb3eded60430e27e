//! Resetting GPUs under a lease, so that the driver's clients come back even if this process dies.

use std::path::Path;

use anyhow::{Result, ensure};
use gpuwarden_policy::config::Settings;
use gpuwarden_policy::gpu_reset::Board;
use gpuwarden_policy::lease::{Request, Share};
use gpuwarden_policy::module::DRIVER;

use super::changing::ChangingMarker;
use super::{OWN_JOB, end, grant, has_ledger, own_job, restore};
use crate::command::Programs;
use crate::lock::NodeLock;
use crate::node;
use crate::steps::gpus::Gpus;
use crate::steps::units::Units;
use crate::steps::unloading::{FABRIC_MANAGER, Unloading};

const NVSWITCHES: &str = "/proc/driver/nvidia-nvswitch/devices";

/// Fails if a process outside the configured units has the driver open. So nothing is stopped for a
/// reset that cannot work.
pub fn require_free_driver(settings: &Settings) -> Result<()> {
    let driver = Unloading {
        programs: &Programs::new(&settings.paths, settings.nvperf.timeout),
        modules: &[DRIVER.to_owned()],
        busy_timeout: settings.nvperf.busy_timeout,
    };
    driver.await_other_users(&Vec::from_iter(
        settings.nvperf.holders().map(|(unit, _)| &**unit),
    ))
}

/// Resets the GPUs with these UUIDs, or all if there is none or their board demands it.
pub fn reset_gpus(lock: &NodeLock, uuids: &[String], settings: &Settings) -> Result<()> {
    ensure!(!has_ledger(), "a job's settings are still on the node");
    let programs = Programs::new(&settings.paths, settings.repair.timeout);
    let board = Board {
        generation: Gpus(&programs).generation(),
        has_nvswitch: !node::entries(Path::new(NVSWITCHES)).is_empty(),
        fabric_manager_runs: Units(&programs).is_running(FABRIC_MANAGER)?,
    };
    let uuids = if board.can_reset_one() { uuids } else { &[] };
    let holders = settings.nvperf.holders().map(|(unit, _)| unit);
    require_free_driver(settings)?;

    let mut request = Request::default();
    (request.names, request.share) = (vec!["gpu-reset".to_owned()], Share::Exclusive);
    request.changes.resets_gpus = true;
    let stopped = holders.filter(|unit| uuids.is_empty() || ***unit != *FABRIC_MANAGER);
    request.changes.stop_units = stopped.cloned().collect();
    let outcome = grant(lock, &own_job()?, request, settings).and_then(|()| {
        let _marker = ChangingMarker::raise();
        Gpus(&programs).reset(uuids)
    });
    let restored = end(OWN_JOB).and_then(|()| restore(lock));
    outcome.and(restored)
}
