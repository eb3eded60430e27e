//! The metrics of checks, drains and leases.

use std::collections::{BTreeMap, BTreeSet};

use super::Point;
use crate::config::{DrainSettings, RepairSettings};
use crate::finding::{Finding, Verdict};
use crate::record::{Decision, Latest, Record, Stage};
use crate::summary::{COMPARED, Published};

/// The metrics of the node's health record. `stalled` holds a warning for each stalled check.
pub fn of_record(
    record: &Record,
    (settings, repair): (&DrainSettings, &RepairSettings),
    stalled: &[Finding],
    now: u64,
) -> Vec<Point> {
    let results = || record.results().filter(|(_, latest)| latest.applies());
    let findings = || results().flat_map(|(_, latest)| &latest.findings);
    let mut points: Vec<Point> = results()
        .map(|(name, latest)| check(name, latest, stalled))
        .collect();
    points.extend(troubles(findings().chain(stalled)));
    points.extend(findings().filter_map(bandwidth));
    points.extend(open_faults(record));
    points.push(drain(record, settings, now));
    points.extend(repairs(record, (settings, repair), now));
    points.extend(record.note.iter().map(|note| {
        let point = Point::new("note").label("text", &note.text);
        point.field(
            "timestamp_seconds",
            "When the node's note was written.",
            note.at as f64,
        )
    }));
    let snoozes = record.snoozes.iter().filter(|snooze| now < snooze.until);
    points.extend(snoozes.map(|snooze| {
        let point = Point::new("snooze").label("what", &snooze.what);
        point.field(
            "end_timestamp_seconds",
            "When the snooze ends.",
            snooze.until as f64,
        )
    }));
    points
}

fn check(name: &str, latest: &Latest, stalled: &[Finding]) -> Point {
    let verdict = match Verdict::of(&latest.findings) {
        Verdict::Skip => -1.0,
        verdict => verdict.exit_code().into(),
    };
    Point::new("check")
        .label("check", name)
        .field(
            "verdict",
            "The last verdict: -1 skip, 0 pass, 1 warn, 2 fail, 3 error.",
            verdict,
        )
        .field(
            "last_run_timestamp_seconds",
            "When the check gave that verdict.",
            latest.ran_at as f64,
        )
        .field(
            "last_measured_timestamp_seconds",
            "When the check last did more than skip or err.",
            latest.measured_at.map(|at| at as f64),
        )
        .field(
            "stalled",
            "1 while the check has only skipped or erred for longer than its validity.",
            f64::from(stalled.iter().any(|warning| warning.source() == name)),
        )
}

fn troubles<'a>(findings: impl Iterator<Item = &'a Finding>) -> Vec<Point> {
    // Prometheus refuses a whole file for one series that is given twice.
    let mut seen = BTreeSet::new();
    let point = |finding: &Finding| {
        Point::new("finding")
            .label("check", &finding.check)
            .label("code", &finding.code)
            .label("subject", &finding.subject)
            .label("verdict", finding.verdict)
            .field(
                "present",
                "A warning, failure or error of a check's last run.",
                1.0,
            )
    };
    let points = findings.filter(|f| f.verdict > Verdict::Pass).map(point);
    points
        .filter(|point| seen.insert(point.labels.clone()))
        .collect()
}

fn bandwidth(finding: &Finding) -> Option<Point> {
    let measured = finding.measured?;
    let bytes = |gigabytes: f64| (gigabytes * 1e9).round();
    let point = Point::new("bandwidth")
        .label("collective", &finding.subject)
        .field(
            "bus_bytes_per_second",
            "The last bus bandwidth.",
            bytes(measured.busbw),
        )
        .field(
            "fail_below_bytes_per_second",
            "The node fails below this.",
            measured.fail_below.map(bytes),
        )
        .field(
            "warn_below_bytes_per_second",
            "The check warns below this.",
            measured.warn_below.map(bytes),
        )
        .field(
            "message_bytes",
            "The size that was measured.",
            measured.size_bytes as f64,
        );
    Some(point)
}

