use gpuwarden_policy::config::{Budget, DrainSettings};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::node_state::parse_sinfo;
use gpuwarden_policy::record::{Decision, Fault, Input, Origin, reason};
use proptest::prelude::*;

use crate::node::node;

fn failure() -> Finding {
    Finding::new("bandwidth", Verdict::Fail, "below-limit", "slow")
}

fn policy(max_nodes: usize) -> DrainSettings {
    DrainSettings {
        dry_run: false,
        max_nodes: Budget::Nodes(max_nodes),
        ..DrainSettings::default()
    }
}

fn decision(sinfo: &str, findings: &[Finding], policy: &DrainSettings) -> Decision {
    let mut node = node("");
    (node.settings, node.slurm.nodes) = (policy.clone(), parse_sinfo(sinfo));
    node.tell(Input::Confirmed(Origin::Active, findings.to_vec()))
}

fn drains(sinfo: &str) -> bool {
    matches!(
        decision(sinfo, &[failure()], &policy(1)),
        Decision::Drain { .. }
    )
}

#[test]
fn only_a_node_that_can_be_given_jobs_is_drained() {
    for state in [
        "idle",
        "allocated",
        "mixed+planned",
        "idle+cloud",
        "IDLE+RESERVED",
        "mixed+reboot_requested",
        "allocated+power_down",
        "idle+powering_up",
        "unknown",
    ] {
        assert!(drains(&format!("n1|{state}|none")), "{state}");
    }
    for state in [
        "down",
        "idle+maintenance",
        "down+reboot_issued",
        "idle+powered_down",
        "idle+drain",
        "idle+fail",
        "idle+novel",
    ] {
        assert!(!drains(&format!("n1|{state}|theirs")), "{state}");
    }
    assert!(!drains("n2|idle|none"));
}

#[test]
fn the_budget_counts_our_drains_once_each_and_no_others() {
    assert!(!drains("n1|idle|none\nn2|idle+drain|gpuwarden: slow"));
    assert!(drains(
        "n1|idle|none\nn2|idle+drain|theirs, not gpuwarden: x"
    ));
    // Slurm 24.11 keeps the reason of a node that has been undrained.
    assert!(drains("n1|idle|theirs\nn2|idle|gpuwarden: slow"));
    let in_two_partitions = "n1|idle|\nn2|idle+drain|gpuwarden: x\nn2|idle+drain|gpuwarden: x";
    assert!(matches!(
        decision(in_two_partitions, &[failure()], &policy(2)),
        Decision::Drain { .. }
    ));
}

#[test]
fn a_share_of_a_small_cluster_still_allows_a_drain() {
    assert_eq!([4, 1000].map(|size| Budget::Percent(5.0).of(size)), [1, 50]);
    assert_eq!([4, 1000].map(|size| Budget::Standard.of(size)), [3, 50]);
    assert_eq!(Budget::Percent(0.0).of(1000), 0);
}

#[test]
fn a_hard_fault_leads_the_reason_and_needs_no_budget() {
    let hard = Finding::new("bandwidth", Verdict::Fail, "wrong-values", "wrong").hard();
    let reason = "gpuwarden: wrong (+1 more)".to_owned();
    assert_eq!(
        decision("n1|idle|", &[failure(), hard], &policy(0)),
        Decision::Drain {
            reason,
            budget: None
        }
    );
}

#[test]
fn an_unreadable_state_withholds_the_drain() {
    let mut node = node("");
    node.slurm.answers = Some(0);
    let decision = node.run(&[failure().hard()]);
    assert!(matches!(decision, Decision::Withheld { .. }));
}

proptest! {
    #![proptest_config(crate::repeatable())]

    #[test]
    fn without_a_failure_the_controller_is_not_even_asked(
        verdicts in prop::collection::vec(prop::sample::select(&[Verdict::Skip, Verdict::Pass, Verdict::Warn, Verdict::Error][..]), 0..5)
    ) {
        let findings: Vec<_> = verdicts.iter().map(|v| Finding::new("c", *v, "x", "m").hard()).collect();
        let mut node = node("");
        prop_assert_eq!((node.run(&findings), node.slurm.calls), (Decision::None, 0));
    }

    #[test]
    fn a_soft_failure_drains_only_in_earnest_and_within_the_budget(owned in 0..5usize, most in 0..5usize, dry_run: bool) {
        let others: String = (0..owned).map(|i| format!("\nx{i}|idle+drain|gpuwarden: slow")).collect();
        let decision = decision(&format!("n1|idle|{others}"), &[failure()], &DrainSettings { dry_run, ..policy(most) });
        prop_assert_eq!(matches!(decision, Decision::Drain { .. }), !dry_run && owned < most);
    }

    #[test]
    fn a_reason_is_one_short_line_that_we_recognise_as_ours(fact in "(?s).{0,400}", is_sweep: bool, others in 0..200usize) {
        let (finding, origin) = (Finding { message: fact, ..failure() }, if is_sweep { Origin::Sweep } else { Origin::Active });
        let reason = reason::of(&Fault::new(finding, origin, 0), others);
        prop_assert_eq!(reason::sweep_code(&reason, &["below-limit"]).is_some(), is_sweep);
        prop_assert!(reason.chars().count() <= 200 && !reason.contains(|c: char| c.is_control() || c == '"'));
        let cluster = parse_sinfo(&format!("n1|idle+drain|{reason}"));
        prop_assert_eq!(cluster["n1"].own_drain(), Some(reason.as_str()));
    }
}
