//! A node's leases as seen from outside their jobs.

use anyhow::Result;
use gpuwarden_host::lock::NodeLock;
use gpuwarden_host::slurm::Slurm;
use gpuwarden_host::{lease, log};
use gpuwarden_policy::lease::{Lease, Ledger};
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum LeaseState {
    /// Slurm has its job on the node.
    Active,
    /// Its job is gone, and no epilog came.
    Stale,
    /// Slurm cannot be asked.
    Unknown,
    /// It is half granted or half undone.
    Unfinished,
}

/// Each lease with its state. Slurm is asked only if some lease is fully applied.
pub fn states(ledger: &Ledger) -> Vec<(&Lease, LeaseState)> {
    let current: Vec<bool> = ledger.leases.iter().map(lease::is_current).collect();
    let ask = || Slurm::new(&ledger.node, &ledger.paths).jobs().ok();
    let on_node = current.contains(&true).then(ask).flatten();
    let state = |lease: &Lease, current| match (current, &on_node) {
        (false, _) => LeaseState::Unfinished,
        (true, None) => LeaseState::Unknown,
        (true, Some(jobs)) if jobs.contains(&lease.job.id) => LeaseState::Active,
        (true, Some(_)) => LeaseState::Stale,
    };
    let leases = ledger.leases.iter().zip(current);
    leases
        .map(|(lease, current)| (lease, state(lease, current)))
        .collect()
}

/// Undoes `leases`, and any change that was left unfinished. The caller chose them before taking
/// the lock, so that a slow controller keeps no prolog waiting. A job may have been requeued since,
/// so only leases that are unchanged are ended.
pub fn end(lock: &NodeLock, leases: &[&Lease]) -> Result<()> {
    let now = lease::all_or_drain()?;
    for lease in leases.iter().filter(|lease| now.contains(lease)) {
        log::warning(format!("ending without an epilog: {}", lease.title()));
        lease::end(lease.job.id)?;
    }
    lease::restore(lock)
}

/// Ends the leases of jobs that are gone. It does nothing while a prolog or an epilog holds the
/// node lock, since that hook then restores the node.
pub fn end_stale() -> Result<()> {
    let Some(ledger) = lease::ledger_or_drain()? else {
        return Ok(());
    };
    let stale = states(&ledger)
        .into_iter()
        .filter(|(_, state)| *state == LeaseState::Stale);
    let stale: Vec<&Lease> = stale.map(|(lease, _)| lease).collect();
    NodeLock::try_take()?.map_or(Ok(()), |lock| end(&lock, &stale))
}

/// The names that each lease was granted for, such as its constraints. `None` if the ledger cannot
/// be read.
pub fn names() -> Option<Vec<Vec<String>>> {
    let leases = lease::ledger().ok()?.into_iter().flat_map(|l| l.leases);
    Some(leases.map(|lease| lease.names).collect())
}
