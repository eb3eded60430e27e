//! Leases on a node's settings.
//!
//! The ledger is written before the first change and removed after the last is undone. A lease in
//! it is current only while its job's token exists, which is made last and removed first. So
//! wherever a prolog or an epilog dies, [`restore`] knows what is left to do.

mod capture;
mod changing;
mod converge;
mod reset;

use std::fs::File;
use std::path::Path;

use anyhow::{Context, Error, Result};
use changing::ChangingMarker;
pub use changing::is_changing;
use converge::Converge;
use gpuwarden_policy::config::Settings;
use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::job::Job;
use gpuwarden_policy::lease::{CHECK, Changes, Lease, Ledger, Request, Sidecar};
use gpuwarden_policy::paths::{self, LEDGER};
use gpuwarden_policy::record::Input;
pub use reset::{require_free_driver, reset_gpus};

use crate::command::Programs;
use crate::lock::NodeLock;
use crate::record::{Locked, Target};
use crate::slurm::Slurm;
use crate::steps::{marker, sidecars};
use crate::{config, log, node, store};

/// Whether the node may differ from its normal state.
pub fn has_ledger() -> bool {
    Path::new(LEDGER).exists()
}

pub fn ledger() -> Result<Option<Ledger>> {
    store::read(Path::new(LEDGER), Ledger::FORMAT)
}

/// Without a readable ledger nobody knows what state the node is in.
pub fn ledger_or_drain() -> Result<Option<Ledger>> {
    ledger().map_err(|error| take_out_of_service(None, error.context("job settings unknown")))
}

/// Every lease in the ledger, current or not.
pub fn all_or_drain() -> Result<Vec<Lease>> {
    Ok(ledger_or_drain()?.map_or(Vec::new(), |ledger| ledger.leases))
}

pub fn is_current(lease: &Lease) -> bool {
    paths::token(lease.job.id).exists()
}

/// From here on the job's lease is there to be undone.
pub fn end(job_id: u32) -> Result<()> {
    store::remove(&paths::token(job_id))
}

/// After an error the caller calls [`restore`]. Every lease in the ledger must be current.
pub fn grant(_lock: &NodeLock, job: &Job, request: Request, settings: &Settings) -> Result<()> {
    let _marker = ChangingMarker::raise();
    let earlier = ledger()?.map(|ledger| (ledger.leases, ledger.still_down, ledger.original));
    let (leases, still_down, original) = earlier.unwrap_or_default();
    let mut ledger = Ledger {
        node: node::name(),
        leases,
        still_down,
        original,
        timeout: settings.nvperf.timeout,
        busy_timeout: settings.nvperf.busy_timeout,
        paths: settings.paths.clone(),
    };
    let programs = Programs::new(&ledger.paths, ledger.timeout);
    let (new, held) = (request.changes, Changes::of(&ledger.leases));
    capture::record(&programs, &mut ledger.original, &new, &settings.nvperf)?;
    capture::require_way_back(
        &programs,
        &ledger.original,
        &new,
        &held,
        ledger.busy_timeout,
    )?;
    let lease = Lease {
        job: job.run,
        user: job.user.clone(),
        since: node::now(),
        names: request.names,
        share: request.share,
        changes: new.clone(),
    };
    let title = lease.title();
    ledger.leases.push(lease);
    end(job.run.id)?;
    store::write(Path::new(LEDGER), Ledger::FORMAT, &ledger)?;
    Converge::new(&ledger, Changes::of(&ledger.leases)).grant(&new, &held)?;
    let token = paths::token(job.run.id);
    File::create(&token).with_context(|| format!("cannot write {}", token.display()))?;
    log::info(format!("granted: {title}"));
    Ok(())
}

/// No job of Slurm's has this id, so a lease of our own that is left behind is found stale.
pub const OWN_JOB: u32 = 0;

fn own_job() -> Result<Job> {
    Job::from_env(|name| match name {
        "SLURM_JOB_ID" => Some(OWN_JOB.to_string()),
        "SLURM_JOB_USER" => Some("gpuwarden".to_owned()),
        _ => None,
    })
}

/// Starts the sidecars for a check. The caller then calls [`end`] and [`restore`], error or not.
pub fn grant_own(lock: &NodeLock, wanted: &[Sidecar], settings: &Settings) -> Result<()> {
    let programs = Programs::new(&settings.paths, settings.nvperf.timeout);
    let mut request = Request::default();
    for sidecar in sidecars::installed(&programs, wanted)? {
        request.add_sidecar(&sidecar)?;
    }
    match request.names.is_empty() {
        true => Ok(()),
        false => grant(lock, &own_job()?, request, settings),
    }
}

