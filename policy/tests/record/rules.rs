use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::node_state::NodeState;
use gpuwarden_policy::record::{Decision, Input, Record, Stage};

use crate::node::*;
use crate::refused;

#[test]
fn a_soft_failure_drains_only_when_the_next_run_sees_it_too() {
    let runs = node("").runs(&[bad, good, bad, unsure, bad, bad]);
    assert_eq!(runs, [false, false, false, false, false, true]);
}

#[test]
fn a_soft_failure_must_last_as_long_as_the_config_says() {
    let mut node = node("confirm_after = '11m'");
    assert_eq!(node.runs(&[bad]), [false]);
    assert_eq!(
        node.record.next_look_in(&node.settings, node.now),
        Some(660)
    );
    assert_eq!(node.runs(&[bad, bad, bad]), [false, false, true]);
}

#[test]
fn two_different_failures_do_not_confirm_each_other() {
    let other = || bad().about("/home");
    assert_eq!(node("").runs(&[bad, other, bad]), [false; 3]);
}

#[test]
fn a_clock_that_goes_back_confirms_nothing() {
    let mut node = node("");
    node.run(&[bad()]);
    node.now -= 10_000;
    assert_eq!(node.runs(&[bad, bad]), [false, true]);
}

#[test]
fn a_hard_event_drains_at_once_past_the_budget_and_never_again() {
    let mut node = node("max_nodes = 0");
    assert_eq!(node.runs(&[xid, quiet]), [true, true]);
    node.resume();
    assert_eq!(node.runs(&[quiet, quiet, xid]), [false, false, true]);
}

#[test]
fn more_of_the_same_from_before_a_resume_does_not_drain_but_something_else_does() {
    let mut node = node("");
    node.run(&[xid()]);
    node.resume();
    assert_eq!(node.runs(&[xid, quiet, xid]), [false, false, true]);
    node.resume();
    assert_eq!(node.runs(&[|| xid().about("0000:28:00")]), [true]);
}

#[test]
fn after_a_resume_a_lasting_failure_is_confirmed_afresh() {
    let mut node = node("");
    node.runs(&[bad, bad]);
    node.resume();
    assert_eq!(node.runs(&[bad, bad]), [false, true]);
}

#[test]
fn an_event_is_owed_while_the_controller_is_away_or_slurm_takes_the_node_to_be_off() {
    let mut node = node("");
    node.slurm.answers = Some(0);
    assert!(matches!(node.run(&[xid()]), Decision::Withheld { .. }));
    node.slurm.answers = None;
    node.slurm.set("n1", "idle+powering_down", "none");
    assert!(matches!(node.run(&[quiet()]), Decision::HandsOff { .. }));
    node.resume();
    assert_eq!(node.runs(&[quiet]), [true]);
}

#[test]
fn an_event_stays_open_for_months_until_its_remedy_or_an_administrator_closes_it() {
    type Change = fn(&mut Node);
    let changes: [(Change, bool); 6] = [
        (|node| node.now += 90 * 86_400, true),
        (
            |node| _ = node.run_with(&[], |run| run.reset_gpus = vec!["GPU-b".into()]),
            true,
        ),
        (
            |node| _ = node.run_with(&[xid()], |run| run.reset_gpus = vec!["GPU-a".into()]),
            false,
        ),
        (|node| node.boot += 1, false),
        (|node| node.snooze("kernel-log:xid-48", 400), false),
        (
            |node| {
                _ = node.tell(Input::Undrain {
                    findings: Vec::new(),
                    force: true,
                })
            },
            false,
        ),
    ];
    for (change, drains) in changes {
        let mut node = node("");
        node.slurm.answers = Some(0);
        node.run(&[xid()]);
        change(&mut node);
        node.slurm.answers = None;
        assert_eq!(node.runs(&[quiet, quiet]), [drains; 2]);
    }
}

