//! Nodes that differ from the others of their kind.

use gpuwarden_policy::finding::Verdict;
use proptest::prelude::*;

use super::*;

fn node(number: usize, kind: &str, has: &[(&str, &str)]) -> String {
    let has = has
        .iter()
        .map(|(key, value)| (key.to_string(), value.to_string()))
        .collect();
    shown(
        &format!("n{number}"),
        "IDLE",
        "",
        Some(Summary {
            kind: kind.into(),
            has,
            ..healthy()
        }),
    )
}

#[test]
fn a_rolling_upgrade_is_one_line_with_two_groups_even_before_every_benchmark() {
    let fleet = nodes((1..=500).map(|at| {
        let version = if at <= 200 { "new" } else { "old" };
        let parts = [
            ("driver", version),
            ("kernel", version),
            ("vbios", "1"),
            ("nccl", version),
        ];
        node(at, "h100", &parts[..if at % 7 == 0 { 3 } else { 4 }])
    }));
    let lines = status(&fleet).lines();
    assert_eq!((lines.len(), &*lines[0].hostlist), (1, "n[1-200]"));
    let expected = [
        "n[201-500] have driver old, kernel old, NCCL old",
        "n[1-200] have driver new, kernel new, NCCL new",
    ];
    assert_eq!(lines[0].details, expected);
}

#[test]
fn other_kinds_are_not_compared_and_a_chosen_node_is_compared_with_all() {
    let fleet = nodes((1..=6).map(|at| {
        node(
            at,
            if at < 5 { "h100" } else { "a100" },
            &[("vbios", ["1", "1", "1", "2", "3", "3"][at - 1])],
        )
    }));
    let verdict = |at: usize| Status::of(&fleet, &[&fleet[at - 1]], CLOCK).verdict();
    assert_eq!(
        [1, 4, 5].map(verdict),
        [Verdict::Pass, Verdict::Warn, Verdict::Pass]
    );
}

proptest! {
    #![proptest_config(repeatable())]

    #[test]
    fn drift_only_warns_and_each_group_has_what_is_said_of_it(versions in prop::collection::vec([0..3u8, 0..2u8], 1..12)) {
        let fleet = nodes(versions.iter().enumerate().map(|(at, [a, b])| node(at, "h100", &[("driver", &a.to_string()), ("kernel", &b.to_string())])));
        let status = status(&fleet);
        let is_alike = versions.iter().all(|it| *it == versions[0]);
        prop_assert_eq!(status.verdict(), if is_alike { Verdict::Pass } else { Verdict::Warn });
        for group in status.drift.iter().flat_map(|drift| &drift.groups) {
            for own in fleet.iter().filter(|it| group.nodes.contains(&it.name)) {
                prop_assert!(group.has.iter().all(|(key, value)| own.summary().unwrap().has[*key] == *value));
            }
        }
    }
}
