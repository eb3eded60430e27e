//! Processes that must run, that must not, and that belong to no job.
//!
//! A user chooses the name and the command line of their own processes. So those never count as a
//! daemon, and whatever a user's process can cause only warns.

mod rules;
mod strays;
mod table;

use gpuwarden_policy::text::one_line;
pub use rules::{Rule, judge_daemon, judge_forbidden};
use serde::{Deserialize, Serialize};
pub use strays::{Stray, Strays, judge_strays};
pub use table::{Process, Program, Status, Table};

/// A process, as a finding names it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Sighting {
    pub pid: u32,
    pub uid: u32,
    pub name: String,
}

impl Sighting {
    fn of(process: &Process) -> Option<Sighting> {
        Some(Sighting {
            pid: process.pid,
            uid: process.uid()?,
            name: one_line(process.name(), 16),
        })
    }
}
