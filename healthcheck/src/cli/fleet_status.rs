//! `gpuwarden status --all`.

use std::collections::BTreeMap;

use anyhow::Result;
use gpuwarden_fleet::jobs::programs;
use gpuwarden_fleet::report::table::Text;
use gpuwarden_fleet::status::{Choice, Cluster, DRIFT, NodeStatus, State, Status};
use gpuwarden_host::command::Programs;
use gpuwarden_host::slurm::Commands;
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::hostlist;
use gpuwarden_policy::record::Note;
use gpuwarden_policy::summary::{COMPARED, Problem, Request};
use gpuwarden_policy::text::{ago, timestamp};
use serde_json::{Value, json};

use super::{Format, Global, Report, print};

/// The options that turn `status` and `history` to the fleet.
#[derive(clap::Args)]
pub struct Fleet {
    /// All GPU nodes, from any host and for any user. --nodes and --partition imply it
    #[arg(long, short, conflicts_with = "node")]
    all: bool,
    #[command(flatten)]
    pub(super) choice: Choice,
}

impl Fleet {
    pub fn is_wanted(&self) -> bool {
        self.all || self.choice.is_given()
    }
}

pub(super) fn read_cluster(global: &Global) -> Result<(Cluster, Programs)> {
    let config = global.config()?;
    let programs = programs(&config).with_plain_times();
    Ok((
        Cluster::read(Commands(&programs), config.settings.status.field)?,
        programs,
    ))
}

pub fn run(fleet: &Fleet, global: &Global) -> Result<Verdict> {
    let (cluster, _) = read_cluster(global)?;
    let status = Status::of(
        &cluster.nodes,
        &fleet.choice.of(&cluster.nodes)?,
        cluster.clock,
    );
    match global.format {
        Format::Csv => table(&status).map(|()| status.verdict()),
        Format::Json => document(&status),
        _ => text(&status),
    }
}

fn text(status: &Status) -> Result<Verdict> {
    let (mut report, mut section) = (Report::new(Format::Text), State::Healthy);
    report.line(status.headline())?;
    for line in status.lines() {
        if std::mem::replace(&mut section, line.state) != line.state {
            report.heading(line.state.heading())?;
        }
        let duration = if line.duration.is_empty() {
            String::new()
        } else {
            format!(", {}", line.duration)
        };
        let is_checks = !["status:", "slurm:", "drain:", "sweep:"]
            .iter()
            .any(|own| line.fault.starts_with(own));
        let fault = if is_checks {
            format!("  [{}]", line.fault)
        } else {
            String::new()
        };
        report.line(format!(
            "{:5}  {}{duration}: {}{fault}",
            line.verdict, line.hostlist, line.text
        ))?;
        for more in line
            .details
            .iter()
            .chain([&line.next])
            .filter(|it| !it.is_empty())
        {
            report.line(format!("       {more}"))?;
        }
    }
    let now = status.now;
    list(&mut report, "Requests", status, |node| {
        let entry = node.listed.entry().cloned().unwrap_or_default();
        let waiting = entry.requests.iter().filter(|it| it.note().is_none());
        let waiting = waiting.map(|it| {
            format!(
                "`{}` by {} has waited since {}",
                it.action,
                it.by,
                timestamp(it.at)
            )
        });
        let answers = entry
            .answers
            .iter()
            .filter(|it| !it.is_quick && now.saturating_sub(it.at) < 12 * 3600);
        let answers = answers.map(|it| match it.verdict {
            Some(verdict) => format!(
                "`{}` ended {} ({verdict}): {}",
                it.to,
                ago(it.at, now),
                it.text
            ),
            None => format!("`{}` began {}", it.to, ago(it.at, now)),
        });
        answers.chain(waiting).collect()
    })?;
    list(&mut report, "Snoozed", status, |node| {
        snoozes(node, now)
            .map(|(what, until)| format!("{what} until {}", timestamp(*until)))
            .collect()
    })?;
    // The other nodes' notes are under their lines.
    list(&mut report, "Notes", status, |node| {
        let note = node
            .note
            .iter()
            .filter(|_| node.problems.iter().all(|it| it.fault == DRIFT));
        note.map(|it| format!("{} ({})", it.text, it.by)).collect()
    })?;
    Ok(status.verdict())
}

fn snoozes<'a>(
    node: &NodeStatus<'a>,
    now: u64,
) -> impl Iterator<Item = &'a (String, u64)> + use<'a> {
    let all = node
        .listed
        .summary()
        .into_iter()
        .flat_map(|summary| &summary.snoozes);
    all.filter(move |(_, until)| now < *until)
}

