//! Outages, from the rows of `sacctmgr show event`.

use gpuwarden_fleet::history::{hit_jobs, outages};
use gpuwarden_policy::repair_mark::MarkStage;
use gpuwarden_policy::summary::PastDrain;
use proptest::prelude::*;

use super::*;

#[test]
fn the_rows_of_one_repair_are_one_drain_even_across_its_pair_test() {
    let marked = |stage: &str| {
        format!("gpuwarden: [{stage}] Xid 79 {{kernel-log:xid-79 100 1 200 00000001}}")
    };
    let rows = [
        "n1|50|100|DOWN*|Not responding".to_owned(),
        "n1|100|200|DRAIN|gpuwarden: Xid 79".to_owned(),
        format!("n1|200|210|DRAIN|{}", marked("rebooting")),
        format!("n1|210|500|REBOOT^|{} : reboot issued", marked("rebooting")),
        format!("n1|500|600|DRAIN|{}", marked("retesting")),
        format!("n1|660|700|DRAIN|{}", marked("needs person")),
        "n1|700|800|DRAIN|RMA | ask Kim\nsecond line".to_owned(),
        "n1|900|Unknown|DRAIN|gpuwarden: all_reduce 212 GB/s at 8 GiB, limit 430".to_owned(),
        "n2|100|Unknown|IDLE~|Powered down".to_owned(),
    ];
    let all = outages::parse(&rows.join("\n"));
    assert_eq!(Vec::from_iter(all.keys()), ["n1"]);
    let brief = Vec::from_iter(
        all["n1"]
            .iter()
            .map(|it| (it.start, it.end, it.is_ours, it.kind())),
    );
    let expected = [
        (50, Some(100), false, "Not responding".to_owned()),
        (100, Some(800), true, "kernel-log:xid-79".to_owned()),
        (900, None, true, "all_reduce GB/s at GiB, limit".to_owned()),
    ];
    assert_eq!(brief, expected);
    assert_eq!(
        all["n1"][1].stages,
        [
            (200, MarkStage::Rebooting),
            (500, MarkStage::Retesting),
            (660, MarkStage::NeedsPerson)
        ]
    );
}

#[test]
fn a_requeued_job_counts_once_and_its_own_bug_not_at_all() {
    let hit = "[gpuwarden hardware n1 run 1: Xid 79]";
    let rows = format!(
        "7|alice|500|{hit}|\n7|alice|Unknown|{hit} [gpuwarden program n1 run 2: Xid 13]|\n8|bob|600|ticket|{hit}\n"
    );
    let jobs = hit_jobs(&rows, &["n1".to_owned()].into(), 999);
    assert_eq!(
        Vec::from_iter(jobs.iter().map(|it| (&*it.job, it.time))),
        [("7", 500), ("8", 600)]
    );
}

proptest! {
    #![proptest_config(repeatable())]

    #[test]
    fn a_nodes_outages_cover_its_rows_and_never_overlap(rows in prop::collection::vec((0..3u64, 1..50u64, any::<bool>()), 1..20)) {
        let (mut time, mut text) = (1, Vec::new());
        for (gap, length, is_ours) in &rows {
            let (start, reason) = (time + gap * 10, if *is_ours { "gpuwarden: x" } else { "fans" });
            time = start + length;
            text.push(format!("n1|{start}|{time}|DRAIN|{reason}"));
        }
        text.reverse();
        let outages = &outages::parse(&text.join("\n"))["n1"];
        prop_assert!(outages.windows(2).all(|pair| pair[0].end <= Some(pair[1].start)));
        let total: u64 = outages.iter().map(|it| it.end.unwrap() - it.start).sum();
        prop_assert_eq!(total, rows.iter().map(|(_, length, _)| length).sum::<u64>());
    }
}

#[test]
fn a_drain_that_a_test_lifted_for_a_time_counts_once_and_has_not_ended() {
    let drain = |at, until| PastDrain {
        at,
        until,
        ..PastDrain::default()
    };
    let summary = Summary {
        drains: vec![drain(100, Some(405)), drain(405, None)],
        ..healthy()
    };
    let mut node = nodes([shown("n1", "IDLE+MAINTENANCE+RESERVED", "", Some(summary))]);
    listing::mark_reserved(
        &mut node,
        "ReservationName=gpuwarden-sweep-1 StartTime=700 Nodes=n[1-2]",
    )
    .unwrap();
    let rows = [(100, 200), (300, 400), (405, 500), (600, 700)]
        .map(|(start, end)| format!("n1|{start}|{end}|DRAIN|gpuwarden: x"));
    let mut all = outages::parse(&rows.join("\n")).remove("n1").unwrap();
    outages::complete(&mut all, &node[0]);
    assert_eq!(
        Vec::from_iter(all.iter().map(|it| (it.start, it.end))),
        [(100, Some(400)), (405, None)]
    );
}
