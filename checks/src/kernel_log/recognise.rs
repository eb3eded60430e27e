//! From one of the kernel's messages to an event.
//!
//! A user chooses the 15 bytes of a process name, which open some messages, and file names, which
//! come later in them. So every match starts at the first byte and takes more than 15 bytes of a
//! driver's own wording.

use gpuwarden_policy::kernel_record::Family;
use serde::{Deserialize, Serialize};

use super::event::Event;
use super::{host, mlx5, nvrm, pcie, sxid, xid};

/// What earlier messages said of an event that a later one completes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Unfinished {
    /// The address in the first of the three lines on a lost GPU.
    gpu: String,
    /// Whether the firmware's report that is being printed is of a fatal error.
    firmware_fatal: bool,
}

pub fn recognise(message: &str, unfinished: &mut Unfinished) -> Option<Event> {
    match Family::of(message)? {
        Family::Xid => xid::event(message),
        Family::Driver => nvrm::event(message.strip_prefix("NVRM: ")?, &mut unfinished.gpu),
        Family::NvSwitch => sxid::event(message),
        Family::Firmware => pcie::firmware_event(message, &mut unfinished.firmware_fatal),
        Family::Pcie => pcie::event(message),
        Family::Host => host::event(message),
        Family::Adapter => mlx5::event(message),
    }
}
