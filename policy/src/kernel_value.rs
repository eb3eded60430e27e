//! Values in /proc/sys and /sys.

use std::path::Path;

use anyhow::{Result, ensure};

/// Values that the kernel keeps until it reboots.
const ONE_WAY: [(&str, &str); 4] = [
    ("/proc/sys/kernel/kexec_load_disabled", "1"),
    ("/proc/sys/kernel/modules_disabled", "1"),
    ("/proc/sys/kernel/unprivileged_bpf_disabled", "1"),
    ("/proc/sys/kernel/yama/ptrace_scope", "3"),
];

/// In /proc/sys/vm, a write to either of a pair sets the other to 0.
const RIVALS: [[&str; 2]; 3] = [
    ["dirty_bytes", "dirty_ratio"],
    ["dirty_background_bytes", "dirty_background_ratio"],
    ["overcommit_kbytes", "overcommit_ratio"],
];

/// Refuses a write that is known to be irreversible, even by writing the old value back.
pub fn require_reversible(
    path: &Path,
    value: &str,
    read: impl Fn(&Path) -> Option<String>,
) -> Result<()> {
    let shown = path.to_string_lossy();
    ensure!(
        !ONE_WAY.contains(&(&shown, value)),
        "only a reboot could undo setting {shown} to {value}"
    );
    let name = shown.strip_prefix("/proc/sys/vm/").unwrap_or_default();
    let pairs = RIVALS.iter().filter(|pair| pair.contains(&name));
    for rival in pairs.flatten().filter(|rival| **rival != name) {
        let unused = read(&path.with_file_name(rival)).is_none_or(|value| value == "0");
        ensure!(
            unused,
            "setting vm.{name} would erase vm.{rival}; set that instead"
        );
    }
    Ok(())
}

/// A file's contents as they would be written back: `always [madvise] never` is `madvise`.
pub fn current(contents: &str) -> String {
    let chosen = contents
        .split_whitespace()
        .find_map(|word| word.strip_prefix('[')?.strip_suffix(']'));
    chosen.map_or_else(
        || contents.split_whitespace().collect::<Vec<_>>().join(" "),
        str::to_owned,
    )
}
