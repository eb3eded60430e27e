//! A private Slurm cluster ([`lab`]) whose nodes are simulated GPU machines ([`sim`]).
//!
//! Slurm, munge and gpuwarden are the real programs. Only the GPU hardware, its driver and the
//! node's services are simulated, by files and tools at their real paths.

pub mod install_page;
pub mod lab;
pub mod sim;
pub mod timing;
