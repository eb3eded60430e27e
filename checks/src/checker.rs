//! Running the passive checks, and passing any check's findings to the node's record.

use std::cell::{Cell, RefCell};
use std::time::{Duration, Instant};

use anyhow::Result;
use gpuwarden_host::record::{Locked, State, Target};
use gpuwarden_host::slurm::Slurm;
use gpuwarden_host::{lease, log, node, notify, record};
use gpuwarden_policy::config::{Config, DrainSettings};
use gpuwarden_policy::finding::{Check, Finding, Verdict};
use gpuwarden_policy::record::{Decision, Input, PassiveRun, Record};
use gpuwarden_policy::stay::GpuError;

use crate::active::idle::skip;
use crate::active::{Attempt, IdleNode, Mode};
use crate::hardware::sensors::Source;
use crate::hardware::sensors::reader::{self, Fresh};
use crate::jobs::{self, Jobs};
use crate::passive::Inputs;
use crate::registry::Memory;
use crate::{hardware, leases, metrics, passive, published, registry};

/// The checks of one node.
pub struct Checker<'a> {
    pub config: &'a Config,
    pub slurm: Slurm,
    /// A benchmark on a GPU that is lost or hung would only leave another stuck process.
    pub gpus_are_failing: Cell<bool>,
    /// The job on the node is ours, and holds all of it.
    pub is_in_own_job: bool,
    /// slurmd is waiting, so the sensors are read in the background.
    pub has_deadline: bool,
    /// The readings that wait for the next run of the passive checks.
    pub fresh_sensors: RefCell<Fresh>,
}

/// One run of the passive checks, and what came of it.
#[derive(Default)]
pub struct Round {
    pub findings: Vec<Finding>,
    pub decision: Decision,
    pub record: Record,
}

impl<'a> Checker<'a> {
    pub fn new(config: &'a Config, node: &str) -> Self {
        Checker {
            config,
            slurm: Slurm::new(node, &config.settings.paths),
            gpus_are_failing: Cell::new(false),
            is_in_own_job: false,
            has_deadline: false,
            fresh_sensors: RefCell::default(),
        }
    }

    pub fn in_own_job(mut self) -> Self {
        self.is_in_own_job = true;
        self
    }

    pub fn finish_by(mut self, deadline: Instant) -> Self {
        self.slurm.programs.finish_by(deadline);
        self.has_deadline = true;
        self
    }

