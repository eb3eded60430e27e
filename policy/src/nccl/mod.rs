//! Reading what nccl-tests prints, in every layout since 2017, and its `-J` JSON.

mod clue;
mod collective;
mod copies;
pub mod env;
pub mod json;
mod line;
mod node_fault;
mod remarks;
mod row;
mod run;
mod text;

pub use clue::{Cause, Clue};
pub use collective::Collective;
pub use node_fault::NodeFault;
pub use remarks::{Nvls, Remarks};
pub use run::{Failure, Outcome, Placement, Ranks, Row, Run};
pub use text::{MOST_LAUNCHES, MOST_ROWS, TextParser};
