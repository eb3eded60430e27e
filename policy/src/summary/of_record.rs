//! A node's summary, as a view of its record.

use std::cmp::Reverse;

use super::{NotDrained, PastDrain, Problem, Summary};
use crate::config::Settings;
use crate::finding::{Finding, Verdict};
use crate::record::{Decision, EventKind, Record};
use crate::repair_mark::fault_name;
use crate::text::one_line;

const MOST_PROBLEMS: usize = 3;
const MOST_SNOOZES: usize = 5;
const MOST_DRAINS: usize = 5;
const DRAINS_ARE_KEPT: u64 = 90 * 24 * 3600;

impl Summary {
    /// `stalled` has a warning for each stalled check, and `active` the sources of the active checks
    /// that apply to the node.
    pub fn of_record(
        record: &Record,
        settings: &Settings,
        (stalled, active): (&[Finding], &[String]),
        now: u64,
    ) -> Summary {
        let stage = record.stage();
        let waiting = record.waiting.as_ref().filter(|_| !stage.is_drained());
        let (not_drained, because) = match waiting {
            Some(Decision::DryRun { .. }) => (Some(NotDrained::DryRun), None),
            Some(Decision::Withheld { because, .. } | Decision::HandsOff { because, .. }) => {
                (Some(NotDrained::Withheld), Some(because.clone()))
            }
            _ => (None, None),
        };
        let mut problems = problems(record, settings, stalled, now);
        let more = problems.len().saturating_sub(MOST_PROBLEMS);
        problems.truncate(MOST_PROBLEMS);
        let has_result = |source: &String| {
            let latest = record.active.get(source);
            latest.is_some_and(|it| {
                it.measured_at.is_some() || it.findings.iter().any(Finding::is_result)
            })
        };
        let snoozes = record.snoozes.iter().filter(|snooze| now < snooze.until);
        let snoozes = snoozes.map(|it| (one_line(&it.what.to_string(), 60), it.until));
        Summary {
            stage,
            not_drained,
            proof: record.proof(),
            needs_person: record.needs_person(&settings.repair, &settings.drain),
            progress: one_line(&because.or(record.repair_status()).unwrap_or_default(), 200),
            problems,
            more,
            unmeasured: active
                .iter()
                .filter(|it| !has_result(it))
                .cloned()
                .collect(),
            is_unchecked: !record.results().any(|(_, latest)| {
                latest.measured_at.is_some() || latest.findings.iter().any(Finding::has_measured)
            }),
            snoozes: snoozes.take(MOST_SNOOZES).collect(),
            note: record.note.clone(),
            drains: drains(record, now),
            ..Summary::default()
        }
    }
}

/// One of each kind, the worst first.
fn problems(record: &Record, settings: &Settings, stalled: &[Finding], now: u64) -> Vec<Problem> {
    let mut faults = Vec::from_iter(record.open_faults());
    faults.sort_by_key(|fault| (!fault.is_confirmed, Reverse(fault.finding.remedy)));
    let faults = faults
        .iter()
        .map(|it| Problem::new(&it.finding, it.first_seen));
    // A failure among the last results is an open fault, or somebody has closed it.
    let results = record.results().flat_map(|(_, latest)| &latest.findings);
    let results = results.map(|found| record.classify(found.clone(), &settings.drain, now));
    let lesser = results.chain(stalled.iter().cloned());
    let lesser = lesser.filter(|found| matches!(found.verdict, Verdict::Warn | Verdict::Error));
    let mut problems: Vec<Problem> = Vec::new();
    for problem in faults.chain(lesser.map(|found| Problem::new(&found, now))) {
        if !problems.iter().any(|known| known.is_same(&problem)) {
            problems.push(problem);
        }
    }
    problems.sort_by_key(|problem| Reverse(problem.verdict));
    problems
}

fn drains(record: &Record, now: u64) -> Vec<PastDrain> {
    let mut drains: Vec<PastDrain> = Vec::new();
    for event in &record.events {
        match (
            event.kind,
            drains.last_mut().filter(|it| it.until.is_none()),
        ) {
            (EventKind::Drained, None) => drains.push(PastDrain {
                at: event.time,
                fault: String::from_iter(
                    event.fault.iter().map(|it| fault_name(&it.check, &it.code)),
                ),
                ..PastDrain::default()
            }),
            (EventKind::Returned, Some(drain)) => drain.until = Some(event.time),
            (EventKind::Note, Some(drain)) => drain.note = one_line(&event.text, 60),
            _ => {}
        }
    }
    drains.retain(|it| {
        it.until
            .is_none_or(|end| now.saturating_sub(end) < DRAINS_ARE_KEPT)
    });
    drains.split_off(drains.len().saturating_sub(MOST_DRAINS))
}