    pub fn settings(&self) -> &'a DrainSettings {
        &self.config.settings.drain
    }

    pub fn target(&self, may_act: bool) -> Target<'_> {
        Target {
            slurm: &self.slurm,
            settings: self.settings(),
            is_restored: lease::is_restored(),
            may_act,
        }
    }

    /// The finding as the site's config and the node's snoozes class it.
    pub fn classify(&self, record: &Record, finding: Finding) -> Finding {
        record.classify(finding, self.settings(), node::now())
    }

    /// Runs the passive checks, from where `state` says that they left off. Also returns the errors
    /// in the kernel log that may have ended a program.
    fn probe(&self, state: &mut State, may_store: bool) -> (PassiveRun, Vec<GpuError>) {
        let mut inventory = passive::inventory(&self.slurm.node, self.config);
        let mut memory: Memory =
            serde_json::from_value(state.watch.memory.take()).unwrap_or_default();
        if std::mem::take(&mut state.record.has_returned) {
            memory.restart_counts();
        }
        let ledger = lease::ledger().ok().flatten();
        let open_faults = Vec::from_iter(state.record.open_faults().map(|it| it.finding.clone()));
        let inputs = Inputs {
            open_faults: &open_faults,
            config: self.config,
            slurm: &self.slurm,
            now: node::now(),
            remembered: &inventory.hardware,
            ledger: ledger.as_ref(),
        };
        let given = hardware::probe::Given {
            faults: hardware::known_faults(&state.record),
            fresh: self.fresh_sensors.take(),
            may_ask: self.has_deadline,
        };
        let mut run = registry::run_passive(&inputs, &given, &mut memory);
        if may_store {
            let widths = memory.gpu.pcie_widths.clone().into_iter();
            let widths = widths.chain(memory.network.pcie_widths.clone());
            inventory.hardware.note_widths(widths);
            inventory.keep();
        }
        run.findings.extend(record::storage_findings());
        run.active_checks = registry::active_checks(self.config, &self.slurm.node)
            .iter()
            .map(|check| check.source())
            .collect();
        run.has_notifier = self.config.settings.notify.run.is_some();
        state.watch.memory = serde_json::to_value(&memory).expect("it is plain data");
        (run, memory.kernel_log.gpu_errors)
    }

    /// Waits for the chosen sensors' readings, which the next run of the passive checks then uses.
    pub fn read_sensors(&self, is_chosen: impl Fn(Source) -> bool) {
        let mut fresh = self.fresh_sensors.borrow_mut();
        let sources = reader::sources(self.config).filter(|it| !fresh.contains_key(it));
        let chosen = Vec::from_iter(sources.filter(|it| is_chosen(*it)));
        fresh.extend(reader::read_now(&chosen, self.config));
    }

    /// Reads the sensors that have a fault, and those that no health check has read of late.
    pub fn read_sensors_if_needed(&self, record: &Record) {
        let faults = hardware::known_faults(record);
        let max_age = self.config.get::<hardware::Settings>().max_age;
        self.read_sensors(|source| {
            reader::has_fault(source, &faults)
                || reader::stored(source).is_due(max_age, node::now())
        });
    }

    /// The sensors whose fault only a new reading can confirm or close. Those that did not answer
    /// last time are left to the background, so that they hold up no other fault.
    fn sensors_to_confirm(&self, record: &Record) -> Vec<Source> {
        let faults = hardware::known_faults(record);
        if faults.is_empty() {
            return Vec::new();
        }
        let faulty = reader::sources(self.config).filter(|it| reader::has_fault(*it, &faults));
        faulty
            .filter(|it| reader::stored(*it).error.is_none())
            .collect()
    }

    fn classify_run(&self, record: &Record, findings: Vec<Finding>) -> Vec<Finding> {
        self.recall(record);
        let classify =
            |finding| self.classify(record, record.fail_if_it_worked_before(finding, ""));
        findings.into_iter().map(classify).collect()
    }

    /// Runs the passive checks into `state`, which is a copy. Nothing is stored or drained, so the
    /// kernel log and the counters stay unread for the health check.
    pub fn look(&self, state: &mut State) -> Vec<Finding> {
        self.read_sensors_if_needed(&state.record);
        let (run, _) = self.probe(state, false);
        let findings = run.findings.clone();
        self.target(false)
            .apply_unstored(&mut state.record, Input::Passive(run));
        self.classify_run(&state.record, findings)
    }

    /// Takes the GPUs for an active check.
    pub fn claim(&self, check: Check, mode: Mode) -> Attempt<IdleNode<'_>> {
        if self.gpus_are_failing.get() {
            return Err(skip(check, "gpu-failing", "the GPU check fails"));
        }
        IdleNode::claim(self.config, &self.slurm, check, mode, self.is_in_own_job)
    }

    /// Takes over what the last run of the passive checks found.
    pub fn recall(&self, record: &Record) {
        let gpu = record.passive.get(Check::Gpu.name());
        let verdict = gpu.map(|latest| Verdict::of(&latest.findings));
        self.gpus_are_failing.set(verdict == Some(Verdict::Fail));
    }

    /// Runs the passive checks, and acts on them.
    pub fn round(&self, mut locked: Locked) -> Round {
        let earlier = locked.state.record.passive.values();
        let earlier: Vec<Finding> = earlier.flat_map(|latest| latest.findings.clone()).collect();
        let began = node::now();
        locked.state.watch.last_health_check = None;
        let (run, gpu_errors) = self.probe(&mut locked.state, true);
        let drains_at_once = run
            .findings
            .iter()
            .filter(|found| found.hard || found.event);
        self.heed_snoozes(&mut locked, drains_at_once);
        let findings = self.classify_run(&locked.state.record, run.findings.clone());
        log_news(&earlier, &findings);
        let decision = locked
            .apply(Input::Passive(run), self.target(true))
            .decision;
        self.recall(&locked.state.record);
        if locked.state.record.has_returned {
            log::info("the node is back in service; only new evidence will drain it");
        }
        let jobs = Jobs {
            is_health_check: true,
            ..Jobs::new(&self.config.settings, self.target(false))
        };
        jobs.gpus.remember();
        jobs.tell(&mut locked, &gpu_errors);
        jobs::forget_ended(&locked, began);
        let record = self.close(locked);
        Round {
            findings,
            decision,
            record,
        }
    }

    /// Takes the snoozes that wait in Slurm, if any of `findings` is a failure that is new.
    pub fn heed_snoozes<'f>(
        &self,
        locked: &mut Locked,
        findings: impl IntoIterator<Item = &'f Finding>,
    ) {
        let record = &locked.state.record;
        let is_new_failure = |found: &Finding| {
            self.classify(record, found.clone()).verdict == Verdict::Fail
                && !record
                    .open_faults()
                    .any(|fault| fault.finding.is_same_fault(found))
        };
        if findings.into_iter().any(is_new_failure) {
            published::take_waiting_snoozes(locked, self.target(false));
        }
    }

    /// In how many seconds another round can tell more about a failure that is only suspected,
    /// or about a sensor's fault.
    pub fn next_look_in(&self, record: &Record) -> Option<u64> {
        let for_sensors = || (!self.sensors_to_confirm(record).is_empty()).then_some(0);
        record
            .next_look_in(self.settings(), node::now())
            .or_else(for_sensors)
    }

    /// Waits for such a round, and makes it.
    pub fn confirm(&self, waiting: impl FnOnce(u64)) -> Result<Option<Round>> {
        let Some(seconds) = self.next_look_in(&record::read().record) else {
            return Ok(None);
        };
        waiting(seconds);
        std::thread::sleep(Duration::from_secs(seconds));
        // This comes before the lock, which jobs' hooks wait for.
        let sources = self.sensors_to_confirm(&record::read().record);
        self.read_sensors(|source| sources.contains(&source));
        Ok(Some(self.round(Locked::take()?)))
    }

    /// Gives the record an input, and stores it.
    pub fn tell(&self, input: Input, may_act: bool) -> Decision {
        let mut locked = Locked::take_in_any_case();
        match &input {
            Input::Active { finding, .. } if may_act => self.heed_snoozes(&mut locked, [finding]),
            Input::Confirmed(_, findings) if may_act => self.heed_snoozes(&mut locked, findings),
            _ => {}
        }
        let decision = locked.apply(input, self.target(may_act)).decision;
        self.close(locked);
        decision
    }

    /// Stores the state, exports it, and has its new events sent.
    pub fn close(&self, mut locked: Locked) -> Record {
        locked.state.watch.leases = leases::names();
        let outcomes = [
            locked.save().map(|()| Memory::note_position(&locked.state)),
            metrics::write_textfile(self.config, &locked.state),
        ];
        outcomes
            .into_iter()
            .filter_map(Result::err)
            .for_each(log::error);
        if notify::has_work(&self.config.settings, &locked.state.record) {
            notify::start(&self.slurm.node).unwrap_or_else(log::error);
        }
        locked.state.record
    }
}

