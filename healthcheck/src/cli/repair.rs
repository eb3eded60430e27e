//! `gpuwarden repair`.

use anyhow::{Context, Result, ensure};
use gpuwarden_checks::checker::Checker;
use gpuwarden_checks::{leases, repair};
use gpuwarden_host::{node, record, trust};
use gpuwarden_policy::config::{RepairSettings, RepairStep};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::record::{Plan, Record, Stage};
use gpuwarden_policy::summary::Action;
use serde_json::json;

use super::on_nodes::OnNodes;
use super::{Global, Here, Report};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    here: Here,
    #[command(flatten)]
    on_nodes: OnNodes,
    /// Take the step now, then retest the node and return it if it passes
    #[arg(long)]
    apply: bool,
}

pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    let apply = args.apply;
    args.on_nodes
        .run(Action::Repair { apply }, global)
        .unwrap_or_else(|| {
            ensure!(trust::is_root(), "repair needs root");
            args.here.require(&global.own_name()?, "repair")?;
            here(apply, global)
        })
}

pub(super) fn here(apply: bool, global: &Global) -> Result<Verdict> {
    let node = global.own_name()?;
    let config = global.config_for(&node)?;
    let checker = global.checker(&config, &node);
    let mut report = Report::new(global.format);
    if apply {
        let settings = &config.settings;
        ensure!(
            !settings.repair.actions.is_empty(),
            "repair is off; name the steps that it may take, as in repair.actions = [\"reset\", \"reboot\"]"
        );
        ensure!(
            !settings.drain.dry_run,
            "drain.dry_run is on, so nothing is repaired; without --apply this shows the step"
        );
        let _lock =
            repair::lock()?.context("a repair is at work already; see `gpuwarden status`")?;
        leases::end_stale()?;
        repair::run(&checker, true, &mut |line| _ = report.line(line))?;
        global.publish();
    }
    let (record, state) = checker.target(true).refreshed(record::read().record);
    let state = state?.with_context(|| format!("Slurm lists no node {node} in any partition"))?;
    let is_ours = record.stage().is_drained();
    let finding = |verdict, code, message: String| {
        Finding::new("repair", verdict, code, message).about(&node)
    };
    let plan = match is_ours || record.evidence().next().is_some() {
        true => Some(record.plan_by_hand(
            &settings_to_show(&checker),
            &repair::facts(&checker)?,
            node::now(),
        )),
        false => None,
    };
    report.add(match (&plan, state.hands_off()) {
        (_, Some(why)) if !is_ours => finding(
            Verdict::Skip,
            "hands-off",
            format!("is not repaired, because {why}"),
        ),
        (None, _) => finding(
            Verdict::Pass,
            "in-service",
            "is in service, and has no fault to repair".to_owned(),
        ),
        (Some(plan), _) => next_step(&checker, &record, plan).about(&node),
    })?;
    let attempts = record
        .recent_attempts(&config.settings.repair, node::now())
        .len();
    let next = plan.as_ref().map(|plan| match plan {
        Plan::Reset(_, gpus) => json!({"step": "reset", "gpus": gpus}),
        Plan::Reboot(_) => json!({"step": "reboot"}),
        Plan::Retest => json!({"step": "retest"}),
        Plan::NoRemedy(why) | Plan::Person(why) => json!({"step": "person", "because": why}),
    });
    report.remark("next", &next, None)?;
    report.remark("stage", &record.stage(), None)?;
    report.remark("attempts", &attempts, None)?;
    report.remark("applied", &apply, None)?;
    report.finish()
}

/// While repair is off, the step that it would take with every action allowed.
fn settings_to_show(checker: &Checker) -> RepairSettings {
    let mut settings = checker.config.settings.repair.clone();
    if settings.actions.is_empty() {
        settings.actions = vec![RepairStep::Reset, RepairStep::Reboot];
    }
    settings
}

fn next_step(checker: &Checker, record: &Record, plan: &Plan) -> Finding {
    let (settings, stage) = (&checker.config.settings, record.stage());
    let finding = |verdict, code, message: String| Finding::new("repair", verdict, code, message);
    let status = record
        .repair_status()
        .map(|status| format!("{status}. "))
        .unwrap_or_default();
    if matches!(stage, Stage::Repairing | Stage::Retesting) {
        return finding(Verdict::Warn, "under-way", "is in repair".to_owned())
            .advise(status + "The health check takes it from here.");
    } else if let Plan::NoRemedy(why) | Plan::Person(why) = plan {
        let advice = "`gpuwarden status` has the evidence, and `gpuwarden bundle` writes what a ticket needs.";
        let why = record.handed_over_because().unwrap_or(why);
        return finding(
            Verdict::Fail,
            "needs-person",
            format!("needs a person, as {why}"),
        )
        .advise(advice);
    }
    let advice = if settings.repair.actions.is_empty() {
        "Repair is off. To turn it on, set repair.actions = [\"reset\", \"reboot\"]."
    } else if settings.drain.dry_run {
        "This is a dry run (drain.dry_run), so nothing is done."
    } else if !stage.is_drained() {
        "That comes once gpuwarden has drained the node; `gpuwarden status` says why it has not."
    } else {
        "To take the step now, run `gpuwarden repair --apply` while no job or user's process is on the GPUs."
    };
    let verdict = if stage == Stage::NeedsPerson {
        Verdict::Fail
    } else {
        Verdict::Warn
    };
    finding(
        verdict,
        "next-step",
        format!("has this as its next step: {plan}"),
    )
    .advise(status + advice)
}
