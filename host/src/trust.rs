//! Root must not act on a file that somebody else can change.

use std::os::unix::fs::MetadataExt;
use std::path::Path;

use anyhow::{Context, Result, bail};

pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// As root, requires that only root can change `path`, or put another file in its place.
pub fn require(path: &Path) -> Result<()> {
    if !is_root() {
        return Ok(());
    }
    let shown = path.display();
    match opening(path).with_context(|| format!("cannot read {shown}"))? {
        Some(WriteAccess { how, fix }) => {
            bail!("refusing {shown}, which others can write: {how}; run `{fix}`")
        }
        None => Ok(()),
    }
}

/// The first way in which a user other than root could change `path` or replace it.
pub fn opening(path: &Path) -> std::io::Result<Option<WriteAccess>> {
    let (given, real) = (std::path::absolute(path)?, path.canonicalize()?);
    for part in given.ancestors().chain(real.ancestors()) {
        let (metadata, shown) = (part.symlink_metadata()?, part.display());
        // In a sticky folder, such as /tmp, nobody can replace what root owns.
        let sticky = metadata.is_dir() && metadata.mode() & 0o1000 != 0;
        let (how, fix) = if metadata.uid() != 0 {
            (format!("belongs to uid {}", metadata.uid()), "chown root")
        } else if metadata.mode() & 0o022 != 0 && !sticky && !metadata.is_symlink() {
            (
                "is writable by its group or by all".to_owned(),
                "chmod go-w",
            )
        } else if metadata.is_symlink() {
            // The target may lead through further links. The recursion ends, because `canonicalize`
            // found no loop.
            match opening(&part.with_file_name(part.read_link()?))? {
                None => continue,
                found => return Ok(found),
            }
        } else {
            continue;
        };
        let (how, fix) = (format!("{shown} {how}"), format!("{fix} {shown}"));
        return Ok(Some(WriteAccess { how, fix }));
    }
    Ok(None)
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WriteAccess {
    pub how: String,
    /// The command that corrects the owner or the mode.
    pub fix: String,
}
