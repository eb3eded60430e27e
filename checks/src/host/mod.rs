//! The host check: mounts, files, memory, CPUs, devices and processes, as the site lists them.

mod accounts;
mod cpus;
pub mod devices;
pub mod dmi;
mod files;
mod memory;
mod mountinfo;
mod paths;
mod pattern;
pub mod probe;
pub mod processes;
mod resources;
mod settings;

pub use accounts::{first_user_id, id_in};
pub use cpus::{Load, Topology, judge_load, judge_topology};
pub use files::{File, FileFacts, FileKind, FileQuery};
use gpuwarden_policy::finding::{Advice, Check, Finding, Verdict};
pub use memory::{judge_memory, total_memory};
pub use mountinfo::{Mounted, mounted_at, network_mounts};
pub use paths::{Answer, PathQuery, judge_path};
pub use pattern::{Pattern, Patterns};
pub use resources::{judge_cpus, judge_unit, online_cpus};
pub use settings::{Floor, Mount, Settings, Space};

pub fn finding(verdict: Verdict, code: &str, message: impl AsRef<str>) -> Finding {
    Finding::new(Check::Host.name(), verdict, code, message)
}

fn cannot_tell<'a>(why: impl AsRef<str>, advice: impl Into<Advice<'a>>) -> Finding {
    let message = format!("cannot be checked: {}", why.as_ref());
    finding(Verdict::Error, "cannot-tell", message).diagnose(advice)
}

fn unreadable(subject: &str, file: &str) -> Finding {
    let message = format!("cannot be read from {file}");
    finding(Verdict::Error, "cannot-tell", message)
        .advise("Check that /proc and /sys are mounted.")
        .about(subject)
}

fn changed_by_a_job(message: &str) -> Finding {
    let message = format!("{message}, while a job has changed the node's settings");
    finding(Verdict::Skip, "leased", message)
}
