//! `gpuwarden status`: why the node is drained, since when, on what evidence, and what next.

use anyhow::{Result, ensure};
use gpuwarden_checks::{published, stalled};
use gpuwarden_host::record::Target;
use gpuwarden_host::slurm::Slurm;
use gpuwarden_host::{lease, node, record, trust};
use gpuwarden_policy::config::{DrainSettings, RepairSettings, Settings};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::node_state::NodeState;
use gpuwarden_policy::record::Record;
use gpuwarden_policy::text::{ago, counted, timestamp};
use serde_json::json;

use super::fleet_status::{Fleet, note_json};
use super::{Global, Here, Report, history, leases};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    pub(super) here: Here,
    #[command(flatten)]
    pub(super) fleet: Fleet,
}

pub fn run(here: &Here, global: &Global) -> Result<Verdict> {
    let name = global.own_name().unwrap_or_else(|_| node::name());
    here.require(&name, "status")?;
    ensure!(
        trust::is_root(),
        "status needs root, to read /run/gpuwarden; any user may run `gpuwarden status --all`"
    );
    let mut report = Report::new(global.format);
    leases::add(&mut report)?;
    let (state, errors) = record::read_with_errors();
    errors
        .iter()
        .try_for_each(|error| report.add(history::unreadable(error)))?;
    let (stalled, settings) = match global.config_for(&name) {
        Ok(config) => (
            stalled::warnings(&state.record, &config, node::now()),
            config.settings,
        ),
        Err(error) => {
            let finding = Finding::new(
                "gpuwarden",
                Verdict::Warn,
                "bad-config",
                format!("{error:#}"),
            );
            report.add(finding.advise("No check runs until this is put right."))?;
            (Vec::new(), Settings::default())
        }
    };
    let unpublished = published::read().and_then(|it| it.warning(&settings.status));
    unpublished.map(|warning| report.add(warning)).transpose()?;
    let slurm = Slurm::new(&name, &settings.paths);
    let target = Target {
        slurm: &slurm,
        settings: &settings.drain,
        is_restored: lease::is_restored(),
        may_act: true,
    };
    // The health check learns of a sweep's drain, or of a return, only at its next run.
    let (record, in_slurm) = target.refreshed(state.record);
    let status = Status {
        slurm,
        in_slurm,
        record,
        has_run: state.watch.leases.is_some(),
        stalled,
        policy: settings.drain,
        repair: settings.repair,
        has_notifier: settings.notify.run.is_some(),
        now: node::now(),
    };
    status.add_drain(&mut report)?;
    status.add_checks(&mut report)?;
    status.add_history(&mut report)?;
    report.finish()
}

struct Status {
    slurm: Slurm,
    in_slurm: Result<Option<NodeState>>,
    record: Record,
    has_run: bool,
    stalled: Vec<Finding>,
    policy: DrainSettings,
    repair: RepairSettings,
    has_notifier: bool,
    now: u64,
}

impl Status {
    fn when(&self, time: u64) -> String {
        format!("{} ({})", timestamp(time), ago(time, self.now))
    }

    fn add_drain(&self, report: &mut Report) -> Result<()> {
        let state = &self.in_slurm;
        let known = state.as_ref().ok().and_then(Option::as_ref);
        let reason = known.and_then(NodeState::reason);
        let recorded = self.record.own_drain().map(|drain| drain.since);
        let since = reason.and_then(|_| self.slurm.reason_time().or(recorded));
        let since = since.map(|since| recorded.map_or(since, |recorded| recorded.min(since)));
        let finding = match &state {
            Ok(Some(state)) => {
                self.record
                    .describe(state, since.map(|t| self.when(t)), &self.policy)
            }
            Ok(None) => Finding::new(
                "drain",
                Verdict::Skip,
                "not-in-slurm",
                "is in no partition of Slurm",
            )
            .advise("Run this on a compute node, or `gpuwarden status --all` for the fleet."),
            Err(error) => Finding::new(
                "drain",
                Verdict::Error,
                "no-node-state",
                format!("cannot be looked up: {error:#}"),
            )
            .advise("What follows is this node's own record."),
        };
        let finding = finding.about(&self.slurm.node);
        let drain = json!({
            "state": known.map(|state| &state.state),
            "reason": reason,
            "ours": known.map(|state| state.own_drain().is_some()),
            "since": since.map(timestamp),
            "next": finding.advice,
        });
        report.add(Finding {
            node: None,
            ..finding
        })?;
        report.remark("drain", &drain, None)?;
        let note = self.record.note.as_ref();
        let line = note.map(|it| {
            format!(
                "       Note: {} ({}, {})",
                it.text,
                it.by,
                ago(it.at, self.now)
            )
        });
        report.remark("note", &note.map(note_json), line)?;
        report.remark("stage", &self.record.stage(), None)?;
        report.remark(
            "needs_person",
            &self.record.needs_person(&self.repair, &self.policy),
            None,
        )?;
        let repair = json!({
            "status": self.record.repair_status(),
            "attempts": self.record.recent_attempts(&self.repair, self.now).len(),
            "bundles": self.record.bundles(),
        });
        report.remark("repair", &repair, None)?;
        self.add_unsent(report)?;
        report.declare("evidence");
        if let Some(decision) = self
            .record
            .waiting
            .as_ref()
            .filter(|_| !self.record.stage().is_drained())
        {
            let finding = Finding::new("drain", Verdict::Warn, "not-drained", decision.to_string());
            report.add(finding.advise(
                "The fault stays open until it is repaired, or `gpuwarden undrain` closes it.",
            ))?;
        }
        self.add_evidence(report)
    }

