//! From one of the kernel's messages to an event.
//!
//! A user chooses the 15 bytes of a process name, which open some messages, and file names, which
//! come later in them. So every match starts at the first byte and takes more than 15 bytes of a
//! driver's own wording.

use serde::{Deserialize, Serialize};

use super::event::Event;
use super::{mlx5, nvrm, pcie, sxid, xid};

/// What earlier messages said of an event that a later one completes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unfinished {
    /// The address in the first of the three lines on a lost GPU.
    gpu: String,
    /// Whether the firmware's report that is being printed is of a fatal error.
    firmware_fatal: bool,
}

/// Substring tests come first, so that a run on a healthy node compiles no regular expression.
pub fn recognise(message: &str, unfinished: &mut Unfinished) -> Option<Event> {
    if message.starts_with("NVRM: Xid ") {
        xid::event(message)
    } else if let Some(text) = message.strip_prefix("NVRM: ") {
        nvrm::event(text, &mut unfinished.gpu)
    } else if message.contains("SXid (") {
        sxid::event(message)
    } else if message.contains("[Hardware Error]:") {
        pcie::firmware_event(message, &mut unfinished.firmware_fatal)
    } else if message.contains("PCIe Bus Error")
        || message.contains(": AER: ")
        || message.contains(": DPC: ")
    {
        pcie::event(message)
    } else if message.starts_with("mlx5_") {
        mlx5::event(message)
    } else {
        None
    }
}
