//! Faults in the kernel's log.
//!
//! [`Reading`] takes the records of /dev/kmsg and [`SavedLog`] the lines of a file. Both reduce
//! them to the kernel's own messages, which `recognise` turns into events and `tally` into findings.

mod event;
mod host;
mod kmsg;
mod mlx5;
mod nvrm;
mod pcie;
mod prefix;
pub mod probe;
mod recognise;
mod saved;
mod settings;
mod sxid;
mod tally;
mod xid;
mod xid_catalog;

use gpuwarden_policy::finding::{Finding, Verdict};
pub use kmsg::{Cursor, Reading};
pub use saved::SavedLog;
pub use settings::Settings;
pub use tally::Occurrence;

pub fn finding(verdict: Verdict, code: &str, message: impl AsRef<str>) -> Finding {
    Finding::new("kernel-log", verdict, code, message)
}
