//! When each active check runs, and what follows from its result.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpuwarden_bench::nccl_tests::{NodeFault, Run};
use gpuwarden_host::{log, node, record, store};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::{Check, Finding, MIG, Verdict};
use gpuwarden_policy::paths::HISTORY_DIR;
use gpuwarden_policy::record::{Decision, Input, Record};
use gpuwarden_policy::units::Span;
use serde_json::json;
use xxhash_rust::xxh3::xxh3_128;

use crate::active::last_result::{LastResult, Next, is_measured_again};
use crate::active::{ActiveCheck, Attempt, FABRIC_STARTING, Measurement, Mode, idle};
use crate::bandwidth::probe::BandwidthCheck;
use crate::checker::{Checker, report};
use crate::gpu::probe;
use crate::{registry, training};

pub struct Checked {
    pub finding: Finding,
    pub runs: Vec<Run>,
    pub decision: Decision,
}

/// An active check on this node.
pub struct Scheduled<'a> {
    checker: &'a Checker<'a>,
    check: Box<dyn ActiveCheck + 'a>,
    /// A digest of its settings.
    settings: String,
    /// A digest of all that its result depends on.
    basis: serde_json::Value,
}

/// Those that the config asks for.
pub fn all<'a>(checker: &'a Checker<'a>) -> Vec<Scheduled<'a>> {
    let checks = registry::active_checks(checker.config, &checker.slurm.node).into_iter();
    checks.map(|check| schedule(checker, check)).collect()
}

/// The bandwidth check, whether or not the config asks for it.
pub fn bandwidth<'a>(checker: &'a Checker<'a>) -> Scheduled<'a> {
    let (config, node, check) = (checker.config, &*checker.slurm.node, Check::Bandwidth);
    schedule(
        checker,
        Box::new(BandwidthCheck {
            config,
            node,
            check,
        }),
    )
}

fn schedule<'a>(checker: &'a Checker<'a>, check: Box<dyn ActiveCheck + 'a>) -> Scheduled<'a> {
    // The files are for anybody to read, and the settings may hold a secret.
    let digest = |value: serde_json::Value| xxh3_128(value.to_string().as_bytes()).to_string();
    // A new release of ours may be what no longer works.
    let settings = digest(json!([check.settings(), env!("CARGO_PKG_VERSION")]));
    // A reboot ends a result because it is how most repairs end.
    let basis = json!([
        settings,
        node::boot_id(),
        checker.settings().dry_run,
        check.circumstances()
    ]);
    Scheduled {
        checker,
        check,
        settings,
        basis: digest(basis).into(),
    }
}

