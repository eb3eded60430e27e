//! File systems on the node's own drives that have stopped taking writes after an error.
//!
//! Each shows that differently. Btrfs, and ext4 in older kernels, turn read-only under mounts that
//! stay writable. Later ext4 adds a mount option. XFS, and ext4 in the kernels between, show
//! nothing in the mount table and fail every call.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use anyhow::Result;
use gpuwarden_host::child;
use gpuwarden_host::mount_table::{self, Mount, unescaped};
use gpuwarden_host::node::{attribute, entries, last_name};
use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::text::counted;
use gpuwarden_policy::units::Span;
use rustix::io::Errno;

use super::{Examined, finding};

pub const SERVICE: &str = "file-systems";
const TIMEOUT: Span = Span::secs(10);

const STOPPED: Advice = Advice::unknown(
    Remedy::None,
    "Check the drive with smartctl -a, then repair the file system and mount it again.",
);
const ERRORS: Advice = Advice::software(
    Remedy::None,
    "Check the drive with smartctl -a. The count stays until e2fsck has repaired the file system.",
);

fn is_writable(mount: &Mount) -> bool {
    mount.options.starts_with("rw")
}

/// Whether its path leads into another mount, which may be a user's.
fn is_hidden(mount: &Mount, table: &[Mount]) -> bool {
    let hides = |other: &&Mount| {
        [mount.id, mount.parent].contains(&other.parent)
            && ![mount.id, mount.parent].contains(&other.id)
    };
    let mut others = table.iter().filter(hides);
    others.any(|other| Path::new(mount.point).starts_with(other.point))
}

/// The block device's folder in /sys. Btrfs has a number of its own, which names no device.
fn device_of(mount: &Mount, sys: &Path) -> Option<PathBuf> {
    let by_number = sys.join("dev/block").join(mount.number).read_link();
    let source = Path::new(mount.source);
    let path = by_number.or_else(|_| source.read_link());
    let name = last_name(path.as_deref().unwrap_or(source));
    Some(sys.join("class/block").join(&name)).filter(|it| !name.is_empty() && it.exists())
}

/// A user can have a damaged image mounted, and a drive on the network is not this node's.
fn is_own_drive(device: &Path) -> bool {
    let name = last_name(device);
    let is_foreign = ["loop", "nbd", "rbd", "ublk"]
        .iter()
        .any(|it| name.starts_with(it));
    !is_foreign
        && entries(device.join("slaves"))
            .iter()
            .all(|it| is_own_drive(it))
}

pub fn check(sys: &Path) -> Examined {
    let ask = |paths: &[String]| child::ask_each(SERVICE, paths, TIMEOUT);
    examine(sys, &attribute("/proc/self/mountinfo"), ask)
}

/// `fail_calls` tells of each path whether its file system fails calls, or `None` if it hangs.
pub fn examine(
    sys: &Path,
    mountinfo: &str,
    fail_calls: impl FnOnce(&[String]) -> Result<Vec<Option<bool>>>,
) -> Examined {
    let table = Vec::from_iter(mount_table::mounts(mountinfo));
    let mut by_number = BTreeMap::<&str, Vec<&Mount>>::new();
    for mount in &table {
        if ["ext2", "ext3", "ext4", "xfs", "btrfs"].contains(&mount.kind) {
            by_number.entry(mount.number).or_default().push(mount);
        }
    }
    let (mut examined, mut unclear) = (Examined::default(), Vec::new());
    for mounts in by_number.values() {
        // The first is the oldest, so the subject does not change as jobs' bind mounts come and go.
        let mut writable = mounts.iter().filter(|mount| is_writable(mount)).peekable();
        let Some(first) = writable.peek().copied() else {
            continue;
        };
        let Some(device) = device_of(first, sys).filter(|it| is_own_drive(it)) else {
            continue;
        };
        let name = last_name(&device);
        let count = attribute(sys.join("fs/ext4").join(&name).join("errors_count"));
        let file_system = FileSystem {
            point: unescaped(first.point),
            about: format!("{} on {name}", first.kind),
            errors: count.parse().unwrap_or(0),
        };
        examined.parts.push(file_system.point.clone());
        let has = |option| first.shared.split(',').any(|it| it == option);
        // An administrator's remount makes the mount that it names read-only too.
        let was_remounted = mounts.iter().any(|mount| !is_writable(mount));
        let has_erred = file_system.errors > 0 || (first.kind == "btrfs" && !was_remounted);
        if has("emergency_ro") || has("shutdown") || (has("ro") && has_erred) {
            examined.troubles.extend(file_system.judge(true));
        } else if (first.kind == "xfs" || file_system.errors > 0)
            && let Some(reachable) = writable.find(|mount| !is_hidden(mount, &table))
        {
            unclear.push((unescaped(reachable.point), file_system));
        } else {
            examined.troubles.extend(file_system.judge(false));
        }
    }
    let (paths, unclear): (Vec<_>, Vec<_>) = unclear.into_iter().unzip();
    let answers = fail_calls(&paths);
    for (at, file_system) in unclear.iter().enumerate() {
        examined
            .troubles
            .extend(match answers.as_ref().map(|all| all[at]) {
                Ok(Some(is_stopped)) => file_system.judge(is_stopped),
                Ok(None) => Some(file_system.unknown(format!("did not answer in {TIMEOUT}"))),
                Err(error) => Some(file_system.unknown(format!("cannot be examined: {error:#}"))),
            });
    }
    examined
}

struct FileSystem {
    point: String,
    about: String,
    /// ext4 keeps this count on the drive.
    errors: u64,
}

impl FileSystem {
    fn judge(&self, is_stopped: bool) -> Option<Finding> {
        let about = &self.about;
        let found = if is_stopped {
            let message = format!("takes no more writes after an error ({about})");
            finding(Verdict::Fail, "file-system-stopped", message).diagnose(STOPPED)
        } else if self.errors > 0 {
            let message = format!(
                "has a record of {} ({about})",
                counted(self.errors, "error")
            );
            finding(Verdict::Warn, "file-system-errors", message).diagnose(ERRORS)
        } else {
            return None;
        };
        Some(found.about(&self.point))
    }

    fn unknown(&self, message: String) -> Finding {
        finding(Verdict::Error, "cannot-tell", message)
            .about(&self.point)
            .advise("Look for the drive in the kernel log, and run `gpuwarden check hardware`.")
    }
}

/// The child process that asks the file systems. Both ext4 and XFS refuse to look an attribute up
/// once they have shut down, and the question writes nothing.
pub fn serve(args: &[String]) -> Result<()> {
    child::answer_each(args, |path: &String| {
        let mut value = [0u8; 1];
        rustix::fs::lgetxattr(path, "trusted.gpuwarden", &mut value[..]) == Err(Errno::IO)
    })
}
