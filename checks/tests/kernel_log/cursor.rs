//! Successive runs over the log of one boot.

use crate::gpu::THREE_LINES;
use crate::*;

const DAY: u64 = 86_400;

#[test]
fn a_fault_is_reported_by_one_run_only() {
    let (mut cursor, mut log) = (Cursor::default(), record(0, 1, &lost_gpu()));
    assert_eq!(brief(&run("", &mut cursor, 2, &log)), ["hard xid-79"]);
    assert_eq!(
        run("", &mut cursor, 3, &log)[0].fact(),
        "nothing new in the kernel log"
    );
    log += &record(1, 4, &lost_gpu());
    assert_eq!(brief(&run("", &mut cursor, 5, &log)), ["hard xid-79"]);
}

#[test]
fn harmless_events_make_one_pass() {
    let found = live("", &[xid(31, "a"), xid(13, "b"), xid(31, "c")]);
    assert_eq!(brief(&found), CLEAR);
    assert_eq!(
        found[0].fact(),
        "no fault in 3 new kernel log records; harmless: xid-13, xid-31"
    );
}

#[test]
fn only_the_kernel_s_own_records_count() {
    let fault = lost_gpu();
    let log = format!("12,0,1,-;{fault}\n6,1,1,-,caller=T1;usb\n 4,2,1,-;{fault}\n DEVICE=c1:2\n");
    assert_eq!(brief(&run("", &mut Cursor::default(), 2, &log)), CLEAR);
    let log = log.replacen("12,", "2,", 1);
    assert_eq!(
        brief(&run("", &mut Cursor::default(), 2, &log)),
        ["hard xid-79"]
    );
}

#[test]
fn an_event_survives_a_split_between_runs() {
    for split in 1..3 {
        let mut cursor = Cursor::default();
        assert_eq!(
            brief(&run("", &mut cursor, 2, &records(&THREE_LINES[..split]))),
            CLEAR
        );
        let stored = serde_json::to_string(&cursor).unwrap();
        let found = run(
            "",
            &mut serde_json::from_str(&stored).unwrap(),
            3,
            &records(&THREE_LINES),
        );
        assert_eq!(found[0].fact(), "0000:4d:00.0 GPU has fallen off the bus");
    }
}

#[test]
fn records_overwritten_after_the_first_run_warn() {
    let mut cursor = Cursor::default();
    assert_eq!(brief(&run("", &mut cursor, 2, &record(500, 1, "a"))), CLEAR);
    assert_eq!(brief(&run("", &mut cursor, 2, &record(501, 1, "b"))), CLEAR);
    let found = run("", &mut cursor, 2, &record(509, 1, "c"));
    assert_eq!(brief(&found), ["warn records-lost"]);
    assert!(found[0].message.starts_with("7 kernel log records"));
}

#[test]
fn a_fault_from_long_before_the_first_run_only_warns() {
    let first = |config, log: &str| brief(&run(config, &mut Cursor::default(), DAY, log));
    let old = record(0, DAY - 3601, &lost_gpu());
    assert_eq!(first("", &old), ["warn xid-79"]);
    assert_eq!(first("max_age = '2h'", &old), ["hard xid-79"]);
    assert_eq!(
        first("", &(old + &record(1, DAY - 3599, &lost_gpu()))),
        ["hard xid-79"]
    );
}

#[test]
fn a_record_is_no_older_than_the_last_run() {
    for (last_run, expected) in [(DAY - 300, "hard xid-79"), (5, "warn xid-79")] {
        let (mut cursor, log) = (Cursor::default(), record(0, 1, "start"));
        run("", &mut cursor, last_run, &log);
        let log = log + &record(1, 10, &lost_gpu());
        assert_eq!(brief(&run("", &mut cursor, DAY, &log)), [expected]);
    }
}

#[test]
fn a_run_that_could_not_read_vouches_for_no_age() {
    let (settings, mut cursor) = (Settings::default(), Cursor::default());
    let reading = Reading::new(&settings, &mut cursor, Duration::from_secs(DAY));
    assert_eq!(
        brief(&reading.finish(Some("denied".into()))),
        ["error unreadable"]
    );
    let found = run("", &mut cursor, DAY, &record(0, 1, &lost_gpu()));
    assert_eq!(brief(&found), ["warn xid-79"]);
}
