use gpuwarden_fleet::sweep::{Evidence, Trial};
use gpuwarden_policy::finding::{Finding, Verdict};

use crate::model::*;

const SLOW: Option<&str> = Some("below-limit");

/// Of n0, whose own checks pass.
fn objection(code: Option<&str>, change: impl Fn(&mut Trial)) -> Option<&'static str> {
    let mut fleet = Fleet::new(6, 6, 0);
    fleet.selection.is_retest = true;
    let sweep = fleet.sweep_with(|trial| {
        if trial.nodes[0] == "n0" {
            trial.checks.push(Finding {
                node: Some("n0".into()),
                ..Finding::new("gpu", Verdict::Pass, "sound", "")
            });
            change(trial);
        }
    });
    Evidence::new(&fleet.selection, &sweep.trials).objection_to_return("n0", code)
}

#[test]
fn a_node_returns_only_if_its_own_checks_ran_and_agree() {
    assert_eq!(objection(SLOW, |_| {}), None);
    assert_eq!(
        objection(SLOW, |trial| trial.checks.clear()),
        Some("its own checks did not run")
    );
    assert_eq!(
        objection(SLOW, |trial| trial.checks[0].verdict = Verdict::Fail),
        Some("its own checks fail")
    );
}

#[test]
fn a_node_whose_fault_comes_and_goes_stays_drained() {
    let hangs_once = |trial: &mut Trial| {
        if trial.round == 1 {
            (trial.finding.verdict, trial.finding.code) = (Verdict::Error, "hang".into());
        }
    };
    assert_eq!(
        objection(SLOW, hangs_once),
        Some("one of its pairs failed, and neither the partner nor a switch explains it")
    );
    let another_rail_each_time = |trial: &mut Trial| {
        trial.finding.verdict = Verdict::Warn;
        trial.rails[trial.round as usize].busbw = 1.0;
    };
    assert_eq!(
        objection(SLOW, another_rail_each_time),
        Some("it did not pass with any partner")
    );
}

#[test]
fn a_retest_that_does_not_measure_what_drained_the_node_does_not_return_it() {
    let drained = Fleet::new(8, 8, 0).with(&[(0, Fault::Rail(3))]).sweep();
    let rail = Some(&*drained.findings[0].code);
    assert_eq!(objection(rail, |_| {}), None);
    let no_rails = |trial: &mut Trial| trial.rails.clear();
    assert_eq!(
        objection(rail, no_rails),
        Some("its rails were not measured")
    );
    assert_eq!(objection(SLOW, no_rails), None);

    let no_limit = |trial: &mut Trial| trial.finding.measured.as_mut().unwrap().fail_below = None;
    assert_eq!(
        objection(SLOW, no_limit),
        Some("no limit applied to its speed")
    );
    // That one is for the node's own checks to measure.
    assert_eq!(objection(None, no_limit), None);
}
