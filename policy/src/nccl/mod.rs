//! What a machine's limits need to know of NCCL.

mod collective;
pub mod env;

pub use collective::Collective;
