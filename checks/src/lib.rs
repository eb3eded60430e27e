//! A node's checks. Each has a folder with its settings, its probe and its judge, and a line in
//! [`registry`]. [`checker`] runs them and passes their findings to the node's record.

pub mod active;
pub mod bandwidth;
pub mod bundle;
pub mod burn_in;
pub mod checker;
pub mod command;
pub mod counters;
pub mod gpu;
pub mod hardware;
pub mod host;
pub mod job_hooks;
pub mod jobs;
pub mod kernel_log;
pub mod leases;
pub mod metrics;
pub mod network;
pub mod passive;
pub mod publish;
pub mod published;
pub mod registry;
pub mod repair;
pub mod schedule;
pub mod stalled;
pub mod training;
pub mod undrain;
