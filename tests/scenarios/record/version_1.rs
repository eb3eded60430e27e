//! The state that the release with format 1 left behind. Its binary wrote the files in `version_1/`.

use std::time::{SystemTime, UNIX_EPOCH};

use serde_json::Value;

use super::*;
use crate::health::{measurements, will_measure};
use crate::sweep::{drained, fleet};

const FILES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/scenarios/record/version_1");

/// Copies a case's files to the machine, as if they had been written a moment ago and in this boot.
fn install(machine: &Machine, case: &str) {
    fn adjust(value: &mut Value, later: u64, boot_id: &str) {
        match value {
            Value::Number(time)
                if time
                    .as_u64()
                    .is_some_and(|time| (1_700_000_000..2_000_000_000).contains(&time)) =>
            {
                *value = (time.as_u64().unwrap() + later).into()
            }
            Value::Array(items) => items
                .iter_mut()
                .for_each(|item| adjust(item, later, boot_id)),
            Value::Object(fields) => {
                fields
                    .values_mut()
                    .for_each(|field| adjust(field, later, boot_id));
                fields
                    .get_mut("boot_id")
                    .into_iter()
                    .for_each(|id| *id = boot_id.into());
            }
            _ => {}
        }
    }
    let text = std::fs::read_to_string(format!("{FILES}/{case}.json")).unwrap();
    let mut case: Value = serde_json::from_str(&text).unwrap();
    let now = SystemTime::now()
        .duration_since(UNIX_EPOCH)
        .unwrap()
        .as_secs();
    let later = now.saturating_sub(case["written_at"].as_u64().unwrap());
    adjust(
        &mut case,
        later,
        machine.sh("cat /proc/sys/kernel/random/boot_id").out.trim(),
    );
    for (path, contents) in case["files"].as_object().unwrap() {
        machine.write(path, contents.to_string());
    }
    for (node, reason) in case["reasons"].as_object().unwrap() {
        machine.ok(&format!(
            "scontrol update nodename={node} state=drain reason={reason}"
        ));
    }
}

const CHECKS: &str = "'gpu', 'kernel-log', 'host'";
const FILE: &str = "[host.files.'/var/ok']\n[host.files.'/var/other']";

#[test]
fn a_drain_keeps_its_evidence_its_time_its_snoozes_and_its_count() {
    let cluster = cluster(1, &(draining_for(CHECKS) + FILE));
    let node = cluster.node(1);
    node.sim(|state| state.health[3].uncorrectable.add(1));
    install(node, "drained");
    let before = json_of(node, "status");
    node.health_check();
    let status = json_of(node, "status");
    assert_eq!(
        node.ok("grep -c '\"format\": 2' /var/lib/gpuwarden/health.json"),
        "1"
    );
    assert_eq!(status["drain"], before["drain"]);
    let codes = status["evidence"]
        .as_array()
        .unwrap()
        .iter()
        .map(|entry| &entry["finding"]["code"]);
    assert_eq!(Vec::from_iter(codes), ["ecc-uncorrectable", "file-missing"]);
    assert_eq!(
        (
            &status["snoozes"][0]["note"],
            status["drains"].as_array().unwrap().len()
        ),
        (&"ticket 9".into(), 2)
    );
    has(node.ok("gpuwarden metrics"), "gpuwarden_drain_repeats 2\n");
    shows_drain(node);

    node.ok("touch /var/ok");
    has(node.sh("gpuwarden undrain").out, "no reset of the GPU");
    node.sim(|state| state.health[3].uncorrectable.volatile = 0);
    node.ok("gpuwarden undrain");
}

#[test]
fn a_withheld_event_still_drains_and_a_withheld_figure_is_measured_again() {
    let cluster = cluster(
        1,
        &(draining_for("'kernel-log', 'bandwidth'") + "[kernel_log.codes]\nxid-94 = 'fail'"),
    );
    let node = cluster.node(1);
    install(node, "withheld");
    will_measure(node, &[gpuwarden_tests::sim::Benchmark::Busbw(476.0)]);
    node.health_check();
    has(node.drain_reason().unwrap(), "Xid 94");
    assert_eq!(
        (
            measurements(node),
            history(node, "").matches("cleared").count()
        ),
        (1, 1)
    );
}

#[test]
fn an_open_lease_is_restored() {
    let cluster = cluster(1, "");
    let node = cluster.node(1);
    let before = node.condition();
    let job = cluster.sbatch("-C nvperf", "hold");
    job.wait_until_held();
    install(node, "lease");
    job.release().completes();
    assert_eq!((node.condition(), node.state()), (before, "idle".into()));
}

#[test]
fn a_sweeps_drain_is_still_ours_and_its_saved_and_unfinished_sweeps_open() {
    let cluster = fleet(
        4,
        None,
        format!("{}rails = false\nparallel = 1", gpuwarden_tests::lab::FLEET),
    );
    let (login, node) = (&cluster.controller, cluster.node(1));
    install(login, "sweeps");
    node.health_check();
    shows_drain(node);
    has(node.sh("gpuwarden undrain").out, "a sweep drained it");
    has(login.sh("gpuwarden report --format csv").out, "n1,");
    has(login.ok("gpuwarden sweep --retest"), "n1: undrained");
    has(
        login.ok("gpuwarden sweep --apply"),
        "resuming the sweep of ",
    );
    assert_eq!(drained(&cluster), "");
}