/// A trouble is logged when it comes and when it goes, not at every run between.
fn log_news(earlier: &[Finding], findings: &[Finding]) {
    let is_trouble = |finding: &&Finding| finding.verdict > Verdict::Pass;
    for finding in findings.iter().filter(is_trouble) {
        let is_same = |old: &Finding| old.is_same_fault(finding) && old.verdict == finding.verdict;
        let is_entry = finding.event
            || finding.check == Check::KernelLog.name() && finding.verdict != Verdict::Error;
        if is_entry || !earlier.iter().any(is_same) {
            report(finding);
        }
    }
    for old in earlier.iter().filter(is_trouble) {
        let could_last = !old.event && old.check != Check::KernelLog.name();
        if could_last && !findings.iter().any(|finding| old.is_same_fault(finding)) {
            log::info(format!(
                "{} no longer finds ({}): {}",
                old.check,
                old.code,
                old.fact()
            ));
        }
    }
}

pub fn report(finding: &Finding) {
    let Finding {
        check,
        verdict,
        code,
        advice,
        ..
    } = finding;
    let line = format!("{check} {verdict} ({code}): {}", finding.fact());
    match verdict {
        Verdict::Skip | Verdict::Pass => log::info(line),
        Verdict::Warn => log::warning(format!("{line}. {advice}")),
        Verdict::Error | Verdict::Fail => log::error(format!("{line}. {advice}")),
    }
}
