//! What is set up on this node and yet does nothing: a check that measures nothing, or a summary that
//! is not published.

use gpuwarden_checks::{published, stalled};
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
    let unpublished = published::read().and_then(|it| it.warning(&host.config.settings.status));
    stalled
        .into_iter()
        .chain(unpublished)
        .map(for_doctor)
        .collect()
}
