//! gpuwarden's decisions as pure functions: no I/O, no clock, no `unsafe`.
#![forbid(unsafe_code)]

pub mod acl;
pub mod bandwidth;
pub mod bench;
pub mod command_check;
pub mod config;
pub mod constraint;
pub mod counters;
pub mod doctor;
pub mod finding;
pub mod fleet;
pub mod gpu;
pub mod gpu_settings;
pub mod host_check;
pub mod init;
pub mod job;
pub mod kernel_log;
pub mod kernel_value;
pub mod lease;
pub mod machine;
pub mod metrics;
pub mod module;
pub mod nccl;
pub mod network;
pub mod node_state;
pub mod notice;
pub mod paths;
pub mod plugin_args;
pub mod record;
pub mod slurm_conf;
pub mod stragglers;
pub mod submission;
pub mod text;
pub mod training;
pub mod units;
