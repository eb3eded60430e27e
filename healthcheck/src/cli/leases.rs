//! The leases, as `status`, `restore` and `undrain` show them.

use anyhow::Result;
use gpuwarden_checks::leases::{LeaseState, states};
use gpuwarden_host::lease;
use gpuwarden_host::lock::NodeLock;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::lease::{CHECK, Lease, Ledger};
use gpuwarden_policy::text::timestamp;
use serde_json::json;

use super::Report;

pub fn add(report: &mut Report) -> Result<()> {
    report.declare("leases");
    match lease::ledger() {
        Ok(Some(ledger)) => add_ledger(report, &ledger),
        Ok(None) => report.add(Finding::new(
            CHECK,
            Verdict::Pass,
            "no-lease",
            "no job has changed this node's settings",
        )),
        Err(error) => report.add(
            Finding::new(
                CHECK,
                Verdict::Fail,
                "unreadable-ledger",
                format!("job settings unknown: {error:#}"),
            )
            .advise(
                "Reboot the node, or put it right by hand and run `gpuwarden restore --discard`.",
            ),
        ),
    }
}

fn add_ledger(report: &mut Report, ledger: &Ledger) -> Result<()> {
    let on_node = |finding| Finding {
        node: Some(ledger.node.clone()),
        ..finding
    };
    let hook_at_work = NodeLock::try_take()?.is_none();
    for (lease, state) in states(ledger) {
        let since = timestamp(lease.since);
        let entry = json!({
            "job": lease.job.id,
            "user": lease.user,
            "names": lease.names,
            "since": since,
            "state": state,
            "changes": lease.changes,
        });
        report.append("leases", &entry)?;
        report.add(on_node(describe(lease, state, &since, hook_at_work)))?;
    }
    for unit in &ledger.still_down {
        let finding = Finding::new(
            CHECK,
            Verdict::Warn,
            "unit-down",
            format!("{unit} has not started again after a job"),
        );
        report.add(on_node(finding.advise(format!(
            "See `systemctl status {unit}`. Each health check tries again."
        ))))?;
    }
    Ok(())
}

fn describe(lease: &Lease, state: LeaseState, since: &str, hook_at_work: bool) -> Finding {
    let restore = "Run `gpuwarden restore`.";
    let (verdict, code, remark, advice) = match state {
        LeaseState::Active => (Verdict::Pass, "lease-active", "", ""),
        LeaseState::Stale => (
            Verdict::Warn,
            "lease-stale",
            ", but the job is gone",
            restore,
        ),
        LeaseState::Unknown => (
            Verdict::Error,
            "lease-unknown",
            "; Slurm cannot be asked about the job",
            "If you know that it is over, run `gpuwarden restore --force --job ID`.",
        ),
        LeaseState::Unfinished if hook_at_work => (
            Verdict::Pass,
            "lease-changing",
            ", being set up or undone",
            "",
        ),
        LeaseState::Unfinished => (Verdict::Fail, "not-restored", ", not restored", restore),
    };
    let message = format!("since {since}{remark}");
    Finding {
        subject: lease.title(),
        ..Finding::new(CHECK, verdict, code, message).advise(advice)
    }
}
