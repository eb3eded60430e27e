//! An acceptance test as a page that can go to the vendor. Like a bundle, it leaves out what may be
//! private.

use anyhow::Result;
use askama::Template;
use gpuwarden_checks::bundle::gpus::Identity;
use gpuwarden_checks::bundle::scrub;
use gpuwarden_checks::burn_in::GpuLoad;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::text::{counted, lasting};

use super::words::{self, Figure, Sign};
use crate::accept::{Acceptance, Tested};

#[derive(Template)]
#[template(path = "report/acceptance.html")]
struct Page<'a> {
    title: &'a str,
    verdict: Verdict,
    headline: String,
    begun: String,
    time: String,
    tally: Vec<(Verdict, usize)>,
    others: Vec<Finding>,
    /// The worst first.
    nodes: Vec<Node<'a>>,
}

struct Node<'a> {
    tested: &'a Tested,
    serial: &'a str,
    under_load: String,
    findings: Vec<Finding>,
    gpus: Vec<Gpu<'a>>,
}

struct Gpu<'a> {
    identity: &'a Identity,
    is_blamed: bool,
    hottest: String,
    lag: String,
    /// Its slowdowns and the growth of its counters.
    remarks: String,
}

pub fn headline(acceptance: &Acceptance) -> String {
    let passed = acceptance
        .nodes
        .iter()
        .filter(|it| matches!(it.verdict, Verdict::Pass | Verdict::Warn));
    format!(
        "{} of {} accepted",
        passed.count(),
        counted(acceptance.nodes.len(), "node")
    )
}

pub fn render(acceptance: &Acceptance, title: &str) -> Result<Vec<u8>> {
    let mut nodes = Vec::from_iter(acceptance.nodes.iter().map(node));
    nodes.sort_by_key(|node| std::cmp::Reverse(node.tested.verdict));
    let page = Page {
        title,
        verdict: acceptance.verdict(),
        headline: headline(acceptance),
        begun: words::minute(acceptance.started_at),
        time: acceptance.time.to_string(),
        tally: words::tally(acceptance.nodes.iter().map(|node| node.verdict)),
        others: acceptance
            .others
            .iter()
            .cloned()
            .map(scrub::finding)
            .collect(),
        nodes,
    };
    Ok(page.render()?.into_bytes())
}

fn node(tested: &Tested) -> Node<'_> {
    let gpu = |identity| {
        let identity: &Identity = identity;
        let load = tested
            .load
            .gpus
            .values()
            .find(|it| it.uuid.is_some() && it.uuid == identity.uuid);
        // nvidia-smi writes 00000000:48:00.0 for the 0000:48:00 of a finding.
        let address = identity
            .address
            .as_deref()
            .unwrap_or_default()
            .to_lowercase();
        let address = address
            .get(4..)
            .and_then(|it| it.split('.').next())
            .filter(|it| !it.is_empty());
        let is_its = |found: &Finding| {
            (found.gpu.is_some() && found.gpu == identity.uuid)
                || address.is_some_and(|it| found.fact().contains(it))
        };
        let unknown = || "–".to_owned();
        Gpu {
            identity,
            is_blamed: tested.findings.iter().any(is_its),
            hottest: load
                .and_then(|it| it.hottest_celsius)
                .map_or_else(unknown, |it| format!("{it} °C")),
            lag: load
                .and_then(GpuLoad::lag_percent)
                .map_or_else(unknown, |(_, warm)| format!("{:+}%", warm.round() as i64)),
            remarks: load.map(remarks).unwrap_or_default(),
        }
    };
    Node {
        serial: tested
            .hardware
            .machine
            .get("serial")
            .map_or("not reported", String::as_str),
        under_load: lasting(tested.load.seconds),
        findings: tested
            .findings
            .iter()
            .cloned()
            .map(scrub::finding)
            .collect(),
        gpus: tested.hardware.gpus.iter().map(gpu).collect(),
        tested,
    }
}

fn remarks(load: &GpuLoad) -> String {
    let slowed = load.slowed.iter().map(|(cause, count)| {
        format!("slowed by {cause} in {count} of {} readings", load.readings)
    });
    let grown = load.growth.iter().map(|(name, by)| format!("{name} +{by}"));
    Vec::from_iter(slowed.chain(grown)).join("; ")
}
