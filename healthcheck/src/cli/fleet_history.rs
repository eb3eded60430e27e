//! `gpuwarden history --all`.

use std::collections::BTreeSet;

use anyhow::Result;
use gpuwarden_fleet::history::History;
use gpuwarden_fleet::status::Status;
use gpuwarden_host::slurm::Commands;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::text::{counted, lasting, timestamp};
use gpuwarden_policy::units::Span;

use super::fleet_status::{Fleet, print_csv, read_cluster};
use super::{Format, Global, Report};

pub fn run(fleet: &Fleet, since: Option<Span>, global: &Global) -> Result<Verdict> {
    let (cluster, programs) = read_cluster(global)?;
    let chosen = fleet.choice.of(&cluster.nodes)?;
    let history = History::read(Commands(&programs), &cluster, &chosen, since);
    let events = history.events(&Status::of(&[], &chosen, cluster.clock).nodes);
    let verdict = if history.gaps.is_empty() {
        Verdict::Pass
    } else {
        Verdict::Warn
    };
    if global.format == Format::Csv {
        history
            .gaps
            .iter()
            .for_each(|gap| eprintln!("gpuwarden: {gap}"));
        let rows = events.into_iter().map(|it| {
            vec![
                timestamp(it.time),
                it.node,
                it.kind.to_owned(),
                it.fault,
                it.text,
            ]
        });
        return print_csv(&["time", "node", "kind", "fault", "text"], rows).map(|()| verdict);
    }
    let mut report = Report::new(global.format);
    report.declare("events");
    let width = events
        .iter()
        .map(|event| event.node.len())
        .max()
        .unwrap_or(0);
    for event in &events {
        let mut entry = serde_json::to_value(event)?;
        entry["time"] = timestamp(event.time).into();
        report.append("events", &entry)?;
        let fault = match event.kind {
            "drained"
                if !event.fault.is_empty()
                    && event.fault != event.text
                    && !event.fault.starts_with("sweep:") =>
            {
                format!("  [{}]", event.fault)
            }
            _ => String::new(),
        };
        report.line(format!(
            "{}  {:width$}  {:8}  {}{fault}",
            timestamp(event.time),
            event.node,
            event.kind,
            event.text
        ))?;
    }
    let nodes = BTreeSet::from_iter(history.drains().map(|drain| &drain.node));
    let total = format!(
        "In the last {}, gpuwarden had {} on {}; {} not ended.",
        lasting(history.end - history.start),
        counted(history.drains().count(), "drain"),
        counted(nodes.len(), "node"),
        match history.drains().filter(|drain| drain.end.is_none()).count() {
            1 => "1 has".to_owned(),
            count => format!("{count} have"),
        }
    );
    report.remark("since", &timestamp(history.start), Some(total))?;
    for gap in &history.gaps {
        let finding = Finding::new("history", Verdict::Warn, "incomplete", gap);
        report.add(finding.advise("`gpuwarden history` on a node has all that happened to it."))?;
    }
    report.finish_as(verdict)
}
