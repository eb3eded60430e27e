//! `gpuwarden history`.

use anyhow::Result;
use gpuwarden_host::slurm::Slurm;
use gpuwarden_host::{config, node, record};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::record::Event;
use gpuwarden_policy::text::timestamp;
use gpuwarden_policy::units::Span;

use super::fleet_status::Fleet;
use super::{Global, Here, Report};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    here: Here,
    #[command(flatten)]
    pub(super) fleet: Fleet,
    /// Only the events of the GPU whose UUID begins with this
    #[arg(long, value_name = "UUID", conflicts_with_all = ["all", "nodes", "partition"])]
    gpu: Option<String>,
    /// Only the events of the last TIME, like 12h or 7d [default with --all: 30d]
    #[arg(long, value_name = "TIME")]
    pub(super) since: Option<Span>,
}

pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    let name = global.own_name().unwrap_or_else(|_| node::name());
    args.here.require(&name, "history")?;
    let mut report = Report::new(global.format);
    let (state, errors) = record::read_with_errors();
    errors
        .iter()
        .try_for_each(|error| report.add(unreadable(error)))?;
    // Ask Slurm, since the record learns of a sweep's drain or a manual undrain only at the next
    // health check.
    let settings = config::settings_or_defaults(&name);
    let slurm = Slurm::new(&name, &settings.paths);
    let target = record::Target {
        slurm: &slurm,
        settings: &settings.drain,
        is_restored: true,
        may_act: true,
    };
    let mut events = target.refreshed(state.record).0.events;

    let start = args
        .since
        .map_or(0, |since| node::now().saturating_sub(since.0.as_secs()));
    let bare = |uuid: &str| {
        uuid.trim()
            .to_lowercase()
            .trim_start_matches("gpu-")
            .to_owned()
    };
    let is_of_gpu = |event: &Event, wanted: &String| {
        event
            .gpu
            .as_ref()
            .is_some_and(|own| bare(own).starts_with(&bare(wanted)))
    };
    events.retain(|event| event.time >= start && args.gpu.iter().all(|gpu| is_of_gpu(event, gpu)));
    events.sort_by_key(|event| event.time);
    report.remark(
        "node",
        &name,
        events
            .is_empty()
            .then(|| format!("{name} has no such events.")),
    )?;
    report.declare("events");
    for event in &events {
        let mut entry = serde_json::to_value(event)?;
        entry["time"] = timestamp(event.time).into();
        report.append("events", &entry)?;
        let fault = event
            .fault
            .iter()
            .map(|fault| format!("{}:{}", fault.check, fault.code));
        let notes: Vec<String> = fault.chain(event.gpu.clone()).collect();
        let notes = if notes.is_empty() {
            String::new()
        } else {
            format!("  [{}]", notes.join(", "))
        };
        report.line(format!(
            "{}  {:8}  {}{notes}",
            timestamp(event.time),
            event.kind.name(),
            event.text
        ))?;
    }
    report.finish_as(if errors.is_empty() {
        Verdict::Pass
    } else {
        Verdict::Warn
    })
}

pub(super) fn unreadable(error: &anyhow::Error) -> Finding {
    Finding::new(
        "gpuwarden",
        Verdict::Warn,
        "bad-history",
        format!("{error:#}"),
    )
    .advise("The next health check sets the file aside, and goes on without it.")
}