impl Scheduled<'_> {
    /// See [`Finding::source`].
    pub fn source(&self) -> String {
        self.check.source()
    }

    fn path(&self) -> PathBuf {
        Path::new(HISTORY_DIR).join(self.source().replace(':', "-") + ".json")
    }

    /// `None` once it has expired. If the file cannot be read, the node is measured again.
    fn current_result(&self, record: &Record) -> Option<LastResult> {
        let last = store::read::<LastResult>(&self.path(), LastResult::FORMAT);
        let last = last.inspect_err(|error| log::warning(error)).ok()??;
        let (mut validity, retry) = self.check.lifetimes();
        // A drained node would otherwise need days for its passes.
        if record.awaits_passes(&self.source(), self.checker.settings()) {
            validity = validity.min(retry);
        }
        let stands = last.stands(validity, retry, &self.basis, node::now());
        (stands && !record.wants_measurement(&self.source())).then_some(last)
    }

    pub fn is_due(&self, record: &Record) -> Result<bool> {
        match self.current_result(record) {
            Some(_) => Ok(false),
            None => self.check.applies(),
        }
    }

    pub fn valid_result(&self, record: &Record) -> Option<Finding> {
        let last = self.current_result(record)?;
        Some(self.checker.classify(record, last.finding))
    }

    /// The same, if it is younger than `age`.
    pub fn result_within(&self, age: Span, record: &Record) -> Option<Finding> {
        let last = self.current_result(record)?;
        let is_young = node::now().saturating_sub(last.measured_at) < age.0.as_secs();
        is_young.then(|| self.checker.classify(record, last.finding))
    }

    /// When it is next due. `None` if it never is.
    pub fn expires_at(&self, record: &Record) -> Option<u64> {
        let (validity, retry) = self.check.lifetimes();
        match self.current_result(record) {
            Some(last) => Some(last.measured_at + last.lifetime(validity, retry).0.as_secs()),
            None => self.check.applies().unwrap_or(true).then(node::now),
        }
    }

    pub fn do_what_is_due(&self) -> Verdict {
        match self.current_result(&record::read().record) {
            Some(_) => Verdict::Skip,
            None => self.run(Mode::HealthCheck).finding.verdict,
        }
    }

    /// The finding to store, and the same as the site's config and the snoozes class it.
    fn assess(&self, mut finding: Finding, mode: Mode) -> (Finding, Finding) {
        let record = record::read().record;
        finding.node = Some(self.checker.slurm.node.clone());
        finding.subject = self.check.subject().unwrap_or(finding.subject);
        // Whoever only looks gets the error at once, without waiting for three tries.
        if matches!(mode, Mode::HealthCheck | Mode::Apply) {
            finding = record.fail_if_it_worked_before(finding, &self.settings);
        }
        (finding.clone(), self.checker.classify(&record, finding))
    }

    pub fn run(&self, mode: Mode) -> Checked {
        let (finding, runs, measured) = match self.measure(mode) {
            Ok((finding, runs)) => (finding, runs, true),
            Err(finding) => (
                Finding {
                    stops_jobs: false,
                    ..*finding
                },
                Vec::new(),
                false,
            ),
        };
        let (finding, classified) = self.assess(finding, mode);
        report(&classified);
        // A failure that is found by hand, only to look, is for the health check to measure again.
        let is_only_a_hint = mode == Mode::Look && finding.verdict > Verdict::Pass;
        let mut decision = Decision::None;
        if mode != Mode::TryConfig && !is_only_a_hint && (measured || mode != Mode::Look) {
            let input = Input::Active {
                is_dry_run: is_only_reported(self.checker.config, &finding),
                finding: finding.clone(),
                settings: self.settings.clone(),
            };
            decision = self.checker.tell(input, measured && mode != Mode::Look);
        }
        if mode != Mode::TryConfig && measured {
            let next = if is_only_a_hint {
                Next::Measurement
            } else {
                Next::Nothing
            };
            let last = LastResult {
                measured_at: node::now(),
                basis: self.basis.clone(),
                finding,
                next,
            };
            store::update(&self.path(), LastResult::FORMAT, &last).unwrap_or_else(log::error);
        }
        Checked {
            finding: classified,
            runs,
            decision,
        }
    }

    fn measure(&self, mode: Mode) -> Attempt<Measurement> {
        let measure = match self.check.prepare() {
            Ok(measure) => measure,
            Err(finding) if finding.verdict == Verdict::Skip || finding.code == "no-driver" => {
                return Err(finding);
            }
            Err(finding) => return Ok((*finding, Vec::new())),
        };
        let (config, check) = (self.checker.config, self.check.check());
        // That is a result, so that such a node is not looked at again with every run.
        if self.check.needs_whole_gpus()
            && !self.checker.gpus_are_failing.get()
            && let Some(why) = probe::mig(config)
        {
            return Ok((*idle::skip(check, MIG, &why), Vec::new()));
        }
        let node = self.checker.claim(check, mode)?;
        let lacks_fabric =
            |found: &Finding| NodeFault::of(found) == Some(NodeFault::FabricNotReady);
        let run = |confirming| match measure(&node, confirming)? {
            (found, _) if lacks_fabric(&found) && probe::fabric::may_be_starting(config) => {
                Err(idle::skip(check, "starting", FABRIC_STARTING))
            }
            measurement => Ok(measurement),
        };
        let (mut failures, mut runs) = (Vec::new(), Vec::new());
        loop {
            let (finding, more) = run(!failures.is_empty())?;
            runs.extend(more);
            let classified = self.assess(finding.clone(), mode).1;
            if !is_measured_again(&classified, &failures) {
                return Ok((finding, runs));
            }
            log::warning(format!(
                "{}: {}; measuring again",
                finding.check,
                finding.fact()
            ));
            // An administrator may be in the middle of restarting the fabric manager.
            if lacks_fabric(&finding) && matches!(mode, Mode::HealthCheck | Mode::Apply) {
                node.pause(config.settings.drain.confirm_after)?;
            }
            failures.push(classified);
        }
    }
}

/// The training check has a dry run of its own.
pub fn is_only_reported(config: &Config, finding: &Finding) -> bool {
    finding.check == Check::Training.name() && config.get::<training::Settings>().dry_run
}
