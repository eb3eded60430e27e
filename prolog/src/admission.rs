//! Preparing the node for an arriving job.

use anyhow::{Error, Result};
use gpuwarden_host::hook::RELOAD_PATIENCE;
use gpuwarden_host::lock::NodeLock;
use gpuwarden_host::slurm::Slurm;
use gpuwarden_host::{lease, log, node};
use gpuwarden_policy::config::{Settings, Source};
use gpuwarden_policy::job::Job;
use gpuwarden_policy::lease::{Changes, Lease};
use gpuwarden_policy::notice::Notice;
use gpuwarden_policy::units::Span;

use crate::asked::Asked;

/// How long an ordinary job waits for a benchmark to stop. That takes only a moment, unless the
/// benchmark is stuck in a call to the controller.
const BENCHMARK_PATIENCE: Span = Span::secs(40);

fn refusal(why: &Error) -> Option<Notice> {
    Some(Notice::refusal(&node::name(), &format!("{why:#}")))
}

/// Returns what the job's owner must be told. An error means that the node is unfit for any job.
pub fn admit(
    job: &Job,
    sources: &Result<Vec<Source>>,
    parsed: Option<&Settings>,
) -> Result<Option<Notice>> {
    lease::remove_orphan_marker();
    let asked = Asked::of(job, sources, parsed);
    let is_plain = || matches!(asked, Ok(None)) && !lease::has_ledger();
    if is_plain() && !NodeLock::was_ever_taken() {
        return Ok(None);
    }
    let lock = match NodeLock::take(if is_plain() {
        BENCHMARK_PATIENCE
    } else {
        RELOAD_PATIENCE
    }) {
        Ok(lock) => lock,
        Err(error) if is_plain() => {
            log::warning(error.context(format!("job {} starts regardless", job.run.id)));
            return Ok(None);
        }
        Err(error) => return Ok(refusal(&error)),
    };
    let Some(neighbours) = end_stale_leases(&lock, job)? else {
        return Ok(None);
    };
    match asked.and_then(|asked| serve(&lock, job, asked, &neighbours)) {
        Ok(confirmation) => Ok(confirmation.map(|text| Notice::information(&[text]))),
        Err(why) => {
            lease::restore(&lock)
                .inspect_err(|_| log::error(format!("job {}: {why:#}", job.run.id)))?;
            Ok(refusal(&why))
        }
    }
}

/// Returns the leases that remain, or `None` if this very run has one: the plugin and `Prolog=`
/// may both be configured.
fn end_stale_leases(lock: &NodeLock, job: &Job) -> Result<Option<Vec<Lease>>> {
    let Some(ledger) = lease::ledger_or_drain()? else {
        return Ok(Some(Vec::new()));
    };
    let mut current: Vec<Lease> = ledger
        .leases
        .iter()
        .filter(|l| lease::is_current(l))
        .cloned()
        .collect();
    if current.iter().any(|lease| lease.job == job.run) {
        return Ok(None);
    }
    if !current.is_empty() {
        let on_node = Slurm::new(&ledger.node, &ledger.paths).jobs().ok();
        for stale in current.extract_if(.., |lease| lease.is_stale_for(job, on_node.as_ref())) {
            log::warning(format!("stale: {}", stale.title()));
            lease::end(stale.job.id)?;
        }
    }
    if current.len() < ledger.leases.len() {
        lease::restore(lock)?;
    }
    Ok(Some(current))
}

fn serve(
    lock: &NodeLock,
    job: &Job,
    asked: Option<Asked>,
    neighbours: &[Lease],
) -> Result<Option<String>> {
    let admit = |changes: &Changes| {
        neighbours
            .iter()
            .try_for_each(|lease| lease.admit(job, changes))
    };
    admit(&Changes::default())?;
    let Some(asked) = asked else {
        return Ok(None);
    };
    let request = asked.request(job, &Changes::of(neighbours))?;
    admit(&request.changes)?;
    let confirmation = asked.confirmation(&request);
    if request.changes != Changes::default() {
        lease::grant(lock, job, request, &asked.settings)?;
    }
    Ok(confirmation)
}
