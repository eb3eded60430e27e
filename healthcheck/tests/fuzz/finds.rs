//! Inputs that the fuzzer found, each with what it must give.

use gpuwarden_policy::hostlist;
use gpuwarden_policy::units::Span;

use crate::promises;

#[test]
fn a_record_that_no_cursor_can_pass_is_not_counted_on_every_run() {
    let record = |sequence: u64| {
        format!("3,{sequence},0;nvidia-nvswitch1: SXid (PCI:0000:06:00.0): 20034, a")
    };
    assert!(promises::kernel_records(record(u64::MAX - 1).as_bytes()));
    assert!(!promises::kernel_records(record(u64::MAX).as_bytes()));
}

#[test]
fn a_duration_that_overflows_by_its_fractions_is_an_error() {
    for text in [
        "0.5s18446744073709551615s0.5s",
        "0.5s 18446744073 709551615s 0.5s",
    ] {
        let error = text.parse::<Span>().unwrap_err();
        assert!(error.to_string().contains("ten years"), "{error}");
    }
}

#[test]
fn a_hostlist_of_many_endless_names_is_refused_before_it_fills_the_memory() {
    let list = |length| format!("n[10000-99999]{}", "x".repeat(length));
    assert_eq!(hostlist::expand(&list(247)).unwrap()[0].len(), 253);
    let error = hostlist::expand(&list(60_000)).unwrap_err();
    assert!(error.to_string().contains("253 characters"), "{error}");
}
