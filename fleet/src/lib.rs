//! Work across nodes: the fleet's status and history, requests to nodes, sweeps, acceptance,
//! pre-flights, the straggler test, a job's verdict, calibration and reports.

#[macro_use]
extern crate gpuwarden_host;

pub mod accept;
pub mod archive;
pub mod calibrate;
pub mod history;
pub mod job_verdict;
pub mod jobs;
pub mod measure;
pub mod pipeline;
pub mod placer;
pub mod preflight;
pub mod remote;
pub mod report;
pub mod scheduling;
pub mod scope;
pub mod status;
pub mod stragglers;
pub mod sweep;
pub mod sweeper;

use std::sync::LazyLock;

use gpuwarden_policy::config::SectionKind;

/// Every section of the config: the checks', and those of the tests across nodes.
pub static SECTIONS: LazyLock<Vec<SectionKind>> = LazyLock::new(|| {
    let own = [
        SectionKind::of::<sweep::Settings>(),
        SectionKind::of::<stragglers::Settings>(),
        SectionKind::of::<gpuwarden_checks::burn_in::Settings>(),
    ];
    [gpuwarden_checks::registry::SECTIONS, &own].concat()
});
