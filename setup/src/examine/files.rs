//! Looking at a file that may be missing, closed to us, or not a file at all.

use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use gpuwarden_host::trust;

use crate::doctor::{Access, File, Seen, Unseen};

const LARGEST_TEXT: u64 = 16 << 20;

/// The deepest nesting of includes in Slurm's config files.
const DEEPEST: usize = 16;
const MOST_FILES: usize = 10_000;

/// `what` is like "cannot read FILE".
pub fn unseen(what: &str, error: &io::Error) -> Unseen {
    let why = format!("{what}: {error}");
    match error.kind() {
        ErrorKind::PermissionDenied if !trust::is_root() => Unseen::Denied(why),
        _ => Unseen::Failed(why),
    }
}

fn if_there<T>(path: &Path, outcome: io::Result<T>) -> Seen<Option<T>> {
    match outcome {
        Err(error) if matches!(error.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => {
            Ok(None)
        }
        outcome => outcome
            .map(Some)
            .map_err(|error| unseen(&format!("cannot read {}", path.display()), &error)),
    }
}

pub fn examine(path: &Path) -> File {
    let access = || {
        let real = path.canonicalize()?;
        let keeps_out = |part: &&Path| {
            let needed = if part.is_dir() { 0o001 } else { 0o004 };
            part.metadata()
                .is_ok_and(|found| found.mode() & needed == 0)
        };
        Ok(Access {
            mode: real.metadata()?.mode(),
            closed_at: real.ancestors().find(keeps_out).map(PathBuf::from),
            opening: trust::opening(path)?,
        })
    };
    File {
        path: path.to_owned(),
        found: if_there(path, access()),
    }
}

/// `None` if it does not exist.
pub fn bytes(path: &Path, largest: u64) -> Seen<Option<Vec<u8>>> {
    let read = || match path.metadata()? {
        // Opening a pipe would wait for good.
        found if !found.is_file() => Err(io::Error::other("it is not a plain file")),
        found if found.len() > largest => Err(io::Error::other(format!(
            "it is larger than {} MiB",
            largest >> 20
        ))),
        _ => std::fs::read(path),
    };
    if_there(path, read())
}

pub fn text(path: &Path) -> Seen<Option<String>> {
    Ok(bytes(path, LARGEST_TEXT)?.map(|bytes| String::from_utf8_lossy(&bytes).into_owned()))
}

/// What a pattern of glob(3) matches, in order. A plain path is given whether it exists or not.
pub fn matches(pattern: &str) -> Seen<Vec<PathBuf>> {
    let options = glob::MatchOptions {
        require_literal_leading_dot: true,
        ..glob::MatchOptions::new()
    };
    match glob::glob_with(pattern, options) {
        Ok(found) if pattern.contains(['*', '?', '[']) => {
            let closed = |error: glob::GlobError| {
                unseen(
                    &format!("cannot read {}", error.path().display()),
                    error.error(),
                )
            };
            found.map(|path| path.map_err(closed)).collect()
        }
        _ => Ok(vec![pattern.into()]),
    }
}

/// Keeps files that include each other from being read for ever.
#[derive(Default)]
pub struct Includes {
    read: usize,
}

impl Includes {
    pub fn text(&mut self, path: &Path, depth: usize) -> Seen<Option<String>> {
        self.read += 1;
        if depth > DEEPEST || self.read > MOST_FILES {
            return Err(Unseen::Failed(format!(
                "{} is included more than {DEEPEST} deep or after {MOST_FILES} files; does a file include itself?",
                path.display()
            )));
        }
        text(path)
    }
}
