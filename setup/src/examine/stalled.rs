//! The checks that are set up on this node, and yet measure nothing.

use gpuwarden_checks::stalled;
use gpuwarden_host::{node, record};
use gpuwarden_policy::finding::Finding;

use super::Host;
use crate::doctor::{CHECK, ConfigState};

/// Gives no warning if the config did not load: the checks' validity is then unknown, and doctor
/// reports the config instead.
pub fn warnings(host: &Host) -> Vec<Finding> {
    if !matches!(host.state, ConfigState::Loaded) {
        return Vec::new();
    }
    let for_doctor = |warning| Finding {
        check: CHECK.to_owned(),
        ..warning
    };
    let stalled = stalled::warnings(&record::read().record, &host.config, node::now());
    stalled.into_iter().map(for_doctor).collect()
}
