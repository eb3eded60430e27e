//! Warnings about the places where the node's state is stored.

use std::path::Path;

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::paths::{HISTORY_DIR, PUBLIC_DIR};
use rustix::fs::StatVfsMountFlags;

use super::files::Places;
use crate::{node, store};

/// There is none while all is well.
pub fn storage_findings() -> Vec<Finding> {
    let warn = |code, message: &str| Finding::new("gpuwarden", Verdict::Warn, code, message);
    let mut findings = Vec::new();
    for (folder, places) in [
        (PUBLIC_DIR, Places::of_watch()),
        (HISTORY_DIR, Places::of_record()),
    ] {
        let trouble = trouble_in(Path::new(folder));
        let has_failed = || {
            places
                .spare
                .exists()
                .then_some(("cannot-write", "could not be written to at the last run"))
        };
        if let Some((code, message)) = trouble.or_else(has_failed) {
            let advice = "Make room there. While both /run and /var/lib/gpuwarden are unwritable, no passive check's soft failure is confirmed.";
            findings.push(
                warn(code, message)
                    .about(folder)
                    .diagnose(Advice::software(Remedy::None, advice)),
            );
        }
        for path in node::entries(folder)
            .iter()
            .filter(|path| store::is_set_aside(path))
        {
            let found = warn(
                "state-set-aside",
                "was damaged, or written by a newer gpuwarden, and is not used",
            );
            let advice =
                "The checks go on without its faults and snoozes. Read it, then remove it.";
            findings.push(
                found
                    .about(path.to_string_lossy())
                    .diagnose(Advice::software(Remedy::None, advice)),
            );
        }
    }
    findings
}

fn trouble_in(folder: &Path) -> Option<(&'static str, &'static str)> {
    let disk = folder
        .ancestors()
        .find_map(|path| rustix::fs::statvfs(path).ok())?;
    // A file system with no limit gives 0 as its size.
    if (disk.f_blocks > 0 && disk.f_bfree == 0) || (disk.f_files > 0 && disk.f_ffree == 0) {
        Some(("disk-full", "is on a file system that is full"))
    } else if disk.f_flag.contains(StatVfsMountFlags::RDONLY) {
        Some(("cannot-write", "is on a file system that is read-only"))
    } else {
        None
    }
}