fn open_faults(record: &Record) -> Vec<Point> {
    let open = record.evidence().filter(|fault| fault.is_open);
    let mut seen = BTreeSet::new();
    let points = open.map(|fault| {
        Point::new("fault")
            .label("check", &fault.finding.check)
            .label("code", &fault.finding.code)
            .label("subject", &fault.finding.subject)
            .field(
                "start_timestamp_seconds",
                "When a fault that is still open was first seen.",
                fault.first_seen as f64,
            )
    });
    points
        .filter(|point| seen.insert(point.labels.clone()))
        .collect()
}

fn drain(record: &Record, settings: &DrainSettings, now: u64) -> Point {
    let (is_held, ours) = (record.stage().is_drained(), record.own_drain());
    let pending =
        |is: fn(&Decision) -> bool| f64::from(!is_held && record.waiting.as_ref().is_some_and(is));
    Point::new("drain")
        .field(
            "held",
            "1 while gpuwarden keeps the node drained.",
            f64::from(is_held),
        )
        .field(
            "start_timestamp_seconds",
            "When gpuwarden drained the node.",
            ours.map(|drain| drain.since as f64),
        )
        .field(
            "withheld",
            "1 while a drain waits for the budget, the controller or a new measurement.",
            pending(|decision| matches!(decision, Decision::Withheld { .. })),
        )
        .field(
            "rehearsed",
            "1 while only the dry run keeps the node from being drained.",
            pending(|decision| matches!(decision, Decision::DryRun { .. })),
        )
        .field(
            "dry_run",
            "1 while drain.dry_run is on.",
            f64::from(settings.dry_run),
        )
        .field(
            "repeats",
            "The node's drains within drain.repeat_window.",
            record.drains_in(settings.repeat_window, now) as f64,
        )
}

fn repairs(
    record: &Record,
    (drain, repair): (&DrainSettings, &RepairSettings),
    now: u64,
) -> Vec<Point> {
    let stage = |stage: Stage| {
        let point = Point::new("stage").label("stage", stage.name());
        point.field(
            "current",
            "1 for the stage that the node is in.",
            f64::from(stage == record.stage()),
        )
    };
    let mut points = Vec::from(Stage::ALL.map(stage));
    points.push(
        Point::new("repair")
            .field(
                "needs_person",
                "1 while the node stays drained until somebody acts.",
                f64::from(record.needs_person(repair, drain)),
            )
            .field(
                "attempts",
                "The resets and reboots that count against repair.max_attempts.",
                record.recent_attempts(repair, now).len() as f64,
            ),
    );
    let oldest = record.outbox.waiting.first().map(|it| it.time as f64);
    points.push(Point::new("notify").field(
        "waiting_since_timestamp_seconds",
        "The time of the oldest event that the notifier has not taken.",
        oldest,
    ));
    points
}

pub fn of_leases(leases: &[Vec<String>]) -> Vec<Point> {
    let mut jobs = BTreeMap::<&str, f64>::new();
    for name in leases.iter().flatten() {
        *jobs.entry(name).or_default() += 1.0;
    }
    let each = jobs.into_iter().map(|(name, jobs)| {
        let point = Point::new("lease").label("name", name);
        point.field(
            "jobs",
            "The jobs that hold this constraint or sidecar.",
            jobs,
        )
    });
    let help = "The jobs that have changed the node's settings.";
    each.chain([Point::new("leases").field("open", help, leases.len() as f64)])
        .collect()
}

/// What the node last published of itself.
pub fn of_summary(published: &Published) -> Vec<Point> {
    let version = |(key, _): &(&str, &str)| {
        let point = Point::new("version")
            .label("kind", &published.kind)
            .label("part", key);
        let help = "A version or setting that nodes of one kind should have in common.";
        Some(
            point
                .label("version", published.has.get(*key)?)
                .field("info", help, 1.0),
        )
    };
    let summary = Point::new("status")
        .field(
            "published_timestamp_seconds",
            "When the node last published its summary in Slurm.",
            published.times.last().map(|at| *at as f64),
        )
        .field(
            "blocked",
            "1 while the site uses the field for the summary, or slurmctld does not take it.",
            f64::from(published.obstacle.is_some()),
        );
    COMPARED
        .iter()
        .filter_map(version)
        .chain([summary])
        .collect()
}
