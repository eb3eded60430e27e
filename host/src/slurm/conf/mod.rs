//! Slurm's configuration, as its files and its commands show it.

pub mod gres;
mod lines;
mod nodes;
pub mod plugstack;
mod release;
mod settings;

pub use lines::{Line, Pairs, lines};
pub use nodes::{NODES_FORMAT, Node, parse_nodes};
pub use release::Release;
pub use settings::Settings;

/// Where a slurmd that is configless keeps what the controller sent it.
pub const CONFIGLESS_FOLDER: &str = "/run/slurm/conf/";
