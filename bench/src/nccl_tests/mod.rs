//! Reading what nccl-tests prints, in every layout since 2017, and its `-J` JSON.

mod clue;
mod copies;
mod inference;
pub mod json;
mod line;
mod node_fault;
pub mod reader;
mod remarks;
mod row;
mod run;
mod text;

pub use clue::{Cause, Clue};
pub use node_fault::NodeFault;
pub use remarks::{Nvls, Remarks};
pub use run::{Failure, Outcome, Placement, Ranks, Row, Run};
pub use text::{MOST_LAUNCHES, MOST_ROWS, TextParser};
