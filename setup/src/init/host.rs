//! The host checks that suit a node. Only what the node passes now is turned on.

use gpuwarden_checks::host::Settings;

use super::{Facts, list, quoted};

/// What a job needs wherever a node has it: each one's table in `[host]`, name and keys. The daemons
/// look up users or bring file systems.
const CANDIDATES: [(&str, &str, &str); 12] = [
    ("mounts", "/", "{}"),
    ("mounts", "/dev/shm", "{}"),
    ("files", "/tmp", SHARED_FOLDER),
    ("files", "/var/tmp", SHARED_FOLDER),
    (
        "files",
        "/dev/null",
        r#"{ type = "char-device", mode = "0666" }"#,
    ),
    (
        "files",
        "/etc/passwd",
        r#"{ mode_includes = "0444", not_empty = true }"#,
    ),
    ("daemons", "sssd", "{}"),
    ("daemons", "nslcd", "{}"),
    ("daemons", "winbindd", "{}"),
    ("daemons", "automount", "{}"),
    ("daemons", "rpc.gssd", "{}"),
    ("daemons", "mmfsd", "{}"),
];

const SHARED_FOLDER: &str = r#"{ type = "directory", mode = "1777" }"#;

const OPTIONAL: &str = "\
# A user can cause these. The first fails a node, and the others only warn.
# host.space.\"/\" = { min_free = \"5%\" }
# host.min_free_memory = \"1GiB\"
# host.max_load_5m = \"2 per cpu\"
# host.strays.without_job = true";

fn line((table, name, keys): (&str, &str, &str)) -> String {
    format!("host.{table}.{} = {keys}", quoted(name))
}

/// The checks to try on the node.
pub fn candidates() -> Settings {
    let text = CANDIDATES.map(line).join("\n");
    let mut config: toml::Table = text.parse().expect("it is a constant");
    let section = config.remove("host").and_then(|keys| keys.try_into().ok());
    section.expect("it is a constant")
}

pub(super) fn lines(facts: &Facts) -> Vec<String> {
    let mut lines = Vec::new();
    if let Some(memory) = facts.memory {
        // Allow 2%: one DIMM of 32 is 3%, and the memory that a kernel reserves varies by less than 1%.
        let least = (memory.0 / 50 * 49) >> 20;
        lines.push(format!(
            "# It has {memory}. A lost DIMM takes it under this.\nhost.min_memory = \"{}MiB\"",
            least.max(1)
        ));
    }
    lines.extend(facts.cpus.map(|cpus| format!("host.min_cpus = {cpus}")));
    if let Some(topology) = facts.topology {
        lines.push(format!("host.sockets = {}", topology.sockets));
        lines.push(format!("host.cores = {}", topology.cores));
    }
    if !facts.units.is_empty() {
        lines.push(format!("host.units = {}", list(&facts.units)));
    }
    for (path, mounted) in &facts.mounts {
        let read_only = if mounted.read_only {
            ", read_only = true"
        } else {
            ""
        };
        lines.push(format!(
            "host.mounts.{} = {{ type = {}{read_only} }}",
            quoted(path),
            quoted(&mounted.kind)
        ));
    }
    let suits = |(table, name, _): &(&str, &str, &str)| {
        let is_listed = *table == "mounts" && facts.mounts.contains_key(*name);
        facts.passing.iter().any(|own| own == name) && !is_listed
    };
    lines.extend(CANDIDATES.into_iter().filter(suits).map(line));
    lines.push(OPTIONAL.to_owned());
    lines
}
