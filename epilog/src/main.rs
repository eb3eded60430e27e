//! Takes back the node settings that a job was given.

use std::process::ExitCode;

use anyhow::Result;
use gpuwarden_host::hook::{self, RELOAD_PATIENCE};
use gpuwarden_host::lock::NodeLock;
use gpuwarden_host::{lease, log, store};
use gpuwarden_policy::paths;

fn main() -> ExitCode {
    hook::main(
        "gpuwarden-epilog",
        env!("CARGO_PKG_DESCRIPTION"),
        |job, _| release(job.run.id),
    )
}

/// Restores the node if the ledger has a lease for this job. The job's constraint is no guide,
/// because Slurm also runs an epilog where no prolog ran.
fn release(job_id: u32) -> Result<()> {
    if let Err(error) = store::remove(&paths::notice(job_id)) {
        log::warning(error);
    }
    lease::end(job_id)?;
    let leases = lease::all_or_drain()?;
    if leases.iter().any(|lease| lease.job.id == job_id) {
        lease::restore(&NodeLock::take(RELOAD_PATIENCE)?)?;
    }
    Ok(())
}
