//! Whether a retest has shown that a drained node may return.

use gpuwarden_policy::record::reason::BURN_IN;

use super::Trial;
use super::evidence::Evidence;
use super::grade::Grade;

/// The finding codes that a retest clears only if it measures the same thing again.
pub const RETESTED_CODES: [&str; 3] = ["slow-rail", "below-limit", BURN_IN];

impl Evidence<'_> {
    /// Why a node stays drained. `code` is that of the sweep's finding, if a sweep drained it. The
    /// rules are stricter than for a node in service, because a single failure may be the old
    /// fault, which comes and goes.
    pub fn objection_to_return(&self, name: &str, code: Option<&str>) -> Option<&'static str> {
        let node = self.place_of(name);
        let Some(node) = node.filter(|node| self.level(*node) < Grade::Bad) else {
            return Some("it did not pass with any partner");
        };
        let pairs = || self.pairs_of(node);
        let has_passed = |shows: fn(&Trial) -> bool| {
            let passes = pairs().filter(|pair| pair.grade.is_some_and(|grade| grade < Grade::Bad));
            passes.map(|pair| pair.trial).any(shows)
        };
        let has_rails = |trial: &Trial| !trial.rails.is_empty();
        let has_limit =
            |trial: &Trial| (trial.finding.measured).is_some_and(|it| it.fail_below.is_some());
        let mut checks = pairs().flat_map(|pair| &pair.trial.checks);
        if code == Some(BURN_IN) {
            Some("it failed a burn-in, which only `gpuwarden accept --apply` repeats")
        } else if self.nodes[node].own_failure.is_some() {
            Some("its own checks fail")
        } else if !checks.any(|found| found.node.as_deref() == Some(name)) {
            Some("its own checks did not run")
        } else if !self.unexplained(node).is_empty() {
            Some("one of its pairs failed, and neither the partner nor a switch explains it")
        } else if code == Some("slow-rail") && !has_passed(has_rails) {
            Some("its rails were not measured")
        } else if code == Some("below-limit") && !has_passed(has_limit) {
            Some("no limit applied to its speed")
        } else {
            None
        }
    }
}
