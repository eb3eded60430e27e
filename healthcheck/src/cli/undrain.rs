//! `gpuwarden undrain`.

use anyhow::{Result, bail, ensure};
use gpuwarden_checks::undrain::{self, Outcome};
use gpuwarden_host::{record, trust};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::record::{Decision, Objection};
use gpuwarden_policy::summary::Action;
use gpuwarden_policy::text::counted;

use super::on_nodes::OnNodes;
use super::{Global, Here, Report};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    here: Here,
    #[command(flatten)]
    on_nodes: OnNodes,
    /// Go on although no reset or reboot has been seen since a fault that calls for one. This is logged, and the checks must still pass
    #[arg(long)]
    force: bool,
}

pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    let force = args.force;
    args.on_nodes
        .run(Action::Undrain { force }, global)
        .unwrap_or_else(|| {
            ensure!(trust::is_root(), "undrain needs root");
            args.here.require(&global.own_name()?, "undrain")?;
            here(force, global)
        })
}

pub(super) fn here(force: bool, global: &Global) -> Result<Verdict> {
    let node = global.own_name()?;
    let config = global.config_for(&node)?;
    let mut report = Report::new(global.format);
    let (objection, mut findings) = match undrain::run(&global.checker(&config, &node), force)? {
        Outcome::Refused(objection, findings) => (objection, findings),
        Outcome::NothingToDo => {
            let message = format!("{node} is not drained");
            report.add(Finding::new("drain", Verdict::Pass, "in-service", message))?;
            report.remark("decision", &Decision::None, None)?;
            return report.finish();
        }
        Outcome::Done(decision, findings) => {
            findings
                .into_iter()
                .try_for_each(|finding| report.add(finding))?;
            let line = match decision {
                Decision::None => format!("{node} was not drained; its open faults are closed"),
                _ => decision.to_string(),
            };
            report.remark("decision", &decision, None)?;
            report.conclude(line)?;
            global.publish();
            // The undrain succeeded, so the exit code is 0 even if there were warnings.
            return report.finish_as(Verdict::Pass);
        }
    };
    let attempts = record::read().record.attempts_in_this_drain();
    const SNOOZE: &str = "; `gpuwarden snooze` sets a finding aside";
    let why = match objection {
        Objection::FailedSweep => bail!(
            "a sweep drained it, and no check on one node can clear that; run `gpuwarden {} --nodes {node}`",
            global.checker(&config, &node).target(true).refreshed(record::read().record).0.proof().command()
        ),
        Objection::NotRestored => {
            super::leases::add(&mut report)?;
            let message = "a job's settings have not been restored";
            let finding = Finding::new("drain", Verdict::Fail, "not-restored", message);
            findings.push(finding.advise("Run `gpuwarden restore` first."));
            "a job's settings are still on it".to_owned()
        }
        Objection::CheckFails => format!("a check still fails{SNOOZE}"),
        Objection::CannotTell => format!("the check that found a fault cannot tell whether it is gone{SNOOZE}"),
        Objection::RemedyMissing if attempts > 0 => format!(
            "the fault is still there after {}; have the GPU checked or replaced, and reboot",
            counted(attempts, "repair attempt")
        ),
        Objection::RemedyMissing => {
            "no GPU reset or reboot has been seen since the fault; follow the advice above, or add --force if you have".to_owned()
        }
    };
    let verdict = Verdict::of(&findings).max(Verdict::Error);
    findings
        .into_iter()
        .try_for_each(|finding| report.add(finding))?;
    report.remark("decision", &Decision::None, None)?;
    report.conclude(format!("not returned, because {why}"))?;
    report.finish_as(verdict)
}