/// Undoes every lease that is not current. After an error the node is drained.
pub fn restore(_lock: &NodeLock) -> Result<()> {
    let Some(mut ledger) = ledger_or_drain()? else {
        return Ok(());
    };
    let (current, ended): (Vec<_>, Vec<_>) = ledger.leases.iter().cloned().partition(is_current);
    if ended.is_empty() && ledger.still_down.is_empty() {
        return Ok(());
    }
    let _marker = ChangingMarker::raise();
    let not_restored = |error: Error| match ended.first() {
        Some(lease) => error.context(format!("not restored after job {}", lease.job.id)),
        None => error.context("not restored"),
    };
    let still_down = Converge::new(&ledger, Changes::of(&current)).restore();
    let still_down =
        still_down.map_err(|error| take_out_of_service(Some(&ledger), not_restored(error)))?;
    for lease in &ended {
        let seconds = node::now().saturating_sub(lease.since);
        log::info(format!("restored: {}, after {seconds} s", lease.title()));
    }
    let (units, errors): (Vec<_>, Vec<_>) = still_down.into_iter().unzip();
    ledger.keep(current, units);
    // The node is right by now. A ledger that still says too much only makes for a second look.
    if let Err(error) = save(&ledger) {
        log::warning(error);
    }
    if let Some(error) = errors.into_iter().next().map(not_restored) {
        log::error(&error);
        // Nothing is left open, and the cause may be a unit's own config, which is on every node.
        let input = match ended.is_empty() {
            true => Input::RestoreFailedAgain,
            false => Input::RestoreFailed,
        };
        tell_record(Some(&ledger), input(not_restored_finding(&error)));
    }
    Ok(())
}

fn save(ledger: &Ledger) -> Result<()> {
    if ledger.leases.is_empty() && ledger.still_down.is_empty() {
        return store::remove(Path::new(LEDGER));
    }
    store::write(Path::new(LEDGER), Ledger::FORMAT, ledger)
}

/// Forgets every lease without undoing it, for an administrator who has seen to the node.
pub fn discard(_lock: &NodeLock) -> Result<String> {
    let aside = format!("{LEDGER}.discarded");
    std::fs::rename(LEDGER, &aside).with_context(|| format!("cannot move {LEDGER}"))?;
    log::warning(format!(
        "an administrator discarded the leases; they are in {aside}"
    ));
    marker::bring_to(false).map(|()| aside)
}

/// A reboot ends every lease but keeps Puppet's marker. One that somebody else made is theirs.
pub fn remove_orphan_marker() {
    let is_orphan = || marker::is_ours() && !has_ledger();
    if is_orphan()
        && let Ok(Some(_lock)) = NodeLock::try_take()
        && is_orphan()
        && let Err(error) = marker::bring_to(false)
    {
        log::warning(error);
    }
}

/// False while a job's settings may be left on the node, or a unit that it stopped is still down.
pub fn is_restored() -> bool {
    let is_sound =
        |ledger: Ledger| ledger.still_down.is_empty() && ledger.leases.iter().all(is_current);
    ledger().is_ok_and(|ledger| ledger.is_none_or(is_sound))
}

fn not_restored_finding(error: &Error) -> Finding {
    let advice = "Remove the cause and run `gpuwarden restore`, or reboot the node.";
    Finding::new(CHECK, Verdict::Fail, "not-restored", format!("{error:#}"))
        .diagnose(Advice::software(Remedy::Reboot, advice))
}

/// The budget does not apply: the next user would inherit another job's settings.
fn take_out_of_service(ledger: Option<&Ledger>, error: Error) -> Error {
    tell_record(
        ledger,
        Input::RestoreFailed(not_restored_finding(&error).hard()),
    );
    error
}

fn tell_record(ledger: Option<&Ledger>, input: Input) {
    let node = ledger.map_or_else(node::name, |ledger| ledger.node.clone());
    let settings = config::settings_or_defaults(&node);
    let slurm = Slurm::new(
        &node,
        ledger.map_or(&settings.paths, |ledger| &ledger.paths),
    );
    let target = Target {
        slurm: &slurm,
        settings: &settings.drain,
        is_restored: false,
        may_act: true,
    };
    Locked::take_in_any_case().apply(input, target);
}
