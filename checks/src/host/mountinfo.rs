//! /proc/self/mountinfo and /etc/fstab.

use gpuwarden_host::mount_table::{mounts, unescaped};
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mounted {
    pub kind: String,
    pub source: String,
    pub read_only: bool,
    /// With commas between them, as /proc/mounts has them.
    pub options: String,
}

/// What is mounted exactly at `path`. Of several, the last hides the others.
pub fn mounted_at(mountinfo: &str, path: &str) -> Option<Mounted> {
    let top = mounts(mountinfo).rfind(|mount| unescaped(mount.point) == path);
    // An autofs entry alone is only the trigger for a mount.
    let top = top.filter(|mount| mount.kind != "autofs")?;
    // A file system that turned itself read-only after an error shows it only in the second list.
    let options = top.options.split(',').chain(top.shared.split(','));
    let read_only = options
        .clone()
        .any(|own| own == "ro" || own == "emergency_ro");
    let others = options.filter(|option| !["ro", "rw"].contains(option));
    let options = Vec::from_iter(
        [if read_only { "ro" } else { "rw" }]
            .into_iter()
            .chain(others),
    );
    Some(Mounted {
        kind: top.kind.to_owned(),
        source: unescaped(top.source),
        read_only,
        options: unescaped(&options.join(",")),
    })
}

/// Where /etc/fstab mounts a network file system at boot.
pub fn network_mounts(fstab: &str) -> Vec<String> {
    const KINDS: [&str; 9] = [
        "nfs", "nfs4", "lustre", "gpfs", "beegfs", "wekafs", "ceph", "cifs", "panfs",
    ];
    let place = |line: &str| {
        let [source, path, kind, options, ..] = Vec::from_iter(line.split_whitespace())[..] else {
            return None;
        };
        let is_wanted =
            !source.starts_with('#') && !options.split(',').any(|option| option == "noauto");
        (is_wanted && KINDS.contains(&kind)).then(|| unescaped(path.trim_end_matches('/')))
    };
    fstab.lines().filter_map(place).collect()
}
