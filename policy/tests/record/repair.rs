//! The rules of a repair that neither the model nor a scenario reaches.

use gpuwarden_policy::config::{Budget, RepairSettings, RepairStep};
use gpuwarden_policy::gpu_reset::Board;
use gpuwarden_policy::node_state::NodeState;
use gpuwarden_policy::record::{Decision, Facts, Input, Outcome, Stage, Turn, Work};
use gpuwarden_policy::repair_mark::{Mark, MarkStage};
use proptest::prelude::*;

use crate::node::{Node, bad, node, xid};

fn settings() -> RepairSettings {
    RepairSettings {
        actions: vec![RepairStep::Reset, RepairStep::Reboot],
        ..RepairSettings::default()
    }
}

/// Takes turns in which all work goes well, and returns the steps that they asked for.
fn repair(node: &mut Node, settings: &RepairSettings, facts: &Facts) -> Vec<&'static str> {
    let (mut steps, mut outcome) = (Vec::new(), None);
    loop {
        let turn = Turn {
            settings: settings.clone(),
            by_administrator: false,
            outcome,
        };
        let Decision::Repair { work } = node.tell(Input::Repair(turn)) else {
            return steps;
        };
        outcome = Some(match work {
            Work::Examine => Outcome::Examined(facts.clone()),
            Work::Bundle { .. } => Outcome::Bundled(Ok(String::new())),
            Work::Reset { .. } => {
                steps.push("reset");
                Outcome::Reset(Ok(()))
            }
            Work::PrepareReboot => {
                steps.push("reboot");
                Outcome::ReadyToReboot(facts.clone())
            }
            Work::Retest | Work::PairTest => Outcome::Retested {
                passive: Vec::new(),
                active: Some(Vec::new()),
            },
        });
    }
}

fn status(node: &Node) -> String {
    node.record.repair_status().unwrap_or_default()
}

#[test]
fn a_gpu_that_fails_every_ten_days_is_handed_over_and_its_replacement_starts_clean() {
    let mut node = node("");
    let fail = |node: &mut Node, uuid: &str| {
        node.now += 10 * 86_400;
        node.run_with(&[xid()], |run| {
            _ = run.gpus.insert("0000:18:00".into(), uuid.into())
        });
        repair(node, &settings(), &Facts::default())
    };
    assert_eq!(
        [fail(&mut node, "GPU-a"), fail(&mut node, "GPU-a")],
        [["reset"], ["reset"]]
    );
    assert!(fail(&mut node, "GPU-a").is_empty());
    assert!(status(&node).contains("GPU-a has drained the node 3 times in 30 days"));

    node.resume();
    node.run_with(&[], |run| {
        _ = run.gpus.insert("0000:18:00".into(), "GPU-new".into())
    });
    assert!(node.record.repairs.attempts.is_empty());
    node.now -= 9 * 86_400;
    assert_eq!(fail(&mut node, "GPU-new"), ["reset"]);
}

#[test]
fn a_node_that_cannot_be_reset_is_rebooted_and_one_that_can_be_neither_says_why() {
    let mut facts = Facts {
        no_reset: Some("MIG is on".into()),
        ..Facts::default()
    };
    for expected in [&["reboot"][..], &[]] {
        let mut node = node("");
        node.run(&[xid()]);
        assert_eq!(repair(&mut node, &settings(), &facts), expected);
        assert_eq!(
            status(&node).contains("but MIG is on; or a reboot, but no program"),
            expected.is_empty()
        );
        facts.no_reboot = Some("no program".into());
    }
}

#[test]
fn a_job_is_waited_for_without_limit_but_not_one_that_never_completes() {
    for (state, stage) in [
        ("mixed+drain", Stage::Drained),
        ("idle+drain+maintenance", Stage::Drained),
        ("idle+completing+drain", Stage::NeedsPerson),
    ] {
        let mut node = node("");
        node.run(&[xid()]);
        node.slurm.set("n1", state, &node.slurm.reason().unwrap());
        for _ in 0..3 {
            assert!(repair(&mut node, &settings(), &Facts::default()).is_empty());
            node.now += 86_400;
        }
        assert_eq!(node.record.stage(), stage, "{state}");
    }
}

