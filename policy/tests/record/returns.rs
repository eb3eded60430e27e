//! When a drained node returns: by itself, or by `gpuwarden undrain`.

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::record::{Input, Objection};
use proptest::prelude::*;

use crate::node::*;

#[test]
fn a_node_returns_by_itself_only_if_asked_and_after_passes_in_a_row() {
    let runs = [bad, bad, good, good, bad, good, unsure, good, good];
    assert_eq!(node("").runs(&runs)[1..], [true; 8]);
    let expected = [false, true, true, true, true, true, true, true, false];
    assert_eq!(node("auto_undrain = true").runs(&runs), expected);
}

#[test]
fn only_passes_of_the_check_that_failed_bring_a_node_back() {
    let mut node = node("auto_undrain = true");
    node.runs(&[bad, bad]);
    let other_mount = || good().about("/home");
    assert_eq!(
        node.runs(&[quiet, quiet, quiet, other_mount, other_mount, other_mount]),
        [true; 6]
    );
    node.snooze("host", 9000);
    assert_eq!(node.runs(&[bad, bad, bad, bad]), [true; 4]);
}

#[test]
fn hard_faults_foreign_reasons_and_failed_restores_stay_drained() {
    let mut hard = node("auto_undrain = true");
    hard.run(&[bad().hard()]);
    assert_eq!(hard.runs(&[good as fn() -> Finding; 9]), [true; 9]);

    for reason in ["ticket 7", "gpuwarden: not restored after job 3"] {
        let mut foreign = node("auto_undrain = true");
        foreign.runs(&[bad, bad]);
        foreign.slurm.set("n1", "idle+drain", reason);
        foreign.runs(&[good as fn() -> Finding; 9]);
        assert_eq!(foreign.slurm.reason().unwrap(), reason);
    }

    let mut leased = node("auto_undrain = true\nundrain_passes = 1");
    leased.runs(&[bad, bad]);
    leased.is_restored = false;
    leased.runs(&[good]);
    assert!(leased.slurm.reason().is_some());
}

#[test]
fn a_repeat_offender_stays_drained_however_long_it_waits() {
    let mut node = node("auto_undrain = true\nundrain_passes = 1");
    let returns = |node: &mut Node| node.runs(&[bad, bad, good]) == [false, true, false];
    assert!(returns(&mut node) && returns(&mut node));
    node.now += 7 * 86_400;
    assert!(returns(&mut node) && returns(&mut node) && !returns(&mut node));
    node.now += 30 * 86_400;
    assert_eq!(node.runs(&[good]), [true]);
}

#[test]
fn undrain_wants_a_real_pass_of_what_failed() {
    let mut node = node("");
    node.runs(&[bad, bad]);
    let put_off = Finding::new("host", Verdict::Skip, "any-reason", "not now").about("/scratch");
    let elsewhere = unsure().about("/home");
    for (findings, objection) in [
        (vec![good(), elsewhere], None),
        (vec![bad()], Some(Objection::CheckFails)),
        (vec![unsure()], Some(Objection::CannotTell)),
        (vec![put_off], Some(Objection::CannotTell)),
        // The site has taken the mount out of its config.
        (vec![], None),
    ] {
        assert_eq!(
            node.record.objection(&findings, true, true),
            objection,
            "{findings:?}"
        );
    }
    node.snooze("host", 100);
    let snoozed = node.record.classify(bad(), &node.settings, node.now);
    assert_eq!(node.record.objection(&[snoozed], false, true), None);
}

#[test]
fn undrain_wants_an_events_remedy_or_force() {
    for (remedy, force, returns) in [
        (Remedy::ResetGpu, false, false),
        (Remedy::ResetGpu, true, true),
        (Remedy::None, false, true),
    ] {
        let mut node = node("");
        node.run(&[xid().diagnose(Advice::hardware(remedy, "See to it."))]);
        node.tell(Input::Undrain {
            findings: vec![quiet()],
            force,
        });
        assert_eq!(node.runs(&[quiet]), [!returns]);
        assert_eq!(
            node.record
                .events
                .iter()
                .any(|event| event.kind.name() == "forced"),
            force
        );
    }
}

proptest! {
    #![proptest_config(crate::repeatable())]

    #[test]
    fn failures_that_never_come_twice_in_a_row_cost_the_controller_nothing(picks in prop::collection::vec(0..4usize, 0..40)) {
        let mut node = node("confirm_after = '0s'");
        for pick in picks {
            node.runs(&[[bad, good, unsure, quiet][pick], good]);
        }
        prop_assert_eq!(node.slurm.calls, 0);
    }

    #[test]
    fn whatever_the_checks_say_a_foreign_reason_stays(before in 0..5usize, picks in prop::collection::vec(0..5usize, 0..40)) {
        let mut node = node("auto_undrain = true\nundrain_passes = 1");
        for (at, pick) in picks.iter().enumerate() {
            if at == before {
                node.slurm.set("n1", "idle+drain", "mine");
            }
            node.run(&[[bad, good, unsure, quiet, xid][*pick]()]);
            prop_assert!(at < before || node.slurm.reason().as_deref() == Some("mine"));
        }
    }
}
