//! Reading the files of format 1, which kept a node's faults in health.json and watch.json.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::events::{Event, EventKind};
use super::fault::{Fault, Origin};
use super::results::Latest;
use super::snooze::Snooze;
use super::{Drain, DrainRequest, Record, Request};
use crate::finding::{Cause, Check, Finding, Remedy, Verdict};
use crate::node_state::REASON_PREFIX;

/// health.json.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct History {
    hold: Option<Hold>,
    drains: Vec<(u64, String)>,
    snoozes: Vec<Snooze>,
    active: BTreeMap<String, Latest>,
}

/// The node was out of use, by anybody's doing.
#[derive(Deserialize)]
struct Hold {
    since: u64,
    reason: String,
    owner: Owner,
    evidence: Vec<Evidence>,
}

#[derive(PartialEq, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum Owner {
    HealthCheck,
    Other,
}

#[derive(Deserialize)]
struct Evidence {
    first_seen: u64,
    finding: Finding,
    passes: u32,
}

/// What watch.json had beyond its present format.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Watch {
    boot_id: String,
    latest: BTreeMap<String, Latest>,
    failures: Vec<Failure>,
    pending: BTreeMap<String, serde::de::IgnoredAny>,
    /// The reason of a drain whose second count had failed.
    in_doubt: Option<String>,
}

#[derive(Deserialize)]
struct Failure {
    finding: Finding,
    since: u64,
    confirmed: bool,
}

/// The present boot.
pub struct Boot<'a> {
    pub id: &'a str,
    /// Seconds since 1970.
    pub started_at: u64,
}

/// With neither file, the record is a new one.
pub fn migrate(history: Option<History>, watch: Watch, boot: Boot) -> Record {
    let (history, watch) = match (
        history,
        Some(watch).filter(|watch| watch.boot_id == boot.id),
    ) {
        (None, None) => return Record::default(),
        (history, watch) => (history.unwrap_or_default(), watch.unwrap_or_default()),
    };
    let mut record = Record {
        boot_id: boot.id.to_owned(),
        // Format 1 kept no record of a sweep's drain or a failed restore's.
        ask_from: Some(0),
        drains: history.drains,
        snoozes: history.snoozes,
        active: history.active,
        ..Record::default()
    };
    if let Some(hold) = history.hold {
        add_hold(&mut record, hold, &boot);
    }
    for failure in watch.failures {
        add_fault(&mut record, failure.finding, failure.since, |fault| {
            (fault.is_confirmed, fault.unbroken_since) = (failure.confirmed, Some(failure.since));
        });
    }
    for source in watch.pending.keys() {
        let latest = record.active.get(source).cloned();
        for (time, finding) in latest
            .iter()
            .flat_map(|latest| latest.findings.iter().map(|f| (latest.ran_at, f)))
        {
            if finding.verdict == Verdict::Fail {
                add_fault(&mut record, finding.clone(), time, |_| {});
            }
        }
    }
    for (source, latest) in &watch.latest {
        if latest
            .findings
            .iter()
            .any(|finding| finding.verdict == Verdict::Pass)
        {
            record.passed.insert(source.clone(), String::new());
        }
    }
    if let Some(reason) = watch.in_doubt {
        let mut request = DrainRequest {
            reason,
            ..DrainRequest::default()
        };
        request.faults = record.evidence().map(Fault::key).collect();
        record.request = Some(Request::Drain(request));
    }
    let drains = record
        .drains
        .iter()
        .map(|(time, reason)| Event::new(*time, EventKind::Drained, reason));
    let found = |fault: &Fault| {
        Event::new(fault.first_seen, EventKind::Fault, fault.finding.fact()).about(&fault.finding)
    };
    record.events = record.evidence().map(found).chain(drains).collect();
    record.events.sort_by_key(|event| event.time);
    record
}

fn add_hold(record: &mut Record, hold: Hold, boot: &Boot) {
    // An administrator who took over a drain of ours has seen its reason.
    let own = record.drains.iter().rfind(|(time, _)| *time == hold.since);
    let is_ours = hold.owner == Owner::HealthCheck || hold.reason.starts_with(REASON_PREFIX);
    let reason = match (hold.owner, own) {
        (Owner::HealthCheck, _) => Some(hold.reason.clone()),
        (Owner::Other, own) => own.map(|(_, reason)| reason.clone()),
    };
    for evidence in hold.evidence {
        add_fault(record, evidence.finding, evidence.first_seen, |fault| {
            let has_rebooted = fault.finding.event && evidence.first_seen < boot.started_at;
            fault.passes = evidence.passes;
            fault.is_open = !has_rebooted && (fault.finding.event || evidence.passes == 0);
            fault.is_shown = reason.is_some();
        });
    }
    match reason {
        Some(reason) => {
            record.drain = Some(Drain {
                since: hold.since,
                reason,
                is_taken_over: !is_ours,
                had_reboot_pending: false,
            });
        }
        None if is_ours => record.adopt(&hold.reason, hold.since, None),
        None => {}
    }
}

fn add_fault(
    record: &mut Record,
    mut finding: Finding,
    first_seen: u64,
    adjust: impl FnOnce(&mut Fault),
) {
    if record
        .faults
        .iter()
        .any(|fault| fault.finding.is_same_fault(&finding))
    {
        return;
    }
    // Format 1 had no remedies. The GPU check's only event is an uncorrectable ECC error.
    if finding.event {
        finding.cause = Cause::Hardware;
        finding.remedy = if finding.check == Check::Gpu.name() {
            Remedy::ResetGpu
        } else {
            Remedy::Reboot
        };
    }
    let is_active = record.active.contains_key(&finding.source());
    let origin = if is_active {
        Origin::Active
    } else {
        Origin::Passive
    };
    let mut fault = Fault::new(finding, origin, first_seen);
    fault.is_confirmed = true;
    adjust(&mut fault);
    record.faults.push(fault);
}
