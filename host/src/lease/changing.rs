//! The sign that a grant or a restore is at work. It may be reloading the driver, so nobody else
//! may open that, or believe what it says.

use std::os::unix::fs::symlink;
use std::path::Path;

use gpuwarden_policy::paths::CHANGING;

use crate::{log, store};

pub fn is_changing() -> bool {
    Path::new(CHANGING).exists()
}

/// Only the holder of the node's lock raises it.
pub struct ChangingMarker;

impl ChangingMarker {
    /// A restore must go ahead even if there is no room for the sign.
    pub fn raise() -> ChangingMarker {
        let path = Path::new(CHANGING);
        _ = std::fs::remove_file(path);
        let folder = path.parent().map_or(Ok(()), store::make_folder);
        let own = format!("/proc/{}", std::process::id());
        if let Err(error) = folder.and_then(|()| symlink(own, path)) {
            log::warning(format!("cannot write {CHANGING}: {error}"));
        }
        ChangingMarker
    }
}

impl Drop for ChangingMarker {
    fn drop(&mut self) {
        _ = std::fs::remove_file(CHANGING);
    }
}
