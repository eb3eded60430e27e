//! NCCL's collectives and environment variables, which a machine's limits refer to.

mod collective;
pub mod env;

pub use collective::Collective;
