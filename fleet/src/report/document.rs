//! The report as JSON.

use anyhow::Result;
use gpuwarden_bench::nccl_tests::Run;
use gpuwarden_policy::finding::{Finding, Measured, Verdict};
use gpuwarden_policy::nccl::Collective;
use serde::Serialize;

use super::LatestResults;

#[derive(Serialize)]
struct Document<'a> {
    schema: u32,
    verdict: Verdict,
    title: &'a str,
    findings: Vec<Sourced<'a, Finding>>,
    replaced_findings: Vec<Sourced<'a, Finding>>,
    nodes: Vec<Node<'a>>,
    runs: Vec<Sourced<'a, Run>>,
}

#[derive(Serialize)]
struct Sourced<'a, T> {
    source: &'a str,
    #[serde(flatten)]
    item: &'a T,
}

#[derive(Serialize)]
struct Node<'a> {
    source: &'a str,
    name: &'a str,
    machine: Option<&'a str>,
    switch: Option<&'a str>,
    verdict: Verdict,
    collective: Option<Collective>,
    measured: Option<Measured>,
    verdict_before: Option<Verdict>,
    change_percent: Option<f64>,
}

pub fn render(latest: &LatestResults, title: &str, schema: u32) -> Result<Vec<u8>> {
    let findings = |stands| {
        let entries = latest.entries.iter().filter(|it| it.stands == stands);
        let sourced = entries.map(|entry| Sourced {
            source: entry.source,
            item: entry.finding,
        });
        sourced.collect()
    };
    let nodes = latest.nodes.iter().map(|node| Node {
        source: &latest.results.sweeps[node.sweep].id,
        name: &node.member.name,
        machine: node.member.machine.as_deref(),
        switch: node.member.switch.as_deref(),
        verdict: node.verdict,
        collective: node.member.collective,
        measured: node.member.measured,
        verdict_before: node.before.map(|before| before.verdict),
        change_percent: node.change(),
    });
    let tables = latest.results.runs.iter().filter(|it| it.run.has_table);
    let runs = tables.map(|judged| Sourced {
        source: &judged.name,
        item: &judged.run,
    });
    let mut json = serde_json::to_vec(&Document {
        schema,
        verdict: latest.verdict,
        title,
        findings: findings(true),
        replaced_findings: findings(false),
        nodes: nodes.collect(),
        runs: runs.collect(),
    })?;
    json.push(b'\n');
    Ok(json)
}
