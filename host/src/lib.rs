//! The I/O that gpuwarden's programs share.

pub mod child;
pub mod command;
pub mod config;
pub mod gpu_users;
pub mod hook;
pub mod inventory;
pub mod job;
pub mod kmsg;
pub mod lease;
pub mod limits;
pub mod lock;
pub mod log;
pub mod mount_table;
pub mod nics;
pub mod node;
pub mod notify;
pub mod pci;
pub mod record;
pub mod slurm;
pub mod steps;
pub mod store;
pub mod sys;
pub mod trust;
