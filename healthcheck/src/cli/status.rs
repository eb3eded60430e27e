//! `gpuwarden status`: why the node is drained, since when, on what evidence, and what next.

use anyhow::{Result, ensure};
use gpuwarden_host::slurm::Slurm;
use gpuwarden_host::{node, trust};
use gpuwarden_policy::config::{Drain, Settings};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::health::{Hold, Warden, source};
use gpuwarden_policy::node_state::NodeState;
use gpuwarden_policy::text::{ago, timestamp};
use serde_json::json;

use super::{Global, Here, Report, leases};
use crate::state;

pub fn run(here: &Here, global: &Global) -> Result<Verdict> {
    let name = global.own_name().unwrap_or_else(|_| node::name());
    here.require(&name, "status")?;
    ensure!(
        trust::is_root(),
        "status needs root, to read /run/gpuwarden"
    );
    let mut report = Report::new(global.format);
    leases::add(&mut report)?;
    let mut unreadable = |code, error: anyhow::Error, advice| {
        let finding = Finding::new("gpuwarden", Verdict::Warn, code, format!("{error:#}"));
        report.add(finding.advise(advice))
    };
    let (stalled, settings) = match global.config_for(&name) {
        Ok(config) => (state::stalled_checks(&config), config.settings),
        Err(error) => unreadable(
            "bad-config",
            error,
            "No check runs until this is put right.",
        )
        .map(|()| (Vec::new(), Settings::default()))?,
    };
    let warden = match state::read_strictly() {
        Ok(warden) => warden,
        Err(error) => {
            unreadable("bad-history", error, "Remove the file.").map(|()| state::read())?
        }
    };
    let status = Status {
        slurm: Slurm::new(&name, &settings.paths),
        warden,
        stalled,
        policy: settings.drain,
        now: node::now(),
    };
    status.add_drain(&mut report)?;
    status.add_checks(&mut report)?;
    status.add_history(&mut report)?;
    report.finish()
}

struct Status {
    slurm: Slurm,
    warden: Warden,
    stalled: Vec<Finding>,
    policy: Drain,
    now: u64,
}

impl Status {
    fn when(&self, time: u64) -> String {
        format!("{} ({})", timestamp(time), ago(time, self.now))
    }

    fn add_drain(&self, report: &mut Report) -> Result<()> {
        let state = self.slurm.state_if_listed();
        let known = state.as_ref().ok().and_then(Option::as_ref);
        // The health check learns of a resume only at its next run.
        let hold = self.warden.history.hold.as_ref();
        let hold = hold.filter(|_| known.is_none_or(NodeState::is_out_of_use));
        let reason = known.and_then(NodeState::reason);
        let recorded = hold
            .filter(|hold| reason == Some(&hold.reason))
            .map(|hold| hold.since);
        let since = reason.and_then(|_| self.slurm.reason_time().or(recorded));
        let since = since.map(|since| recorded.map_or(since, |recorded| recorded.min(since)));
        let finding = match &state {
            Ok(Some(state)) => {
                self.warden
                    .describe(state, since.map(|t| self.when(t)), &self.policy)
            }
            Ok(None) => Finding::new(
                "drain",
                Verdict::Skip,
                "not-in-slurm",
                "is in no partition of Slurm",
            )
            .advise("Run this on a compute node. `sinfo -R` lists those that are drained."),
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
        report.declare("evidence");
        hold.map_or(Ok(()), |hold| self.add_evidence(report, hold))?;
        for decision in self.warden.pending() {
            let finding = Finding::new("drain", Verdict::Warn, "not-drained", decision.to_string());
            report.add(finding)?;
        }
        Ok(())
    }

    fn add_evidence(&self, report: &mut Report, hold: &Hold) -> Result<()> {
        report.heading("Evidence")?;
        for evidence in &hold.evidence {
            let finding = &evidence.finding;
            let entry = json!({"first_seen": timestamp(evidence.first_seen), "passes": evidence.passes, "finding": finding});
            report.append("evidence", &entry)?;
            let (when, source) = (self.when(evidence.first_seen), source(finding));
            report.line(format!(
                "{when}  {source} ({}): {}",
                finding.code,
                finding.fact()
            ))?;
            report.line(format!("       {}", finding.advice))?;
        }
        Ok(())
    }

    fn add_checks(&self, report: &mut Report) -> Result<()> {
        report.declare("checks");
        report.heading("Last results")?;
        if self.warden.watch.leases.is_none() {
            report.line("The health check has not run since the node booted; see HealthCheckProgram in slurm.conf.")?;
        }
        for (name, latest) in self.warden.results() {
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
            .warden
            .results()
            .flat_map(|(_, latest)| latest.findings.clone());
        let findings = findings.map(|finding| self.warden.temper(finding, &self.policy, self.now));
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
        let history = &self.warden.history;
        report.declare("snoozes");
        for (index, snooze) in history.snoozes_at(self.now).enumerate() {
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
