//! Which results count, and the CSV and JSON.

use std::collections::HashMap;

use gpuwarden_fleet::sweep::Sweep;
use gpuwarden_policy::finding::Verdict;
use serde_json::{Value, json};

use crate::extremes::taint;
use crate::made_up::{DAY, Fault, Fleet, save};
use crate::support::{Answer, Launch, Site};
use crate::{ALL_SAVED, troubled_site};

fn rows(csv: &str) -> Vec<HashMap<String, String>> {
    let mut reader = csv::Reader::from_reader(csv.as_bytes());
    reader.deserialize().map(Result::unwrap).collect()
}

/// The newest is named first, so that only the dates can put them in order.
fn report_on(older: &impl serde::Serialize, newer: &impl serde::Serialize) -> Answer {
    let site = Site::new("");
    save(&site.path("older"), older);
    save(&site.path("newer"), newer);
    site.json("report newer older")
}

fn with(faults: &[(usize, Fault)], later: u64) -> Fleet {
    Fleet {
        faults: faults.to_vec(),
        later,
        ..Fleet::healthy(16)
    }
}

#[test]
fn a_repaired_node_is_no_longer_blamed() {
    let (before, after) = (with(&[(3, Fault::Slow)], 0), with(&[], DAY));
    let (before, after) = (before.sweep(), after.sweep());
    let answer = report_on(&before, &after);
    assert_eq!((answer.exit, answer.list("findings").len()), (0, 0));
    assert_eq!(answer.list("replaced_findings")[0]["node"], "gpu03");
    let node = &answer.list("nodes")[2];
    assert_eq!(
        [&node["verdict_before"], &node["verdict"]],
        ["fail", "pass"]
    );
    let busbw = |sweep: &Sweep| sweep.members[2].measured.unwrap().busbw;
    let expected = (busbw(&after) - busbw(&before)) / busbw(&before) * 100.0;
    assert!((node["change_percent"].as_f64().unwrap() - expected).abs() < 1e-6);
}

#[test]
fn a_node_that_a_later_sweep_did_not_test_is_not_cleared() {
    let before = with(&[(3, Fault::Slow), (16, Fault::SlowRail)], 0).sweep();
    let mut after = with(&[(3, Fault::Busy)], DAY).sweep();
    after.members.pop();
    let answer = report_on(&before, &after);
    answer.finds(&["fail below-limit", "fail slow-rail", "skip not-tested"]);
    assert_eq!(answer.list("nodes")[2]["source"], before.id);
}

#[test]
fn an_uplink_is_cleared_only_by_a_pass_across_it() {
    let with_bad_uplink = |later| Fleet {
        bad_uplink: Some(4),
        ..with(&[], later)
    };
    let (before, mut after) = (with_bad_uplink(0).sweep(), with_bad_uplink(DAY).sweep());
    let twice = report_on(&before, &after);
    assert_eq!(twice.finds(&["fail bad-uplink"]).first("source"), after.id);
    after.findings.clear();
    let still = report_on(&before, &after);
    assert_eq!(still.finds(&["fail bad-uplink"]).first("source"), before.id);
    after.trials.last_mut().unwrap().finding.verdict = Verdict::Pass;
    assert_eq!(report_on(&before, &after).exit, 0);
}

#[test]
fn a_straggler_is_cleared_by_a_later_straggler_test_and_not_by_a_sweep() {
    let (before, later) = (with(&[], 0).stragglers(Some(10), 20), with(&[], DAY));
    report_on(&before, &later.stragglers(None, 0)).finds(&["pass none"]);
    let mut broken = later.stragglers(None, 0);
    broken.findings[0].verdict = Verdict::Error;
    report_on(&before, &broken).finds(&["fail straggler", "error none"]);
    let answer = report_on(&before, &later.sweep());
    answer.finds(&["fail straggler"]);
    assert_eq!(answer.list("nodes")[9]["verdict"], "fail");
}

