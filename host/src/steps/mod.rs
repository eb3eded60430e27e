//! One file for each kind of thing that a lease can change.
//!
//! Each brings its subject to a wanted state by looking at the machine, doing what is missing and
//! reading the result back. So any of them may be interrupted, and run again.

pub mod capability;
pub mod dcgm;
pub mod device_files;
pub mod files;
pub mod gpus;
pub mod marker;
pub mod modules;
pub mod sidecars;
mod udev;
pub mod units;
pub(crate) mod unloading;
