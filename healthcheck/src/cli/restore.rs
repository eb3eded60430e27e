//! `gpuwarden restore`.

use anyhow::{Result, ensure};
use gpuwarden_checks::leases::{self, LeaseState, states};
use gpuwarden_host::hook::RELOAD_PATIENCE;
use gpuwarden_host::lock::NodeLock;
use gpuwarden_host::slurm::Slurm;
use gpuwarden_host::{lease, trust};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::lease::{CHECK, Lease, Ledger};

use super::{Global, Report};

#[derive(clap::Args)]
pub struct Args {
    /// End only this job's lease
    #[arg(long, value_name = "ID")]
    job: Option<u32>,
    /// End a lease even if its job is running, or Slurm cannot be asked
    #[arg(long)]
    force: bool,
    /// Forget the leases without undoing them, once you have put the node right by hand
    #[arg(long, conflicts_with_all = ["job", "force"])]
    discard: bool,
}

pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    ensure!(trust::is_root(), "restore needs root");
    let mut report = Report::new(global.format);
    if args.discard && lease::has_ledger() {
        let aside = lease::discard(&NodeLock::take(RELOAD_PATIENCE)?)?;
        let message = format!("nothing was undone; what the leases changed is in {aside}");
        report.add(Finding::new(CHECK, Verdict::Warn, "discarded", message))?;
    } else if let Ok(Some(ledger)) = lease::ledger() {
        restore(args, &ledger, &mut report)?;
    }
    super::leases::add(&mut report)?;
    report.finish()
}

fn restore(args: &Args, ledger: &Ledger, report: &mut Report) -> Result<()> {
    let mut chosen = states(ledger);
    chosen.retain(|(lease, _)| args.job.is_none_or(|id| id == lease.job.id));
    let is_over = |state: &LeaseState| {
        args.force || matches!(state, LeaseState::Stale | LeaseState::Unfinished)
    };
    if let Some(id) = args.job {
        ensure!(!chosen.is_empty(), "job {id} has no lease on this node");
        ensure!(
            is_over(&chosen[0].1),
            "job {id} may still be running; cancel it, or add --force"
        );
    }
    let over: Vec<&Lease> = chosen
        .iter()
        .filter(|(_, s)| is_over(s))
        .map(|(lease, _)| *lease)
        .collect();
    if let Err(error) = leases::end(&NodeLock::take(RELOAD_PATIENCE)?, &over) {
        let finding = Finding::new(CHECK, Verdict::Fail, "not-restored", format!("{error:#}"));
        return report
            .add(finding.advise("Remove the cause and run this again, or reboot the node."));
    }
    let state = Slurm::new(&ledger.node, &ledger.paths).state();
    let advice = match state.as_ref().ok().and_then(|state| state.own_drain()) {
        Some(reason) => format!(
            "The node is drained ({reason}). To check and return it: gpuwarden undrain. \
             To skip the checks: scontrol update nodename={} state=undrain",
            ledger.node
        ),
        None => String::new(),
    };
    let restored = |lease: &&Lease| {
        Finding::new(
            CHECK,
            Verdict::Pass,
            "restored",
            format!("undid {}", lease.title()),
        )
    };
    over.iter()
        .try_for_each(|lease| report.add(restored(lease).advise(&advice)))
}
