//! Locks that the kernel releases when their holder dies.

use std::fs::{File, TryLockError};
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;

use anyhow::{Context, Result};
use gpuwarden_policy::paths::RUN_DIR;
use gpuwarden_policy::units::Span;

use crate::command::poll;
use crate::store;

const NODE: &str = "node.lock";
/// Every process that waits for the node lock holds this one shared. Unlike a flag file, it cannot
/// go stale.
const WAITING: &str = "waiting.lock";

fn open(name: &str) -> Result<File> {
    let path = Path::new(RUN_DIR).join(name);
    let mut options = File::options();
    options.read(true).append(true).create(true).mode(0o600);
    store::make_folder(Path::new(RUN_DIR))
        .and_then(|()| options.open(&path))
        .with_context(|| format!("cannot open {}", path.display()))
}

/// Takes the named lock, or returns `None` if it is held. It lasts while any process has the file open.
pub fn try_named(name: &str) -> Result<Option<File>> {
    let file = open(name)?;
    match file.try_lock() {
        Ok(()) => Ok(Some(file)),
        Err(TryLockError::WouldBlock) => Ok(None),
        Err(TryLockError::Error(error)) => Err(error).context(format!("cannot lock {name}")),
    }
}

/// Waits for the lock of this name, with no deadline of its own.
pub fn wait_for_named(name: &str) -> Result<File> {
    let file = open(name)?;
    file.lock().with_context(|| format!("cannot lock {name}"))?;
    Ok(file)
}

/// The lock that a process must hold to reload the driver or to run a benchmark on the GPUs.
#[derive(Debug)]
pub struct NodeLock {
    _file: File,
}

impl NodeLock {
    /// Whether anybody has taken it since the node booted.
    pub fn was_ever_taken() -> bool {
        Path::new(RUN_DIR).join(NODE).exists()
    }

    pub fn try_take() -> Result<Option<NodeLock>> {
        Ok(try_named(NODE)?.map(|_file| NodeLock { _file }))
    }

    /// Waits for the lock. A running benchmark sees that somebody is waiting, and stops.
    pub fn take(patience: Span) -> Result<NodeLock> {
        if let Some(lock) = NodeLock::try_take()? {
            return Ok(lock);
        }
        let waiting = open(WAITING)?;
        waiting.lock_shared()?;
        poll(patience.0, || NodeLock::try_take().transpose())
            .with_context(|| format!("another gpuwarden process kept the node for {patience}"))?
    }

    pub fn is_wanted(&self) -> bool {
        is_node_wanted()
    }
}

/// Whether a job's prolog is waiting for the [`NodeLock`].
pub fn is_node_wanted() -> bool {
    matches!(try_named(WAITING), Ok(None))
}
