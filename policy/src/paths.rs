//! The paths that the plugin and the programs must agree on.

use std::path::{Path, PathBuf};

pub const CONFIG: &str = "/etc/gpuwarden/gpuwarden.toml";

/// Where packages put the plugin.
pub const PLUGIN: &str = "/usr/lib/gpuwarden/spank_gpuwarden.so";

/// The names of the programs that Slurm runs.
pub const PROLOG: &str = "gpuwarden-prolog";
pub const EPILOG: &str = "gpuwarden-epilog";
pub const HEALTHCHECK: &str = "gpuwarden-healthcheck";

/// The command, which the hooks run for work that is rare or slow. It is in the same folder as they.
pub const COMMAND: &str = "gpuwarden";

/// State that a reboot clears. Only root may enter.
pub const RUN_DIR: &str = "/run/gpuwarden";

/// State that outlives a reboot.
pub const HISTORY_DIR: &str = "/var/lib/gpuwarden";

/// The undo record. It exists whenever the node may differ from its normal state.
pub const LEDGER: &str = "/run/gpuwarden/leases.json";

/// State that a reboot clears, and that `gpuwarden metrics` reads without being root.
pub const PUBLIC_DIR: &str = "/run/gpuwarden-public";

/// A symlink to the process that is changing the node's settings. It dangles if that process dies.
pub const CHANGING: &str = "/run/gpuwarden-public/changing";

/// While this exists, NCSA's Puppet module leaves the DCGM and Telegraf units alone.
pub const PUPPET_MARKER: &str = "/var/spool/slurmd/nvperfenabled";

/// Where the prolog leaves a job's [`Notice`](crate::notice::Notice).
pub fn notice(job_id: u32) -> PathBuf {
    Path::new(RUN_DIR).join(format!("job-{job_id}.json"))
}

/// An empty file that exists from the end of a job's prolog to the start of its epilog. A lease
/// whose file is missing must be undone, so a lease can be ended even on a full disk.
pub fn token(job_id: u32) -> PathBuf {
    Path::new(RUN_DIR).join(format!("job-{job_id}.held"))
}

/// A [`Stay`](crate::stay::Stay) for each job on the node, and for those that have just ended.
pub const STAYS: &str = "/run/gpuwarden/jobs";

/// An empty file that exists while the node's record has nothing that concerns a job.
pub const ALL_CLEAR: &str = "/run/gpuwarden/all-clear";
