//! Work across nodes, as exclusive Slurm jobs.

pub mod begin;
pub mod drains;
pub mod finish;
pub mod journal;
mod own_checks;
pub mod retest;
mod rounds;
pub mod run;
pub mod task_report;
pub mod trial;
