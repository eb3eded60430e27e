//! Each node's state, and the lines that nodes share.

use gpuwarden_fleet::status::State;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::record::Stage;
use gpuwarden_policy::summary::{NotDrained, Problem};
use proptest::prelude::*;

use super::*;

const STATES: [&str; 9] = [
    "IDLE",
    "MIXED+DRAIN",
    "DOWN+NOT_RESPONDING",
    "IDLE+CLOUD+POWERED_DOWN",
    "IDLE+MAINTENANCE+RESERVED",
    "DOWN+DRAIN+REBOOT_ISSUED",
    "ALLOCATED+COMPLETING",
    "IDLE+NOT_RESPONDING",
    "IDLE+SOMETHING_NEW",
];

fn failing(check: &str, subject: &str, stage: Stage) -> Summary {
    let finding = Finding::new(check, Verdict::Fail, "gone", "is gone")
        .about(subject)
        .advise("Find it.");
    Summary {
        stage,
        needs_person: stage.is_drained(),
        problems: vec![Problem::new(&finding, NOW - 7200)],
        ..healthy()
    }
}

fn state(state: &str, reason: &str, summary: Option<Summary>) -> String {
    let nodes = nodes([shown("n1", state, reason, summary)]);
    let node = &status(&nodes).nodes[0];
    format!("{} {}", node.verdict, node.state.name())
}

#[test]
fn a_repair_that_nothing_drives_any_more_needs_a_person() {
    let marked = |stage| {
        format!(
            "gpuwarden: [{stage}] lost {{gpu:lost {} 1 {NOW} 00000001}}",
            NOW - 9000
        )
    };
    let silent = Summary {
        next: NOW - 9000,
        ..failing("gpu", "", Stage::Repairing)
    };
    assert_eq!(
        state(
            "DOWN+DRAIN+REBOOT_ISSUED",
            &marked("rebooting"),
            Some(silent.clone())
        ),
        "fail repairing"
    );
    assert_eq!(
        state(
            "DOWN+DRAIN",
            &(marked("rebooting") + " : reboot timed out"),
            Some(healthy())
        ),
        "fail needs-person"
    );
    assert_eq!(
        state("IDLE+DRAIN", &marked("retesting"), Some(silent)),
        "fail needs-person"
    );
    assert_eq!(
        state("IDLE+DRAIN", &marked("retesting"), Some(healthy())),
        "fail repairing"
    );
}

#[test]
fn a_fault_shows_through_silence_and_through_another_persons_drain() {
    let withheld = Summary {
        not_drained: Some(NotDrained::Withheld),
        ..failing("gpu", "", Stage::Suspect)
    };
    assert_eq!(
        state("IDLE+CLOUD+POWERED_DOWN", "", Some(withheld.clone())),
        "fail powered-off"
    );
    assert_eq!(
        state("IDLE+DRAIN", "fans", Some(withheld.clone())),
        "fail out-of-service"
    );
    assert_eq!(
        state(
            "IDLE",
            "",
            Some(Summary {
                next: NOW - 9000,
                ..withheld
            })
        ),
        "fail silent"
    );
}

#[test]
fn a_summary_is_overdue_after_two_health_checks_or_when_a_reboot_brings_none() {
    let with = |at, next| {
        state(
            "IDLE",
            "",
            Some(Summary {
                at,
                next,
                ..healthy()
            }),
        )
    };
    assert_eq!(with(NOW - 9000, NOW - 700), "pass healthy");
    assert_eq!(with(NOW - 9000, NOW - 1000), "error silent");
    assert_eq!(with(NOW - 90_000, NOW + 1000), "error silent");
    assert_eq!(
        state("IDLE+CLOUD+POWERED_DOWN", "", None),
        "skip powered-off"
    );
}

#[test]
fn nodes_share_a_line_for_any_gpu_but_only_for_the_same_path() {
    let faults = [
        ("gpu", "GPU 1"),
        ("gpu", "GPU 5"),
        ("gpu", "GPU 1"),
        ("host", "/home"),
        ("host", "/scratch"),
    ];
    let record = |(at, (check, subject))| {
        shown(
            &format!("n{at}"),
            "IDLE+DRAIN",
            "gpuwarden: gone",
            Some(failing(check, subject, Stage::Drained)),
        )
    };
    let nodes = nodes((1..).zip(faults).map(record));
    let lines = status(&nodes).lines();
    assert_eq!(
        Vec::from_iter(lines.iter().map(|line| &*line.hostlist)),
        ["n[1-3]", "n4", "n5"]
    );
    assert_eq!(
        (&*lines[0].text, &*lines[0].duration),
        ("on n1, for one: GPU 1 is gone", "for 10 min")
    );
    assert_eq!(
        lines[0].next,
        "Find it. Then run `gpuwarden undrain --nodes n[1-3]`."
    );
}

proptest! {
    #![proptest_config(repeatable())]

    #[test]
    fn only_a_node_with_a_fresh_summary_passes(at in 0..STATES.len(), reason in "(gpuwarden: )?[ -~]{0,20}", is_old: bool) {
        let summary = is_old.then(|| Summary { next: NOW - 9000, ..healthy() });
        prop_assert!(!state(STATES[at], &reason, summary).starts_with("pass"));
    }

    #[test]
    fn no_reason_changes_what_is_read_of_any_node(lines in prop::collection::vec("(   )?(NodeName=n9|State=IDLE|Extra=x|\\[a@1\\]|[!-~ ]{1,12}){1,3}", 1..4)) {
        let reason = format!("x{}", lines.join("\n"));
        let read = nodes([shown("n1", "IDLE+DRAIN", &reason, Some(healthy())), shown("n2", "IDLE", "", Some(healthy()))]);
        prop_assert_eq!(Vec::from_iter(status(&read).nodes.iter().map(|it| it.state)), [State::OutOfService, State::Healthy]);
        prop_assert_eq!((read[0].reason_at, read[0].summary()), (Some(NOW - 600), Some(&healthy())));
    }

    #[test]
    fn any_text_is_read_without_a_panic(text in "(NodeName=|\n\n|   State=|   Reason=| \\[|@|\\]|   Extra=|\\{\"gpuwarden\":1|\\PC){0,30}") {
        let read = listing::parse(&text);
        prop_assert!(status(&read).lines().iter().all(|line| !line.text.contains(char::is_control)));
    }
}
