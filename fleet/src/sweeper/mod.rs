//! Runs a sweep as exclusive Slurm jobs, and drains the nodes that fail. [`crate::sweep`] plans them.

pub mod begin;
pub mod drains;
pub mod finish;
pub mod journal;
pub(crate) mod own_checks;
pub mod retest;
pub(crate) mod rounds;
pub mod run;
pub mod task_report;
pub mod trial;