/// A section in which the nodes with the same text share a line.
fn list(
    report: &mut Report,
    heading: &str,
    status: &Status,
    texts: impl Fn(&NodeStatus) -> Vec<String>,
) -> Result<()> {
    let (mut places, mut lines) = (BTreeMap::new(), Vec::<(String, Vec<&String>)>::new());
    for node in &status.nodes {
        for text in texts(node) {
            let place = *places.entry(text.clone()).or_insert(lines.len());
            lines.extend((place == lines.len()).then(|| (text, Vec::new())));
            lines[place].1.push(&node.listed.name);
        }
    }
    if !lines.is_empty() {
        report.heading(heading)?;
    }
    lines.iter().try_for_each(|(text, nodes)| {
        report.line(format!("       {}: {text}", hostlist::fold(nodes)))
    })
}

pub(super) fn note_json(note: &Note) -> Value {
    json!({"text": note.text, "by": note.by, "time": timestamp(note.at)})
}

fn document(status: &Status) -> Result<Verdict> {
    let mut report = Report::new(Format::Json);
    status
        .lines()
        .iter()
        .try_for_each(|line| report.add(line.finding()))?;
    report.remark("counts", &status.counts(), None)?;
    report.remark("drift", &status.drift, None)?;
    for node in &status.nodes {
        let (listed, summary) = (node.listed, node.listed.summary());
        let problem = |it: &Problem| json!({"fault": it.fault, "verdict": it.verdict, "text": it.text, "since": timestamp(it.since)});
        let request = |it: &Request| json!({"request": it.action.to_string(), "by": it.by, "time": timestamp(it.at)});
        let answers = listed.entry().into_iter().flat_map(|entry| &entry.answers);
        let entry = json!({
            "node": listed.name,
            "verdict": node.verdict,
            "state": node.state,
            "next": node.next_step(),
            "problems": Vec::from_iter(node.problems.iter().map(problem)),
            "slurm_state": listed.state.state,
            "reason": listed.state.reason(),
            "note": node.note.as_ref().map(note_json),
            "snoozes": Vec::from_iter(snoozes(node, status.now).map(|(what, until)| json!({"what": what, "until": timestamp(*until)}))),
            "requests": Vec::from_iter(listed.entry().into_iter().flat_map(|entry| &entry.requests).map(request)),
            "answers": Vec::from_iter(answers.map(|it| json!({"request": it.to, "verdict": it.verdict, "text": it.text, "time": timestamp(it.at)}))),
            "reported": summary.map(|it| timestamp(it.at)),
            "kind": summary.map(|it| &it.kind),
            "versions": summary.map(|it| &it.has),
        });
        report.append("nodes", &entry)?;
    }
    report.finish_as(status.verdict())
}

/// Prints a table, with every cell as text that no spreadsheet takes for a formula.
pub(super) fn print_csv(heading: &[&str], rows: impl Iterator<Item = Vec<String>>) -> Result<()> {
    let mut table = csv::Writer::from_writer(Vec::new());
    table.write_record(heading)?;
    for row in rows {
        table.serialize(Vec::from_iter(row.iter().map(|cell| Text(cell))))?;
    }
    let table = table.into_inner()?;
    print(|out| out.write_all(&table))
}

fn table(status: &Status) -> Result<()> {
    let own = [
        "node",
        "verdict",
        "state",
        "fault",
        "since",
        "problems",
        "next",
        "note",
        "slurm_state",
        "reason",
        "reported",
        "kind",
    ];
    let heading = Vec::from_iter(own.into_iter().chain(COMPARED.map(|(key, _)| key)));
    let row = |node: &NodeStatus| {
        let (listed, summary, first) = (node.listed, node.listed.summary(), node.problems.first());
        let own = [
            Some(listed.name.clone()),
            Some(node.verdict.to_string()),
            Some(node.state.name().to_owned()),
            first.map(|it| it.fault.clone()),
            first.map(|it| timestamp(it.since)),
            Some(Vec::from_iter(node.problems.iter().map(|it| &*it.text)).join("; ")),
            Some(node.next_step()),
            node.note.as_ref().map(|it| it.text.clone()),
            Some(listed.state.state.clone()),
            listed.state.reason().map(str::to_owned),
            summary.map(|it| timestamp(it.at)),
            summary.map(|it| it.kind.clone()),
        ];
        let versions = COMPARED.map(|(key, _)| summary?.has.get(key).cloned());
        own.into_iter()
            .chain(versions)
            .map(Option::unwrap_or_default)
            .collect()
    };
    print_csv(&heading, status.nodes.iter().map(row))
}
