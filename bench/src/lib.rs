//! GPU benchmarks: the built-in engine, and running, parsing and judging the site's nccl-tests.
//!
//! [`runs`] gives orders to a [`team`] of [`worker`] processes, one for each rank, and only those
//! load NVIDIA's libraries.

#[macro_use]
extern crate gpuwarden_host;

pub mod benchmark;
pub mod ffi;
pub mod judge;
pub mod launch;
pub mod nccl_tests;
pub mod protocol;
pub mod runs;
pub mod team;
pub mod worker;
pub mod workload;

use std::path::PathBuf;

pub use ffi::presence::serve as serve_library;
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::{Finding, Verdict};

pub fn library_dirs(config: &Config) -> Vec<PathBuf> {
    let folders = config.get::<workload::Settings>().library_dirs.iter();
    folders.map(|folder| folder.0.clone()).collect()
}

pub const CHECK: &str = "bandwidth";

pub fn finding(verdict: Verdict, code: &str, message: impl AsRef<str>) -> Finding {
    Finding::new(CHECK, verdict, code, message)
}
