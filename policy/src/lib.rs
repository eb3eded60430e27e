//! The types and decisions that gpuwarden's programs share. No I/O, no clock, no `unsafe`.
#![forbid(unsafe_code)]

pub mod acl;
pub mod config;
pub mod constraint;
pub mod finding;
pub mod gpu_reset;
pub mod gpu_settings;
pub mod hostlist;
pub mod job;
pub mod kernel_record;
pub mod kernel_value;
pub mod lease;
pub mod machine;
pub mod metrics;
pub mod module;
pub mod nccl;
pub mod node_state;
pub mod notice;
pub mod paths;
pub mod pcie;
pub mod plugin_args;
pub mod record;
pub mod repair_mark;
pub mod stay;
pub mod submission;
pub mod summary;
pub mod text;
pub mod units;
pub mod values;
