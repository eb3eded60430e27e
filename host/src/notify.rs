//! Passing the record's events to the site's notifier.
//!
//! A process of its own does that, so a slow notifier delays nothing. An event leaves the outbox
//! only once the notifier has exited with 0, so it may arrive twice, with the same `id`.

use std::fs::File;
use std::io::{Seek, Write};
use std::os::unix::process::CommandExt;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use gpuwarden_policy::config::Settings;
use gpuwarden_policy::record::{Input, Notification, Record};
use gpuwarden_policy::text::timestamp;
use rustix::fs::{MemfdFlags, memfd_create};
use serde_json::json;

use crate::command::{Process, Programs, poll};
use crate::record::{Locked, Target};
use crate::slurm::Slurm;
use crate::{child, config, lock, log, record};

pub const SERVICE: &str = "notify";
const LOCK: &str = "notify.lock";

pub fn has_work(settings: &Settings, record: &Record) -> bool {
    settings.notify.run.is_some() && !record.outbox.waiting.is_empty()
}

/// Starts the process that empties the outbox, and does not wait for it.
pub fn start(node: &str) -> Result<()> {
    let mut sender = child::command(SERVICE, &[node.to_owned()]);
    sender
        .process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    sender
        .spawn()
        .map(drop)
        .context("cannot start the notifier")
}

pub fn serve(args: &[String]) -> Result<()> {
    let node = args.first().context("no node was named")?;
    send_waiting(node).inspect_err(|error| log::error(error))
}

/// Waits until the outbox is empty, or the time is up.
pub fn wait(settings: &Settings, limit: Duration) {
    poll(limit, || {
        (!has_work(settings, &record::read().record)).then_some(())
    });
}

/// Waits for a sender that is at work. systemd would kill it when the health check ends.
pub fn outlast_sender(settings: &Settings) {
    if has_work(settings, &record::read().record) {
        // The sender may have been started a moment ago, and not have its lock yet.
        wait(settings, Duration::from_millis(500));
        poll(settings.notify.timeout.0 * 10, || {
            lock::try_named(LOCK).transpose()
        });
    }
}

/// Sends the events in order, and stops at the first failure. The next health check tries again.
fn send_waiting(node: &str) -> Result<()> {
    let Some(_only_one) = lock::try_named(LOCK)? else {
        return Ok(());
    };
    let settings = config::load(None, node, &[])?.settings;
    let slurm = Slurm::new(node, &settings.paths);
    let target = Target {
        slurm: &slurm,
        settings: &settings.drain,
        is_restored: false,
        may_act: false,
    };
    let mut last = None;
    loop {
        let record = record::read().record;
        // If the record cannot be stored, the same event would come first for good.
        let Some(next) = record
            .outbox
            .waiting
            .first()
            .filter(|next| Some(next.number) != last)
        else {
            return Ok(());
        };
        send(&settings, node, &record, next)?;
        last = Some(next.number);
        Locked::take()?.apply(Input::Notified(next.number), target);
    }
}

pub fn send(settings: &Settings, node: &str, record: &Record, event: &Notification) -> Result<()> {
    let Some(run) = &settings.notify.run else {
        return Ok(());
    };
    let document = json!({
        "schema": 1,
        "id": format!("{node}-{}-{}", event.time, event.number),
        "event": event.event,
        "time": timestamp(event.time),
        "node": node,
        "text": event.text,
        "code": event.finding.as_ref().map(|finding| &finding.code),
        "finding": event.finding,
        "bundles": event.bundles,
        "decision": event.decision,
        "stage": record.stage(),
        "needs_person": record.needs_person(&settings.repair, &settings.drain),
        "dry_run": settings.drain.dry_run,
    });
    let attempt = || {
        // A file, since a notifier that reads nothing would block a pipe.
        let mut input = File::from(memfd_create("event", MemfdFlags::CLOEXEC)?);
        writeln!(input, "{document}")?;
        input.rewind()?;
        let mut command =
            Programs::new(&settings.paths, settings.notify.timeout).command(run.program())?;
        command.args(run.args()).stdin(input);
        let output = Process::start(command)?.finish(settings.notify.timeout, || false)?;
        // Its arguments may hold a token, so they stay out of the log.
        ensure!(
            output.succeeded(),
            "{} {}",
            run.program(),
            output.complaint()
        );
        Ok(())
    };
    attempt().context("the notifier has not taken an event")
}
