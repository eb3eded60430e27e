//! The report as CSV: one long table with every figure, to filter by its first column.

use anyhow::Result;
use gpuwarden_policy::finding::{Measured, Verdict};
use serde::{Serialize, Serializer};

use super::LatestResults;
use crate::stragglers::Stragglers;
use crate::sweep::{Point, Sweep};

type Table = csv::Writer<Vec<u8>>;

/// A cell that a spreadsheet must not take for a formula.
#[derive(Clone, Copy, Default)]
pub struct Text<'a>(pub &'a str);

impl Serialize for Text<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut cell = String::new();
        // Where the decimal mark is a comma, spreadsheets begin a new cell at each semicolon.
        for piece in self.0.split_inclusive(';') {
            let start = piece.trim_start_matches([' ', '"']);
            if start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) {
                cell.push('\'');
            }
            cell += piece;
        }
        serializer.serialize_str(&cell)
    }
}

fn text(value: &Option<String>) -> Text<'_> {
    Text(value.as_deref().unwrap_or_default())
}

#[derive(Clone, Copy, Default, Serialize)]
struct Row<'a> {
    record: &'static str,
    source: Text<'a>,
    current: Option<bool>,
    node: Text<'a>,
    switch: Text<'a>,
    machine: Text<'a>,
    subject: Text<'a>,
    gpu: Option<u32>,
    network: Text<'a>,
    verdict: Option<Verdict>,
    code: Text<'a>,
    size_bytes: Option<u64>,
    busbw: Option<f64>,
    fail_below: Option<f64>,
    warn_below: Option<f64>,
    slowest_ms: Option<f32>,
    delays_begun: Option<usize>,
    message: Text<'a>,
    advice: Text<'a>,
}

impl<'a> Row<'a> {
    fn new(record: &'static str, source: &'a str, measured: Option<Measured>) -> Row<'a> {
        Row {
            record,
            source: Text(source),
            size_bytes: measured.map(|it| it.size_bytes),
            busbw: measured.map(|it| it.busbw),
            fail_below: measured.and_then(|it| it.fail_below),
            warn_below: measured.and_then(|it| it.warn_below),
            ..Row::default()
        }
    }
}

pub fn render(latest: &LatestResults) -> Result<Vec<u8>> {
    let mut table = Table::from_writer(Vec::new());
    table.serialize(Row {
        verdict: Some(latest.verdict),
        ..Row::new("report", "", None)
    })?;
    for entry in &latest.entries {
        let finding = entry.finding;
        table.serialize(Row {
            current: Some(entry.stands),
            node: text(&finding.node),
            subject: Text(&finding.subject),
            verdict: Some(finding.verdict),
            code: Text(&finding.code),
            message: Text(&finding.message),
            advice: Text(&finding.advice),
            ..Row::new("finding", entry.source, finding.measured)
        })?;
    }
    for (index, sweep) in latest.results.sweeps.iter().enumerate() {
        add_sweep(&mut table, sweep, |name| latest.is_newest(name, index))?;
    }
    for test in &latest.results.stragglers {
        add_ranks(&mut table, test)?;
    }
    for judged in &latest.results.runs {
        let row = Row {
            node: text(&judged.finding.node),
            subject: Text(&judged.finding.subject),
            ..Row::new("point", &judged.name, None)
        };
        add_curve(&mut table, row, &judged.curve())?;
    }
    Ok(table.into_inner()?)
}

fn add_curve(table: &mut Table, row: Row, curve: &[Point]) -> csv::Result<()> {
    curve.iter().try_for_each(|point| {
        table.serialize(Row {
            size_bytes: Some(point.size_bytes),
            busbw: Some(point.busbw),
            ..row
        })
    })
}

fn add_sweep(table: &mut Table, sweep: &Sweep, is_newest: impl Fn(&str) -> bool) -> Result<()> {
    for member in &sweep.members {
        let collective = member.collective.map(|it| it.to_string());
        table.serialize(Row {
            current: Some(is_newest(&member.name)),
            node: Text(&member.name),
            switch: text(&member.switch),
            machine: text(&member.machine),
            subject: text(&collective),
            verdict: Some(member.verdict),
            ..Row::new("node", &sweep.id, member.measured)
        })?;
    }
    for trial in &sweep.trials {
        let nodes = trial.nodes.join(",");
        let collective = trial.collective.map(|it| it.to_string());
        let row = Row {
            node: Text(&nodes),
            subject: text(&collective),
            ..Row::new("point", &sweep.id, None)
        };
        add_curve(table, row, &trial.curve)?;
        for rail in &trial.rails {
            table.serialize(Row {
                node: Text(&nodes),
                gpu: Some(rail.gpu),
                network: text(&rail.network),
                busbw: Some(rail.busbw),
                ..Row::new("rail", &sweep.id, None)
            })?;
        }
    }
    Ok(())
}

fn add_ranks(table: &mut Table, test: &Stragglers) -> Result<()> {
    for heatmap in &test.heatmaps {
        for lane in &heatmap.lanes {
            table.serialize(Row {
                node: Text(&lane.node),
                gpu: Some(lane.gpu),
                network: text(&lane.network),
                size_bytes: Some(heatmap.size_bytes),
                slowest_ms: lane.ms.iter().copied().reduce(f32::max),
                delays_begun: Some(lane.origins.len()),
                ..Row::new("rank", &test.id, None)
            })?;
        }
    }
    Ok(())
}
