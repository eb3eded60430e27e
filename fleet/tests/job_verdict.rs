//! `gpuwarden job`'s reading of sacct and squeue.

use std::collections::BTreeMap;

use gpuwarden_fleet::job_verdict::{Answer, Watch, parse};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

const HIT: &str = "[gpuwarden hardware n1 run 1: Xid 79]";

fn answer(state: &str, comment: &str, drained_at: u64) -> Answer {
    let mut job = parse(&format!("7|7|{state}|n[1-2]|1000|2000|{comment}|"), "").remove(0);
    job.has_accounting = true;
    job.answer(&Watch::Always, &BTreeMap::from([("n2".into(), drained_at)]))
        .0
}

#[test]
fn a_job_without_a_verdict_is_cleared_only_if_nothing_casts_doubt_on_that() {
    for (state, drained_at, expected) in [
        ("FAILED", 999, Answer::NoFaultFound),
        ("FAILED", 2100, Answer::NotKnown),
        ("CANCELLED by 5", 1500, Answer::NotKnown),
        ("FAILED", 9000, Answer::NoFaultFound),
        ("COMPLETED", 2100, Answer::NoFaultFound),
        ("NODE_FAIL", 0, Answer::NotKnown),
    ] {
        assert_eq!(answer(state, "", drained_at), expected, "{state}");
    }
}

#[test]
fn a_programs_error_is_left_out_beside_a_fault_of_the_same_run() {
    let own = |run| format!("[gpuwarden program n2 run {run}: Xid 31]");
    let jobs = parse(
        &format!("7|7|FAILED|n[1-2]|1|2|{} {HIT} {}|", own(1), own(2)),
        "",
    );
    assert_eq!(
        Vec::from_iter(jobs[0].verdicts.iter().map(|it| it.run)),
        [1, 2]
    );
}

proptest! {
    #![proptest_config(Config { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() })]

    #[test]
    fn a_verdict_is_found_after_any_text_of_an_administrators(theirs in "([ -~]|\n){0,60}") {
        prop_assert_eq!(answer("FAILED", &format!("{theirs} {HIT}"), 0), Answer::Hardware);
        let squeue = format!("7|7|N/A|N/A|N/A|RUNNING|n1|1000|2000|1|{theirs} {HIT}");
        prop_assert_eq!(parse(&format!("7|7|REQUEUED|n2|1|2|{HIT}|"), &squeue)[0].verdicts.len(), 1);
    }
}
