use std::time::Duration;

use crate::*;

fn ending(end: End) -> Node {
    let mut node = Node::new();
    node.remembered = vec![H100.into(); 8];
    node.facts.reading.gpus.truncate(3);
    node.facts.reading.end = end;
    node
}

fn timed_out(seconds: u64, wakes: bool, cold: bool) -> Node {
    let call = Call {
        name: "nvmlCall".into(),
        gpu: "GPU 3".into(),
        wakes,
    };
    ending(End::TimedOut {
        call,
        stalled: Duration::from_secs(seconds),
        cold,
    })
}

#[test]
fn a_hung_driver_is_a_soft_failure_that_names_the_call() {
    assert_eq!(
        timed_out(19, false, false).fact(),
        "GPU 3 is hung: no answer to nvmlCall in 20s"
    );
    assert_eq!(timed_out(19, true, false).check(), ["fail hung"]);
    assert_eq!(timed_out(19, false, true).check(), ["fail hung"]);
    assert_eq!(ending(End::Stuck).check(), ["fail hung"]);
}

#[test]
fn a_cold_or_slow_driver_is_not_hung() {
    assert_eq!(timed_out(19, true, true).check(), ["error cold-start"]);
    assert_eq!(timed_out(1, false, false).check(), ["error slow"]);
}

#[test]
fn the_gpus_that_were_read_before_a_hang_are_still_judged() {
    let mut node = timed_out(19, false, false);
    node.gpu(1).remap_failed = Some(true);
    assert_eq!(node.check(), ["fail hung", "fail remap-failed hard"]);
}

#[test]
fn a_reading_during_a_reload_is_thrown_away() {
    let mut node = ending(End::Changing);
    node.gpu(1).ecc_uncorrectable_volatile = Some(1);
    assert_eq!(node.check(), ["skip changing"]);
    assert_eq!(node.memory, Memory::default());
}

#[test]
fn a_library_that_does_not_start_is_an_error_unless_it_blames_a_gpu() {
    let refused = |code| ending(End::Refused(refusal(code))).check();
    for code in [4, 9, 18, 27, 999, 12345] {
        assert_eq!(refused(code), ["error no-reading"]);
    }
    assert_eq!(refused(15), ["fail lost hard"]);
    assert_eq!(refused(8), ["fail unreachable"]);
}

#[test]
fn a_query_that_fails_is_an_error_unless_it_blames_the_gpu() {
    let refused = |code| Node::with(|gpu| gpu.refusals.push(refusal(code))).check();
    assert_eq!(refused(999), ["error unreadable"]);
    assert_eq!(refused(15), ["fail lost hard"]);
    assert_eq!(refused(16), ["fail recovery-action hard"]);
}

#[test]
fn the_drivers_version_is_compared_number_by_number() {
    let required = |rule| Node::new().configure(&format!("driver = '{rule}'")).check();
    for rule in [
        "580.95.05",
        "580.95.5",
        "580",
        "580.*",
        ">=580",
        ">= 580.95.05",
        ">=570.124.06",
    ] {
        assert_eq!(required(rule), PASS, "{rule}");
    }
    for rule in ["580.95.06", "58", "580.9", "570", ">=580.105.08", ">=1000"] {
        assert_eq!(required(rule), ["fail driver-version"], "{rule}");
    }
    for rule in ["", ">580", "latest", "580..1"] {
        assert!(
            toml::from_str::<Settings>(&format!("driver = '{rule}'")).is_err(),
            "{rule}"
        );
    }
    let mut node = Node::new();
    node.facts.reading.driver = None;
    assert_eq!(
        node.configure("driver = '580'").check(),
        ["error driver-version"]
    );
}
