//! One run of the check. What it reads itself is in the kernel's memory, and cannot hang.

use std::path::Path;

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::text::counted;

use super::sensors::{Source, reader, report};
use super::{Examined, Memory, Settings, arrays, dimms, drives, file_systems, finding};
use crate::passive::Inputs;

/// What this check needs besides the inputs of all.
pub struct Given {
    /// See [`known_faults`](super::known_faults).
    pub faults: Vec<Finding>,
    /// The sensors that were read for this run. The others' last reading is used.
    pub fresh: reader::Fresh,
    /// Whether to have the sensors read in the background, for the next run.
    pub may_ask: bool,
}

/// `cached` gets a copy of the findings that rest on an earlier reading of the sensors.
pub fn check(
    inputs: &Inputs,
    given: &Given,
    memory: &mut Memory,
    cached: &mut Vec<Finding>,
) -> Vec<Finding> {
    let (settings, known) = (inputs.config.get::<Settings>(), &given.faults);
    let mut findings = sensors(inputs, given, memory, cached);
    let sys = Path::new("/sys");
    let controllers = dimms::read(sys, !known.is_empty());
    let kinds = [
        (
            "memory controller",
            controllers.len(),
            dimms::judge(&controllers, settings, &mut memory.dimms, inputs.now),
        ),
        whole("drive", drives::examine(sys, &mut memory.drives)),
        whole("RAID array", arrays::examine(sys)),
        whole("file system", file_systems::check(sys)),
    ];
    let (mut sound, mut parts) = (Vec::new(), Vec::new());
    for (noun, count, mut examined) in kinds {
        examined.troubles.retain(|it| !settings.ignores(it));
        sound.extend((count > 0 && examined.troubles.is_empty()).then(|| counted(count, noun)));
        findings.extend(
            examined
                .troubles
                .into_iter()
                .map(|it| arrays::keep_failed(it, known)),
        );
        parts.extend(examined.parts);
    }
    for fault in known.iter().filter(|it| Source::of(it).is_none()) {
        if findings.iter().all(|new| new.subject != fault.subject) {
            let is_there = parts.contains(&fault.subject);
            findings.push(follow_up(fault, is_there, settings).about(&fault.subject));
        }
    }
    if !sound.is_empty() {
        // A pass with no subject would speak for the sensors too.
        let message = format!("has no fault in {}", sound.join(", "));
        findings.push(finding(Verdict::Pass, "parts-ok", message).about("the host"));
    }
    findings
}

fn whole(noun: &str, examined: Examined) -> (&str, usize, Examined) {
    (noun, examined.parts.len(), examined)
}

/// The answer for a known fault whose part shows no trouble.
fn follow_up(fault: &Finding, is_there: bool, settings: &Settings) -> Finding {
    let was_count = fault.code == dimms::UNCORRECTED_CODE;
    if settings.ignores(fault) || (is_there && !was_count) {
        return finding(Verdict::Pass, "recovered", "shows no fault now");
    }
    let (code, message) = match is_there {
        true => (
            dimms::UNCORRECTED_CODE,
            "had uncorrected errors before its count was cleared",
        ),
        false => ("part-gone", "had a fault, and is no longer there"),
    };
    finding(Verdict::Warn, code, message).diagnose(Advice::unknown(
        Remedy::None,
        "If it was replaced or taken out on purpose, run `gpuwarden undrain`.",
    ))
}

fn sensors(
    inputs: &Inputs,
    given: &Given,
    memory: &mut Memory,
    cached: &mut Vec<Finding>,
) -> Vec<Finding> {
    let (settings, now) = (inputs.config.get::<Settings>(), inputs.now);
    let (mut findings, mut due) = (Vec::new(), Vec::new());
    for source in Source::ALL {
        let fresh = given.fresh.get(&source).cloned();
        let access = source.access(inputs.config);
        let is_open = access == reader::Access::Open;
        let stored = || match is_open {
            true => reader::stored(source),
            false => reader::Cache::default(),
        };
        let (is_fresh, cache) = (fresh.is_some(), fresh.unwrap_or_else(stored));
        let is_answered = |asked_at: &u64| cache.tried_at >= Some(*asked_at) || *asked_at > now;
        let asked_at = memory.asked_at.remove(&source);
        let asked_at = asked_at.filter(|at| is_open && !is_answered(at));
        let asks = is_open && given.may_ask && cache.is_due(settings.interval, now);
        due.extend(asks.then_some(source));
        let waiting = asked_at.or(asks.then_some(now));
        memory.asked_at.extend(waiting.map(|at| (source, at)));
        let state = report::State {
            source,
            access,
            cache,
            is_fresh,
            asked_at,
        };
        let report = state.report(settings, &given.faults, now);
        cached.extend(report.cached.iter().cloned());
        findings.extend(report.current.into_iter().chain(report.cached));
    }
    reader::start_in_background(&due, inputs.config);
    findings
}