#[test]
fn a_fault_without_a_remedy_gets_time_to_end_only_if_the_node_could_then_return() {
    for (keys, first) in [
        ("", Stage::NeedsPerson),
        ("auto_undrain = true", Stage::Drained),
    ] {
        let mut node = node(keys);
        node.runs(&[bad, bad]);
        for stage in [first, Stage::NeedsPerson] {
            assert!(repair(&mut node, &settings(), &Facts::default()).is_empty());
            assert_eq!(node.record.stage(), stage);
            node.now += 6 * 3600;
        }
    }
}

#[test]
fn only_the_same_fault_at_the_same_time_is_a_common_cause() {
    for (fault, seconds_earlier, is_common) in [
        ("kernel-log:xid-48", 3000, true),
        ("kernel-log:xid-48", 4000, false),
        ("gpu:lost", 0, false),
    ] {
        let mut node = node("");
        node.run(&[xid()]);
        for other in ["n2", "n3"] {
            let reason = format!(
                "gpuwarden: [needs person] it {{{fault} {} 0 0 0}}",
                node.now - seconds_earlier
            );
            node.slurm.set(other, "idle+drain", &reason);
        }
        assert_eq!(
            repair(&mut node, &settings(), &Facts::default()).is_empty(),
            is_common
        );
    }
}

#[test]
fn turning_repair_off_takes_its_mark_away_and_keeps_the_drain() {
    let mut node = node("");
    node.run(&[xid()]);
    let reason = node.slurm.reason();
    repair(
        &mut node,
        &RepairSettings {
            max_nodes: Budget::Nodes(0),
            ..settings()
        },
        &Facts::default(),
    );
    assert_ne!(node.slurm.reason(), reason);
    repair(&mut node, &RepairSettings::default(), &Facts::default());
    assert_eq!(
        (node.slurm.reason(), node.record.repair_status()),
        (reason, None)
    );
}

#[test]
fn one_gpu_is_reset_alone_only_where_nvidia_allows_it() {
    let can = |generation, has_nvswitch, fabric_manager_runs| {
        Board {
            generation,
            has_nvswitch,
            fabric_manager_runs,
        }
        .can_reset_one()
    };
    assert!(
        can(Some(9), true, false)
            && can(Some(10), true, true)
            && can(Some(8), true, true)
            && can(Some(8), false, false)
    );
    assert!(!can(Some(8), true, false) && !can(Some(7), false, true) && !can(None, false, true));
}

proptest! {
    #![proptest_config(crate::repeatable())]

    #[test]
    fn a_mark_is_read_back_whatever_the_fault_says(
        fact in r"[\]\[{} a-z:0-9]{0,30}( \{gpu:lost 1 0 0 0\})?",
        appended in "( : [a-z {]{1,9})?",
        (drained_at, attempts, first_attempt_at, boot) in any::<(u64, u32, u64, u32)>(),
    ) {
        let mark = Mark { stage: MarkStage::Rebooting, fault: "gpu:hung".into(), drained_at, attempts, first_attempt_at, boot };
        let reason = format!("gpuwarden: {fact}");
        let state = NodeState::new("down", &mark.around(&reason, &appended));
        prop_assert_eq!(state.mark(), Some(&mark));
        prop_assert_eq!(state.own_drain(), Some(&*(reason + &appended)));
    }

    #[test]
    fn a_process_name_cannot_forge_a_mark(name in r"(\[waiting\])?[ a-z]{0,3}\{gpu:lost 1 0 0 0\}") {
        let (mut node, mut finding) = (node(""), xid());
        (finding.subject, finding.message) = (String::new(), name);
        node.run(&[finding]);
        prop_assert!(node.slurm.nodes["n1"].own_drain().is_some() && node.slurm.nodes["n1"].mark().is_none());
    }
}

#[test]
fn a_fault_that_was_only_set_aside_is_not_taken_for_cured() {
    let mut node = node("");
    node.run(&[xid()]);
    node.snooze("kernel-log", 3600);
    assert!(repair(&mut node, &settings(), &Facts::default()).is_empty());
    assert_eq!(node.record.stage(), Stage::NeedsPerson);
}

#[test]
fn a_handover_outlasts_a_dry_run() {
    let mut node = node("");
    node.run(&[xid()]);
    let cannot = Facts {
        no_reset: Some(String::new()),
        no_reboot: Some(String::new()),
        ..Facts::default()
    };
    repair(&mut node, &settings(), &cannot);
    for is_dry_run in [true, true, false] {
        node.settings.dry_run = is_dry_run;
        assert!(repair(&mut node, &settings(), &Facts::default()).is_empty());
        assert!(node.slurm.reason().unwrap().contains("[needs person]"));
    }
}
