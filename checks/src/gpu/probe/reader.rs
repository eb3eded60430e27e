//! Starts the reader, a child process that makes the NVML calls, and enforces its deadline.

use std::fs::File;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use gpuwarden_host::command::{Output, poll};
use gpuwarden_host::lock::Lock;
use gpuwarden_host::{child, command, lease, lock, node};
use gpuwarden_policy::units::Span;
use rustix::process::geteuid;

use super::service::{Depth, Step};
use super::{processes, system};
use crate::gpu::{End, Reading};

/// `give_up` ends the wait early, as a change of the node's settings does.
pub fn read(depth: Depth, deadline: Instant, give_up: &dyn Fn() -> bool) -> Reading {
    let load = system::load();
    let reading = attempt(depth, deadline, give_up);
    if is_unsettled() || system::load().id != load.id {
        return ended(End::Changing);
    }
    reading.unwrap_or_else(|error| ended(End::Broken(format!("{error:#}"))))
}

fn ended(end: End) -> Reading {
    Reading {
        end,
        ..Reading::default()
    }
}

/// Whether a job's settings are being changed, or were left half applied or half undone.
fn is_unsettled() -> bool {
    lease::is_changing()
        || match lease::ledger() {
            Ok(ledger) => !ledger.iter().flat_map(|l| &l.leases).all(lease::is_current),
            Err(_) => geteuid().is_root(),
        }
}

/// Why NVML must not be started now: it would block a reload of the driver, or load the driver.
fn obstacle() -> Option<End> {
    if is_unsettled() {
        return Some(End::Changing);
    }
    (!node::driver_is_loaded()).then_some(End::NoDriver)
}

fn try_lock() -> Result<Option<Lock>> {
    if geteuid().is_root() {
        return lock::try_named("nvml.lock");
    }
    // Other users lock the program's file. Root must not: any user could hold that lock, and make
    // the driver look hung.
    let program = File::open("/proc/self/exe").context("cannot open this program's file")?;
    Ok(Lock::try_on(program).ok().flatten())
}

fn attempt(depth: Depth, deadline: Instant, give_up: &dyn Fn() -> bool) -> Result<Reading> {
    let left = || deadline.saturating_duration_since(Instant::now());
    let turn = poll(left(), || match obstacle() {
        Some(end) => Some(Err(end)),
        None if give_up() => Some(Err(End::Changing)),
        None => try_lock().transpose().map(Ok),
    });
    let lock = match turn {
        Some(Ok(lock)) => lock?,
        Some(Err(end)) => return Ok(ended(end)),
        None => {
            ensure!(
                geteuid().is_root(),
                "another user's query, or an earlier one, has not returned"
            );
            return Ok(ended(End::Stuck));
        }
    };
    let args = [depth.word().to_owned(), left().as_millis().to_string()];
    let reader = child::start("nvml", &args, Some(lock))?;
    let allowed = left();
    let output = reader.finish(Span(allowed), || lease::is_changing() || give_up())?;
    Ok(understand(&output, allowed))
}

fn understand(output: &Output, allowed: Duration) -> Reading {
    let mut reading = Reading::default();
    let (mut last, mut end) = (None, None);
    for step in child::parse_results(&output.stdout) {
        match step {
            Step::Calling(call, at) => last = Some((call, at)),
            Step::Driver(version) => reading.driver = Some(version),
            Step::Read(gpu) => match reading.gpus.get_mut(gpu.index as usize) {
                Some(earlier) => *earlier = *gpu,
                None => reading.gpus.push(*gpu),
            },
            Step::PeerTraffic(traffic) => reading.peer_traffic = traffic,
            Step::Refused(refusal) => end = Some(End::Refused(refusal)),
            Step::Done => end = Some(End::Complete),
        }
    }
    let (call, at) = last.unwrap_or((Default::default(), allowed));
    reading.end = match (output.end, end) {
        (command::End::Interrupted, _) => return ended(End::Changing),
        // The reader finished its work, so a timeout is ignored: closing the GPUs can be slow too.
        (_, Some(end)) => end,
        (command::End::TimedOut(_), _) => End::TimedOut {
            stalled: allowed.saturating_sub(at),
            cold: call.wakes && processes::gpus_kept_running() == 0,
            call,
        },
        (how, _) => {
            let place = format!("{} {}", call.name, call.gpu);
            End::Broken(format!(
                "the reader {how} at {} {}",
                place.trim(),
                output.stderr
            ))
        }
    };
    reading
}
