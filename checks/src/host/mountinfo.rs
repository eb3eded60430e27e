//! /proc/self/mountinfo and /etc/fstab.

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
    let entry = |line: &str| {
        let mut own = line.split(' ').skip(4);
        own.next().filter(|point| unescaped(point) == path)?;
        let options = own.next()?;
        let mut shared = own.skip_while(|word| *word != "-").skip(1);
        let (kind, source) = (shared.next()?, shared.next()?);
        let source = unescaped(source);
        // A file system that turned itself read-only after an error shows it only in the second list.
        let options = options.split(',').chain(shared.next()?.split(','));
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
            kind: kind.to_owned(),
            source,
            read_only,
            options: unescaped(&options.join(",")),
        })
    };
    // An autofs entry alone is only the trigger for a mount.
    let top = mountinfo.split('\n').rev().find_map(entry);
    top.filter(|mounted| mounted.kind != "autofs")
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

/// Decodes octal escapes such as `\040`. Which bytes the kernel escapes depends on the field and on
/// its release, so all are decoded.
fn unescaped(word: &str) -> String {
    let mut parts = word.split('\\');
    let mut bytes = Vec::from(parts.next().unwrap_or_default());
    for part in parts {
        let code = part.get(..3).filter(|code| !code.starts_with('+'));
        match code.and_then(|code| u8::from_str_radix(code, 8).ok()) {
            Some(byte) => bytes.extend([&[byte], &part.as_bytes()[3..]].concat()),
            None => bytes.extend([b"\\", part.as_bytes()].concat()),
        }
    }
    String::from_utf8_lossy(&bytes).into_owned()
}
