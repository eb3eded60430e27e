//! `gpuwarden report`: saved results and nccl-tests logs as one page, table or document.

pub mod document;
mod input;
pub mod node_results;
pub mod page;
mod printable;
pub mod table;

pub use input::Results;
pub use node_results::LatestResults;