#[test]
fn a_dry_run_or_an_administrators_hands_only_delay_a_drain() {
    for state in ["idle+drain", "down", "idle+maintenance", "idle"] {
        let mut node = node("");
        node.settings.dry_run = state == "idle";
        node.slurm.set("n1", state, "ticket 7");
        node.runs(&[xid, quiet]);
        assert_eq!(node.slurm.nodes["n1"], NodeState::new(state, "ticket 7"));
        assert_eq!(node.record.stage(), Stage::Suspect);
        node.resume();
        node.settings.dry_run = false;
        assert_eq!(node.runs(&[quiet]), [true], "{state}");
    }
}

#[test]
fn a_return_closes_only_the_faults_that_the_reason_told_of() {
    let other_gpu = || xid().about("0000:28:00");
    let same_gpu = || Finding {
        code: "xid-95".into(),
        ..xid()
    };
    for (together, later, drains_again) in [
        (true, other_gpu as fn() -> Finding, false),
        (false, other_gpu, true),
        (false, same_gpu, false),
    ] {
        let mut node = node("");
        node.run(&[xid(), if together { later() } else { xid() }]);
        assert_eq!(
            node.slurm.reason().unwrap().ends_with("(+1 more)"),
            together
        );
        node.run(&[later()]);
        node.resume();
        assert_eq!(node.runs(&[quiet]), [drains_again]);
    }
}

#[test]
fn an_event_that_comes_again_after_its_remedy_is_a_new_one() {
    let mut node = node("");
    node.run(&[xid()]);
    node.boot += 1;
    node.resume();
    assert_eq!(node.runs(&[xid]), [true]);
}

#[test]
fn a_drain_stays_ours_whatever_is_appended_to_its_reason_and_when_the_record_is_lost() {
    let mut node = node("auto_undrain = true\nundrain_passes = 2");
    node.runs(&[bad, bad]);
    let (since, reason) = (node.now, node.slurm.reason().unwrap() + " : reboot issued");
    node.slurm.set("n1", "down+drain+reboot_issued", &reason);
    node.boot += 1;
    node.runs(&[good]);
    assert_eq!(node.record.own_drain().unwrap().since, since);
    node.slurm.set("n1", "idle+drain", &reason);
    assert_eq!(node.runs(&[good]), [false]);

    node.runs(&[bad, bad]);
    node.record = Record::default();
    assert_eq!(node.runs(&[good, good, good]), [true; 3]);
    assert_eq!(node.record.stage(), Stage::Drained);
}

#[test]
fn what_others_wrote_in_a_reason_stays_behind_ours() {
    let mut node = node("");
    node.slurm.set("n1", "mixed+reboot_requested", "new kernel");
    node.runs(&[bad, bad, xid]);
    assert_eq!(
        node.slurm.reason().unwrap(),
        "gpuwarden: Xid 48, at 0000:18:00 (+1 more) : new kernel"
    );
}

#[test]
fn a_pending_reboot_that_lifts_our_drain_closes_nothing() {
    let mut node = node("");
    node.slurm.set("n1", "mixed+reboot_requested", "none");
    node.run(&[xid().diagnose(Advice::hardware(Remedy::Replace, "Replace it."))]);
    node.boot += 1;
    node.resume();
    assert_eq!(node.runs(&[quiet]), [true]);
}

#[test]
fn a_withheld_soft_fault_is_measured_again_before_it_drains() {
    for (verdict, code) in [
        (Verdict::Pass, "within-limit"),
        (Verdict::Error, "crash"),
        (Verdict::Fail, "below-limit"),
    ] {
        let mut node = node("max_nodes = 1");
        node.slurm.set("n2", "idle+drain", "gpuwarden: theirs");
        node.measure(Verdict::Fail, "below-limit");
        node.run(&[]);
        assert!(!node.record.wants_measurement("bandwidth"));
        node.slurm.set("n2", "idle", "none");
        assert_eq!(node.runs(&[quiet, quiet]), [false; 2]);
        assert!(node.record.wants_measurement("bandwidth"));
        node.measure(verdict, code);
        assert_eq!(node.slurm.reason().is_some(), verdict == Verdict::Fail);
        assert_eq!(
            node.record.open_faults().count(),
            usize::from(verdict != Verdict::Pass)
        );
        assert!(!node.record.wants_measurement("bandwidth"));
    }
}

