//! Locks that the kernel releases when their holder dies.

use std::fs::{File, TryLockError};
use std::io;
use std::os::unix::fs::OpenOptionsExt;
use std::path::Path;
use std::process::Stdio;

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

/// A lock on a file, which ends when it is dropped, unless it has been given to a child.
#[derive(Debug)]
pub struct Lock(Option<File>);

impl Lock {
    /// `None` if it is held.
    pub fn try_on(file: File) -> io::Result<Option<Lock>> {
        match file.try_lock() {
            Ok(()) => Ok(Some(Lock(Some(file)))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => Err(error),
        }
    }

    /// For a lock that children are to inherit. It then lasts while any process has the file open.
    pub fn into_file(mut self) -> File {
        self.0.take().expect("only this takes the file")
    }
}

impl Drop for Lock {
    /// Closing the file is not enough: a child that another thread is starting has it open too,
    /// until that child runs its program.
    fn drop(&mut self) {
        if let Some(file) = &self.0 {
            _ = file.unlock();
        }
    }
}

impl From<Lock> for Stdio {
    fn from(lock: Lock) -> Stdio {
        lock.into_file().into()
    }
}

/// Takes the named lock, or returns `None` if it is held.
pub fn try_named(name: &str) -> Result<Option<Lock>> {
    Lock::try_on(open(name)?).with_context(|| format!("cannot lock {name}"))
}

/// Waits for the lock of this name, with no deadline of its own.
pub fn wait_for_named(name: &str) -> Result<Lock> {
    let file = open(name)?;
    file.lock().with_context(|| format!("cannot lock {name}"))?;
    Ok(Lock(Some(file)))
}

/// The lock that a process must hold to reload the driver or to run a benchmark on the GPUs.
#[derive(Debug)]
pub struct NodeLock {
    _lock: Lock,
}

impl NodeLock {
    /// Whether anybody has taken it since the node booted.
    pub fn was_ever_taken() -> bool {
        Path::new(RUN_DIR).join(NODE).exists()
    }

    pub fn try_take() -> Result<Option<NodeLock>> {
        Ok(try_named(NODE)?.map(|_lock| NodeLock { _lock }))
    }

    /// Waits for the lock. A running benchmark sees that somebody is waiting, and stops.
    pub fn take(patience: Span) -> Result<NodeLock> {
        if let Some(lock) = NodeLock::try_take()? {
            return Ok(lock);
        }
        let waiting = open(WAITING)?;
        waiting.lock_shared()?;
        let _waiting = Lock(Some(waiting));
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

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn try_at(path: &Path) -> Option<Lock> {
        Lock::try_on(File::open(path).unwrap()).unwrap()
    }

    #[test]
    fn a_dropped_lock_is_free_though_a_copy_of_its_file_is_open() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let own = File::open(file.path()).unwrap();
        let _as_after_a_fork = own.try_clone().unwrap();
        let lock = Lock::try_on(own).unwrap().unwrap();
        assert!(try_at(file.path()).is_none());
        drop(lock);
        assert!(try_at(file.path()).is_some());
    }

    #[test]
    fn a_lock_that_is_given_to_a_child_stays_held() {
        let file = tempfile::NamedTempFile::new().unwrap();
        let lock = try_at(file.path()).unwrap();
        let mut child = Command::new("sleep").arg("60").stdin(lock).spawn().unwrap();
        let is_held = try_at(file.path()).is_none();
        child.kill().unwrap();
        child.wait().unwrap();
        assert!(is_held);
    }
}
