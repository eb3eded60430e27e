//! Taking a check's findings into the record: the faults that they open, and those that they close.

use std::collections::BTreeMap;

use super::events::{Event, EventKind};
use super::fault::{Absence, Fault, Origin, Sighting};
use super::input::PassiveRun;
use super::results::Latest;
use super::{Context, Record};
use crate::finding::{Finding, Remedy, Verdict};

impl Record {
    pub(super) fn see(
        &mut self,
        finding: &Finding,
        origin: Origin,
        is_confirmed: bool,
        context: &Context,
    ) -> &mut Fault {
        let is_same =
            |fault: &Fault| fault.origin == origin && fault.finding.is_same_fault(finding);
        let at = self.faults.iter().position(is_same).unwrap_or_else(|| {
            self.faults
                .push(Fault::new(finding.clone(), origin, context.now));
            self.faults.len() - 1
        });
        let (fault, moment) = (&mut self.faults[at], (context.settings, context.now));
        fault.see(finding, is_confirmed, moment, &mut self.events);
        fault
    }

    /// Takes in one check's findings, and returns them as its latest result.
    fn take_result(
        &mut self,
        (source, origin): (&str, Origin),
        (findings, cached): (Vec<Finding>, &[Finding]),
        settings: &str,
        earlier: Option<Latest>,
        context: &Context,
    ) -> Latest {
        let mut latest = Latest::after(earlier, &findings, context.now);
        let has_worked =
            |finding: &Finding| finding.has_measured() && finding.verdict != Verdict::Fail;
        if findings.iter().any(has_worked) && !findings.iter().any(|finding| finding.stops_jobs) {
            self.passed.insert(source.to_owned(), settings.to_owned());
        }
        let assess = |finding| {
            let finding = self.fail_if_it_worked_before(finding, settings);
            self.classify(finding, context.settings, context.now)
        };
        latest.findings = findings.into_iter().map(assess).collect();
        let is_cached = |finding: &Finding| {
            let is_alike =
                |it: &Finding| it.check == finding.check && it.subject == finding.subject;
            cached.iter().any(is_alike)
        };
        for finding in latest
            .findings
            .iter()
            .filter(|f| f.verdict == Verdict::Fail)
        {
            let is_watched = |fault: &&mut Fault| {
                fault.finding.is_same_fault(finding) && fault.unbroken_since.is_some()
            };
            match self.faults.iter_mut().find(is_watched) {
                Some(fault) if is_cached(finding) => fault.sighting = Sighting::Seen,
                _ => _ = self.see(finding, origin, origin == Origin::Active, context),
            }
        }
        let is_missing = |fault: &&mut Fault| {
            (fault.origin, fault.sighting) == (origin, Sighting::NotSeen)
                && !fault.finding.event
                && !is_cached(&fault.finding)
                && fault.finding.source() == source
        };
        for fault in self.faults.iter_mut().filter(is_missing) {
            fault.miss(
                fault.absence_in(&latest.findings),
                context.now,
                &mut self.events,
            );
        }
        latest
    }

    fn note_gpus(&mut self, seen: BTreeMap<String, String>, now: u64) {
        for (address, uuid) in &seen {
            let earlier = self.gpus.insert(address.clone(), uuid.clone());
            // One that has only moved to another slot keeps its faults.
            let Some(old) = earlier.filter(|old| seen.values().all(|uuid| uuid != old)) else {
                continue;
            };
            let mut event = Event::new(
                now,
                EventKind::Replaced,
                format!("the GPU at {address} is now {uuid}"),
            );
            event.gpu = Some(old);
            for fault in self
                .faults
                .iter_mut()
                .filter(|fault| fault.finding.gpu == event.gpu)
            {
                fault.close("the GPU has been replaced", now, &mut self.events);
            }
            self.forget_repairs_of(&event.gpu);
            event.add_to(&mut self.events);
        }
        for at in 0..self.faults.len() {
            let finding = &self.faults[at].finding;
            self.faults[at].finding.gpu = finding
                .gpu
                .clone()
                .or_else(|| self.gpu_in(&finding.subject));
        }
    }

    pub(super) fn take_passive(&mut self, run: PassiveRun, context: &Context) {
        if !run.has_notifier {
            self.outbox.waiting.clear();
        }
        self.note_gpus(run.gpus, context.now);
        let was_reset = |finding: &&Finding| {
            finding.event
                && finding.remedy == Remedy::ResetGpu
                && finding
                    .gpu
                    .as_ref()
                    .is_some_and(|gpu| run.reset_gpus.contains(gpu))
        };
        // Further log lines of these faults that this run reads were written before the reset.
        let known = self.open_faults().map(|fault| &fault.finding);
        let cured: Vec<Finding> = known.filter(was_reset).cloned().collect();

        let mut by_source = BTreeMap::<String, Vec<Finding>>::new();
        for finding in run.findings {
            by_source.entry(finding.source()).or_default().push(finding);
        }
        let mut earlier = std::mem::take(&mut self.passive);
        for (source, findings) in by_source {
            let (check, earlier) = ((&*source, Origin::Passive), earlier.remove(&source));
            let latest = self.take_result(check, (findings, &run.cached), "", earlier, context);
            self.passive.insert(source, latest);
        }
        self.active
            .retain(|source, _| run.active_checks.contains(source));

        let (now, log) = (context.now, &mut self.events);
        for fault in &mut self.faults {
            let is_checked = match fault.origin {
                Origin::Passive => self.passive.contains_key(&fault.finding.source()),
                Origin::Active => run.active_checks.contains(&fault.finding.source()),
                _ => true,
            };
            if !is_checked {
                fault.close("the config no longer has its check", now, log);
            } else if cured.iter().any(|old| old.is_same_fault(&fault.finding)) {
                fault.close("the GPU has been reset", now, log);
            } else if fault.origin == Origin::Restore && context.is_restored {
                fault.miss(Absence::Passed, now, log);
            }
        }
    }

    pub(super) fn take_active(
        &mut self,
        finding: Finding,
        settings: &str,
        is_dry_run: bool,
        context: &Context,
    ) {
        let source = finding.source();
        // A busy node's last real result says more than that it is busy.
        if finding.verdict == Verdict::Skip
            && !finding.is_result()
            && let Some(latest) = self.active.get_mut(&source)
        {
            return latest.note_skip(finding, context.now);
        }
        // To measure, the check has had to ask Slurm whether the node is idle, so one more call is no burden.
        if finding.has_measured() {
            self.ask_from = self.ask_from.min(Some(context.now));
        }
        let (check, earlier) = ((&*source, Origin::Active), self.active.remove(&source));
        let latest = self.take_result(check, (vec![finding], &[]), settings, earlier, context);
        let is_its =
            |fault: &&mut Fault| fault.origin == Origin::Active && fault.finding.source() == source;
        self.faults
            .iter_mut()
            .filter(is_its)
            .for_each(|fault| fault.is_dry_run = is_dry_run);
        self.active.insert(source, latest);
    }
}