#[test]
fn a_check_that_cannot_run_fails_only_if_it_worked_here_and_jobs_are_stopped_too() {
    let mut node = node("");
    assert_eq!(node.measure(Verdict::Error, "hang"), Decision::None);
    node.measure(Verdict::Pass, "within-limit");
    assert_eq!(node.measure(Verdict::Error, "no-library"), Decision::None);
    let hang = Finding::new("bandwidth", Verdict::Error, "hang", "").stops_jobs();
    assert_eq!(
        node.record
            .fail_if_it_worked_before(hang, "changed")
            .verdict,
        Verdict::Error
    );
    assert!(matches!(
        node.measure(Verdict::Error, "hang"),
        Decision::Drain {
            budget: Some(_),
            ..
        }
    ));
}

#[test]
fn a_stall_must_last_longer_unless_the_site_has_chosen_its_own_time() {
    let hung = || bad().diagnose(Advice::peer("See to the server."));
    for (keys, runs) in [
        ("", 7),
        ("confirm_after = '2m'", 2),
        ("confirm_peer_after = '10m'", 3),
    ] {
        let drained = node(keys).runs(&[hung as fn() -> Finding; 8]);
        assert_eq!(drained.iter().position(|is| *is), Some(runs - 1), "{keys}");
    }
    let mut node = node("");
    node.run(&[hung()]);
    assert_eq!(node.record.next_look_in(&node.settings, node.now), Some(60));
    node.run(&[hung()]);
    assert_eq!(node.record.next_look_in(&node.settings, node.now), None);
}

#[test]
fn a_servers_fault_drains_three_nodes_and_the_rest_only_after_hours() {
    let hung = || bad().diagnose(Advice::peer("See to the server."));
    let mut node = node("confirm_after = '1s'\nmax_nodes = 9");
    for other in ["n2", "n3", "n4"] {
        node.slurm
            .set(other, "idle+drain", "gpuwarden: /scratch is not mounted");
    }
    assert_eq!(node.runs(&[hung, hung, hung]), [false; 3]);
    node.now += 6 * 3600;
    assert_eq!(node.runs(&[hung]), [true]);
}

#[test]
fn an_unknown_state_changes_nothing_and_is_named() {
    let mut node = node("auto_undrain = true");
    node.slurm.set("n1", "idle+quarantine", "none");
    assert!(
        node.run(&[xid()])
            .to_string()
            .contains("does not know \"quarantine\"")
    );

    let mut node = self::node("auto_undrain = true");
    node.runs(&[bad, bad]);
    let reason = node.slurm.reason().unwrap();
    node.slurm.set("n1", "idle+drain+quarantine", &reason);
    assert_eq!(node.runs(&[good, good, good, good]), [true; 4]);
}

#[test]
fn every_state_and_flag_of_slurm_is_known() {
    let words = "DOWN IDLE ALLOCATED ERROR MIXED FUTURE UNKNOWN BLOCKED CLOUD COMPLETING DRAIN DYNAMIC_FUTURE \
        DYNAMIC_NORM EXTERNAL INVALID_REG FAIL MAINTENANCE POWER_DOWN POWER_UP POWERED_DOWN REBOOT_REQUESTED \
        REBOOT_ISSUED RESERVED RESUME NOT_RESPONDING PLANNED POWERING_UP POWERING_DOWN";
    for word in words.split(' ') {
        assert_eq!(
            NodeState::new(&format!("IDLE+{word}"), "").unknown_word(),
            None
        );
    }
}

