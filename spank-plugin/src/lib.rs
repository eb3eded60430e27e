//! The SPANK plugin: a file for each context, [`symbols`] for Slurm's calls to us and [`ffi`] for ours to it.
//!
//! It is loaded into every sbatch, srun and slurmstepd, so it starts no thread, reads no config
//! and makes no call to the controller.

mod ffi;
mod job_hooks;
mod submission;
mod symbols;
mod task;

/// Slurm is told that the hook failed. What follows depends on the hook.
struct Failed;

type Outcome = Result<(), Failed>;
