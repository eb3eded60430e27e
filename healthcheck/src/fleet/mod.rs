//! Work across nodes, as exclusive Slurm jobs.

mod account;
pub mod archive;
pub mod begin;
pub mod drains;
pub mod finish;
pub mod jobs;
pub mod journal;
mod own_checks;
pub mod pipeline;
pub mod placement;
pub mod retest;
mod rounds;
pub mod scope;
pub mod sweep;
pub mod trial;
