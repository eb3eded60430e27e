//! The `gpuwarden` command, and the health check that slurmd runs.

#[macro_use]
extern crate gpuwarden_host;

pub mod cli;
mod detach;
pub mod hook;
pub mod nccl_log;

pub use gpuwarden_setup::import;