#[test]
fn a_hard_fault_replaces_our_lesser_reason() {
    let mut node = node("");
    node.runs(&[bad, bad, xid, bad]);
    assert_eq!(
        node.slurm.reason().unwrap(),
        "gpuwarden: Xid 48, at 0000:18:00 (+1 more)"
    );
    assert_eq!(node.record.drains.len(), 1);
}

#[test]
fn a_drain_that_overran_the_budget_is_taken_back_even_if_the_recount_failed() {
    for answers in [None, Some(2), Some(3)] {
        let mut node = node("max_nodes = 1");
        node.run(&[bad()]);
        node.slurm.rivals = 1;
        node.slurm.answers = answers;
        assert_eq!(node.runs(&[bad]), [answers.is_some()]);
        node.slurm.answers = None;
        assert!(matches!(node.run(&[bad()]), Decision::Withheld { .. }));
        assert_eq!((node.slurm.reason(), node.record.drains.len()), (None, 0));
    }
}

#[test]
fn a_drain_whose_recount_failed_is_ours_if_there_was_room() {
    let mut node = node("auto_undrain = true\nundrain_passes = 1");
    node.run(&[bad()]);
    node.slurm.answers = Some(2);
    node.run(&[bad()]);
    node.slurm.answers = None;
    assert_eq!(node.runs(&[bad, good]), [true, false]);
}

#[test]
fn a_snooze_silences_what_it_names_until_it_ends() {
    let mut node = node("");
    node.snooze("host:/scratch", 1000);
    assert_eq!(
        node.runs(&[bad, bad, bad, bad, bad]),
        [false, false, false, false, true]
    );

    let mut node = self::node("");
    node.snooze("host:/home", 1000);
    assert_eq!(node.runs(&[bad, bad]), [false, true]);
}

#[test]
fn a_site_can_make_a_failure_a_warning_and_a_warning_a_soft_failure() {
    for selector in ["host", "Host:not-mounted", "host:/scratch"] {
        let mut node = node(&format!("warn_only = ['{selector}']"));
        assert_eq!(node.runs(&[bad, || bad().hard()]), [false; 2]);
        assert_eq!(
            Verdict::of(&node.record.passive["host"].findings),
            Verdict::Warn
        );
    }
    let errors =
        || Finding::new("network", Verdict::Warn, "link-errors", "grew").about("rdma3 (mlx5_3)");
    for selector in ["network:link-errors", "network:rdma3", "network:mlx5_3"] {
        assert_eq!(
            node(&format!("fail_on = ['{selector}']")).runs(&[errors, errors]),
            [false, true]
        );
    }
    assert_eq!(
        node("fail_on = ['network:rdma']").runs(&[errors, errors]),
        [false; 2]
    );
    refused("drain.warn_only = ['netwrk']", "did you mean \"network\"");
    refused(
        "drain.warn_only = ['xid-79']",
        "did you mean \"kernel-log:xid-79\"",
    );
    refused("drain.fail_on = ['kernel-log']", "kernel_log.codes");
    refused("drain.undrain_passes = 0", "nonzero");
}

#[test]
fn only_the_default_budget_doubles_for_a_fault_that_has_waited_six_hours() {
    for (keys, drained, is_drained_late) in [
        ("", 9, true),
        ("", 10, false),
        ("max_nodes = '5%'", 5, false),
    ] {
        let mut node = node(keys);
        for other in 2..=100 {
            let state = if other - 2 < drained {
                "idle+drain"
            } else {
                "idle"
            };
            node.slurm
                .set(&format!("n{other}"), state, "gpuwarden: theirs");
        }
        assert_eq!(node.runs(&[bad, bad]), [false, false]);
        node.now += 5 * 3600;
        assert_eq!(node.runs(&[bad]), [false]);
        node.now += 3600;
        assert_eq!(node.runs(&[bad]), [is_drained_late], "{keys} {drained}");
    }
}
