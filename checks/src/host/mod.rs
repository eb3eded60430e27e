//! The host check: mounts, space, files, memory, CPUs and units, as the site lists them.

mod mountinfo;
mod paths;
pub mod probe;
mod resources;
mod settings;

use gpuwarden_policy::finding::{Check, Finding, Verdict};
pub use mountinfo::{Mounted, mounted_at, network_mounts};
pub use paths::{Answer, PathQuery, judge_path};
pub use resources::{judge_cpus, judge_memory, judge_unit, online_cpus, total_memory};
pub use settings::{File, FileKind, Floor, Mount, Settings, Space};

pub fn finding(verdict: Verdict, code: &str, message: impl AsRef<str>) -> Finding {
    Finding::new(Check::Host.name(), verdict, code, message)
}
