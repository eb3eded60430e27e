//! What the node remembers of the summary that it has published, and the snoozes that wait in Slurm.

use std::path::{Path, PathBuf};

use gpuwarden_host::record::{Locked, Target};
use gpuwarden_host::{log, node, store};
use gpuwarden_policy::paths::PUBLIC_DIR;
use gpuwarden_policy::record::{Input, Snooze};
use gpuwarden_policy::summary::{Published, Request};

fn path() -> PathBuf {
    Path::new(PUBLIC_DIR).join("published.json")
}

/// A file that cannot be read only means that the node publishes again.
pub fn read() -> Option<Published> {
    store::read(&path(), Published::FORMAT).ok()?
}

pub(crate) fn write(published: &Published) {
    store::write(&path(), Published::FORMAT, published).unwrap_or_else(log::error);
}

/// A busy, healthy node does not look for requests, so a snooze may be waiting when a fault comes.
/// This takes such snoozes before a fault that drains at once. They are answered later.
pub(crate) fn take_waiting_snoozes(locked: &mut Locked, target: Target) {
    if read().is_none_or(|published| published.digest.is_none()) {
        return;
    }
    let Ok((_, fields)) = target.slurm.fields() else {
        return;
    };
    let requests = fields
        .entry()
        .into_iter()
        .flat_map(|(_, entry)| &entry.requests);
    for snooze in requests.filter_map(Request::snooze) {
        take_snooze(locked, snooze, target);
    }
}

/// Does nothing if the record has the snooze already, or has none for it to cancel.
pub(crate) fn take_snooze(locked: &mut Locked, snooze: Snooze, target: Target) {
    let known = &locked.state.record.snoozes;
    let is_news = match node::now() < snooze.until {
        true => !known.contains(&snooze),
        false => known.iter().any(|own| own.what == snooze.what),
    };
    if is_news {
        let may_act = false;
        locked.apply(Input::Snooze(snooze), Target { may_act, ..target });
    }
}
