//! The logic of a sweep: which nodes to pair, and which to blame. [`crate::sweeper`] runs the jobs.

mod blame;
mod conclusion;
mod evidence;
mod grade;
mod groups;
mod last_look;
mod plan;
mod results;
pub mod retest;
pub mod selection;
mod spread;

use std::num::NonZeroUsize;

pub use evidence::Evidence;
use gpuwarden_bench::workload::Engine;
use gpuwarden_policy::config::Section;
use gpuwarden_policy::units::{Size, Span};
use gpuwarden_policy::values::deadline;
pub use grade::{DISTURBED, GROUP_SHARE, MIXED, NEVER_STARTED, rail_name};
pub use plan::Planned;
pub use results::{Member, Point, Purpose, Rail, Sweep, Trial};
pub use retest::RETESTED_CODES;
pub use selection::{Participant, Past, Selection, with_partners};
use serde::{Deserialize, Serialize};
pub(crate) use spread::Spread;

use crate::scheduling::placement::JobSize;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub engine: Engine,
    /// How long a node's result stays valid.
    pub validity: Span,
    /// How long saved results are kept.
    pub keep: Span,
    /// The most jobs at a time.
    pub parallel: NonZeroUsize,
    /// How long a job may wait for its nodes.
    #[serde(deserialize_with = "deadline")]
    pub wait: Span,
    /// How long its measurements may take.
    #[serde(deserialize_with = "deadline")]
    pub timeout: Span,
    /// Measure each rail of each pair, with messages of `rail_size`.
    pub rails: bool,
    pub rail_size: Size,
    /// Such as `--mpi=pmix` or `--account=ops`.
    pub srun_args: Vec<String>,
}

impl Settings {
    /// The nodes and time for a job that measures, and may then run its nodes' own checks. A check
    /// that the time limit cuts short stays due.
    pub fn need(&self, nodes: usize, with_checks: bool) -> JobSize {
        const TIME_FOR_CHECKS: Span = Span::secs(3600);
        let most = 2 * self.timeout.0 + TIME_FOR_CHECKS.0 * u32::from(with_checks);
        JobSize::new(nodes, self.timeout, Span(most))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            engine: Engine::BuiltIn,
            validity: Span::secs(7 * 24 * 3600),
            keep: Span::secs(90 * 24 * 3600),
            parallel: NonZeroUsize::new(32).expect("it is not 0"),
            wait: Span::secs(600),
            timeout: Span::secs(300),
            rails: true,
            rail_size: Size(256 << 20),
            srun_args: Vec::new(),
        }
    }
}

impl Section for Settings {
    const KEY: &str = "sweep";
}