#[test]
fn figures_of_different_sizes_are_not_compared() {
    let (before, mut after) = (with(&[], 0).sweep(), with(&[], DAY).sweep());
    after.members[0].measured.as_mut().unwrap().size_bytes /= 2;
    let answer = report_on(&before, &after);
    let changes = [0, 1].map(|n| answer.list("nodes")[n]["change_percent"].is_number());
    assert_eq!(changes, [false, true]);
}

#[test]
fn the_table_has_every_finding_node_point_rail_and_rank() {
    let site = troubled_site(16);
    site.write("a.log", Launch::at(478.0).text());
    let (exit, csv) = site.text(&format!("report --format csv {ALL_SAVED} a.log"));
    assert_eq!(exit, 2);
    let rows = rows(&csv);
    let pick = |filter: &[(&str, &str)], columns: &[&str]| -> Vec<String> {
        let wanted = |row: &&HashMap<_, String>| filter.iter().all(|(key, it)| row[*key] == *it);
        let cells = |row: &HashMap<String, String>| {
            let cells: Vec<&str> = columns.iter().map(|key| row[*key].as_str()).collect();
            cells.join(" ")
        };
        rows.iter().filter(wanted).map(cells).collect()
    };
    let count = |record| pick(&[("record", record)], &[]).len();
    let counts = ["report", "finding", "node", "rail", "rank"].map(count);
    assert_eq!(counts, [1, 8, 32, 24, 256]);
    let node = [("record", "node"), ("node", "gpu03")];
    assert_eq!(
        pick(&node, &["current", "switch", "verdict", "fail_below"]),
        ["false leaf1 pass 250.0", "true leaf1 fail 250.0"]
    );
    let slow_rail = [("record", "rail"), ("busbw", "11.5")];
    assert_eq!(
        pick(&slow_rail, &["node", "network"]),
        ["gpu06,gpu01 rdma3"]
    );
    let origin = pick(&[("delays_begun", "3")], &["node", "gpu", "slowest_ms"]);
    assert_eq!(origin, ["gpu10 5 42.0"]);
    let point = [("record", "point"), ("source", "a.log")];
    assert_eq!(pick(&point, &["size_bytes", "busbw"]), ["8589934592 478.0"]);
}

#[test]
fn no_cell_is_a_formula() {
    let site = troubled_site(16);
    for start in ["=", "+", "-", "@", "\t=", "\r\n =", "a;=", "a,\"=", "＝"] {
        for (name, copy) in ALL_SAVED.split(' ').zip(["a", "b", "c"]) {
            let saved = std::fs::read(site.path(name)).unwrap();
            let mut saved: Value = serde_json::from_slice(&saved).unwrap();
            taint(&mut saved, &|text| format!("{start}1+1 {text}"));
            site.write(copy, saved.to_string());
        }
        let rows = rows(&site.text("report --format csv a b c").1);
        assert!(rows[1]["message"].contains("1+1 84 GB/s"), "{start:?}");
        let cells = rows.iter().flat_map(HashMap::values);
        for cell in cells.flat_map(|cell| cell.split(';')) {
            assert!(
                !cell.trim().starts_with(['=', '+', '-', '@', '＝']),
                "{cell}"
            );
        }
    }
}

#[test]
fn a_log_gets_the_findings_and_runs_that_judge_gives_it() {
    let site = Site::new("");
    site.write("a.log", Launch::at(212.0).text());
    for flags in ["--machine hgx-h100-8", "--min-busbw 200GB/s", ""] {
        let judged = site.json(&format!("judge a.log {flags}"));
        let reported = site.json(&format!("report a.log {flags}"));
        let mut finding = judged.list("findings")[0].clone();
        finding["source"] = json!("a.log");
        assert_eq!(reported.list("findings"), [finding]);
        assert_eq!(
            (reported.exit, reported.rows(0)),
            (judged.exit, judged.rows(0))
        );
    }
}
