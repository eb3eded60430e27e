//! The files that hold a node's [`Warden`].
//!
//! What every run changes is in /run, so a healthy run writes nothing to a disk, and a full disk
//! does not keep a failure from being confirmed.

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};
use gpuwarden_host::command::poll;
use gpuwarden_host::{lock, log, node, store};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::health::{History, Warden, Watch};
use gpuwarden_policy::paths::{HISTORY_DIR, WATCH};

/// Longer than any run of the passive checks.
const PATIENCE: Duration = Duration::from_secs(180);

fn history_path() -> PathBuf {
    Path::new(HISTORY_DIR).join("health.json")
}

fn watch() -> Result<Watch> {
    let boot_id = node::boot_id();
    let watch = store::read::<Watch>(Path::new(WATCH), Watch::FORMAT)?;
    Ok(watch
        .filter(|watch| watch.boot_id == boot_id)
        .unwrap_or_default())
}

fn history() -> Result<History> {
    Ok(store::read(&history_path(), History::FORMAT)?.unwrap_or_default())
}

pub fn read_strictly() -> Result<Warden> {
    Ok(Warden {
        watch: watch()?,
        history: history()?,
    })
}

/// An unreadable file is as good as none: it must not stop the checks.
pub fn read() -> Warden {
    Warden {
        watch: watch().inspect_err(|e| log::warning(e)).unwrap_or_default(),
        history: history()
            .inspect_err(|e| log::warning(e))
            .unwrap_or_default(),
    }
}

/// A warning for each of this node's checks that has only skipped or erred for longer than its
/// validity. It reads two local files, and any user may call it.
pub fn stalled_checks(config: &Config) -> Vec<Finding> {
    read().stalled(config, node::now())
}

/// The state, with the right to change it.
pub struct Held {
    pub warden: Warden,
    history_before: History,
    _lock: File,
}

impl Held {
    pub fn try_take() -> Result<Option<Held>> {
        Ok(lock::try_named("watch.lock")?.map(|_lock| {
            let warden = read();
            let history_before = warden.history.clone();
            Held {
                warden,
                history_before,
                _lock,
            }
        }))
    }

    pub fn take() -> Result<Held> {
        poll(PATIENCE, || Held::try_take().transpose())
            .context("another health check does not end")?
    }

    /// The history goes first. Evidence may then be counted again, but is never lost.
    pub fn save(&mut self) -> Result<()> {
        self.warden.watch.boot_id = node::boot_id();
        let Warden { watch, history } = &self.warden;
        let history = match *history == self.history_before {
            true => Ok(()),
            false => store::write(&history_path(), History::FORMAT, history),
        };
        store::write(Path::new(WATCH), Watch::FORMAT, watch).and(history)
    }
}