    fn add_unsent(&self, report: &mut Report) -> Result<()> {
        /// Seconds. Before that, the notifier may just be at work.
        const OVERDUE: u64 = 120;
        let waiting = &self.record.outbox.waiting;
        let Some(oldest) = waiting
            .first()
            .filter(|it| self.has_notifier && self.now >= it.time + OVERDUE)
        else {
            return Ok(());
        };
        let message = format!(
            "the notifier has not taken {}, the oldest from {}",
            counted(waiting.len(), "event"),
            self.when(oldest.time)
        );
        let finding = Finding::new("gpuwarden", Verdict::Warn, "not-notified", message);
        report.add(finding.advise(
            "`journalctl -t gpuwarden` says why notify.run fails. Each health check tries again.",
        ))
    }

    fn add_evidence(&self, report: &mut Report) -> Result<()> {
        for (index, fault) in self.record.evidence().enumerate() {
            (index == 0)
                .then(|| report.heading("Evidence"))
                .transpose()?;
            let finding = &fault.finding;
            let entry = json!({
                "first_seen": timestamp(fault.first_seen),
                "open": fault.is_open,
                "passes": fault.passes,
                "finding": finding,
            });
            report.append("evidence", &entry)?;
            let (when, source) = (self.when(fault.first_seen), finding.source());
            report.line(format!(
                "{when}  {source} ({}): {}",
                finding.code,
                finding.fact()
            ))?;
            let advice = if fault.is_open {
                &finding.advice
            } else {
                "It has been closed since; see `gpuwarden history`."
            };
            report.line(format!("       {advice}"))?;
        }
        Ok(())
    }

    fn add_checks(&self, report: &mut Report) -> Result<()> {
        report.declare("checks");
        report.heading("Last results")?;
        if !self.has_run {
            report.line("The health check has not run since the node booted; see HealthCheckProgram in slurm.conf.")?;
        }
        for (name, latest) in self.record.results() {
            let verdict = Verdict::of(&latest.findings);
            let entry = json!({
                "check": name,
                "verdict": verdict,
                "ran": timestamp(latest.ran_at),
                "measured": latest.measured_at.map(timestamp),
            });
            report.append("checks", &entry)?;
            let measured = latest
                .measured_at
                .map(|at| format!("measured {}", ago(at, self.now)));
            let measured = measured.unwrap_or("never measured".to_owned());
            report.line(format!("{verdict:5}  {name}, {measured}"))?;
        }
        let findings = self
            .record
            .results()
            .flat_map(|(_, latest)| latest.findings.clone());
        let findings =
            findings.map(|finding| self.record.classify(finding, &self.policy, self.now));
        let troubles = findings.filter(|f| f.verdict > Verdict::Pass);
        let troubles: Vec<Finding> = troubles.chain(self.stalled.clone()).collect();
        if !troubles.is_empty() {
            report.heading("Their findings")?;
        }
        troubles
            .into_iter()
            .try_for_each(|finding| report.add(finding))
    }

    fn add_history(&self, report: &mut Report) -> Result<()> {
        let history = &self.record;
        report.declare("snoozes");
        for (index, snooze) in history
            .snoozes
            .iter()
            .filter(|snooze| self.now < snooze.until)
            .enumerate()
        {
            (index == 0)
                .then(|| report.heading("Snoozed"))
                .transpose()?;
            let until = timestamp(snooze.until);
            report.append(
                "snoozes",
                &json!({"what": snooze.what, "until": until, "note": snooze.note}),
            )?;
            report.line(format!("{} until {until}  {}", snooze.what, snooze.note))?;
        }
        report.declare("drains");
        for (index, (time, reason)) in history.drains.iter().rev().enumerate() {
            (index == 0)
                .then(|| report.heading("Last drains"))
                .transpose()?;
            report.append(
                "drains",
                &json!({"time": timestamp(*time), "reason": reason}),
            )?;
            if index < 5 {
                report.line(format!("{}  {reason}", self.when(*time)))?;
            }
        }
        Ok(())
    }
}
