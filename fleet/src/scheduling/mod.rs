//! Where and how Slurm will run a job of ours: nodes, partitions, accounts and topology.

pub mod accounting;
pub mod nodes;
pub mod partition;
pub mod placement;
pub mod srun;
pub mod topology;
