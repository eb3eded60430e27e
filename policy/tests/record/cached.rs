//! Findings that rest on an earlier reading.

use gpuwarden_policy::finding::Finding;

use crate::node::*;

/// Whether the node is drained after a run that has only an old reading.
fn from_cache(node: &mut Node, finding: Finding) -> bool {
    node.run_with(std::slice::from_ref(&finding), |run| {
        run.cached.push(finding.clone())
    });
    node.slurm.reason().is_some()
}

#[test]
fn a_cached_failure_raises_a_suspicion_that_only_a_new_reading_confirms() {
    let mut node = node("");
    for _ in 0..5 {
        assert!(!from_cache(&mut node, bad()));
    }
    assert_eq!(node.record.next_look_in(&node.settings, node.now), Some(0));
    assert_eq!(node.runs(&[bad]), [true]);
}

#[test]
fn a_cached_pass_neither_ends_a_suspicion_nor_returns_a_node() {
    let mut node = node("auto_undrain = true\nundrain_passes = 1");
    node.runs(&[bad]);
    from_cache(&mut node, good());
    assert_eq!(node.runs(&[bad]), [true]);
    for _ in 0..5 {
        assert!(from_cache(&mut node, good()));
    }
    assert_eq!(node.runs(&[good]), [false]);
}

#[test]
fn a_drain_that_had_to_wait_does_not_rest_on_a_cached_failure() {
    let mut node = node("");
    node.settings.dry_run = true;
    assert_eq!(node.runs(&[bad, bad]), [false, false]);
    node.settings.dry_run = false;
    assert!(!from_cache(&mut node, bad()));
    assert_eq!(node.runs(&[bad]), [true]);
}
