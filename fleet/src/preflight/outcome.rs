//! What a pre-flight found, and what that means for the job.

use std::collections::BTreeSet;

use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::hostlist;
use gpuwarden_policy::text::{counted, one_line};
use gpuwarden_policy::units::{Rate, Size};
use serde::{Deserialize, Serialize};

use super::plan::{GROUP_FAILS, UNCONFIRMED};
use crate::sweep::{Purpose, Trial};

const MOST_LINES: usize = 8;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Outcome {
    /// In the order of the allocation.
    pub nodes: Vec<String>,
    /// Each node's result by itself.
    pub alone: Vec<Finding>,
    /// How many of those are results of an earlier check.
    pub reused: usize,
    pub trials: Vec<Trial>,
    /// What the tests of several nodes found, and why a node or a test is missing.
    pub together: Vec<Finding>,
    pub seconds: u64,
}

/// What becomes of a job after the pre-flight in its prolog.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Start,
    StartWithWarning,
    Requeue,
    Refuse,
}

/// What the site and the job allow.
#[derive(Clone, Copy, Debug, Default)]
pub struct Rules {
    pub dry_run: bool,
    pub must_pass: bool,
    /// It is a batch job that may be requeued once more, and could then get other nodes.
    pub may_requeue: bool,
}

impl Outcome {
    /// The worst first.
    pub fn findings(&self) -> Vec<&Finding> {
        let mut all = Vec::from_iter(self.alone.iter().chain(&self.together));
        all.sort_by_key(|found| std::cmp::Reverse(found.verdict));
        all
    }

    /// A test that had no limit to compare with has still checked that the data arrives whole.
    pub fn verdict(&self) -> Verdict {
        let has_measured = self.alone.iter().any(Finding::has_measured) || !self.trials.is_empty();
        let least = if has_measured {
            Verdict::Pass
        } else {
            Verdict::Skip
        };
        self.findings()
            .iter()
            .fold(least, |worst, found| worst.max(found.verdict))
    }

    /// The failures that one node is to blame for.
    pub fn failures(&self) -> impl Iterator<Item = (&String, &Finding)> {
        let failures = self
            .findings()
            .into_iter()
            .filter(|it| it.verdict == Verdict::Fail);
        failures.filter_map(|found| Some((found.node.as_ref()?, found)))
    }

    /// Whether a test has failed, and not only been left out.
    pub fn has_failed(&self) -> bool {
        let is_failure = |it: &&Finding| {
            it.verdict == Verdict::Fail
                || it.stops_jobs
                || [UNCONFIRMED, GROUP_FAILS, "most-pairs-fail"].contains(&&*it.code)
        };
        self.findings().iter().any(is_failure)
    }

    /// The nodes that did not fail, whether or not a failure was confirmed. Those that passed
    /// every test come first.
    pub fn good_nodes(&self) -> Vec<&String> {
        // A test that runs on no node says nothing against any.
        let runs_elsewhere = self.alone.iter().any(Finding::has_measured);
        let has_not_run = self
            .alone
            .iter()
            .filter(|it| runs_elsewhere && it.verdict == Verdict::Error);
        let is_bad =
            |it: &&Finding| it.verdict == Verdict::Fail || it.code == UNCONFIRMED || it.stops_jobs;
        let bad = self
            .findings()
            .into_iter()
            .filter(is_bad)
            .chain(has_not_run);
        let bad = BTreeSet::from_iter(bad.flat_map(|it| &it.node));
        let doubts = self
            .findings()
            .into_iter()
            .filter(|it| it.verdict > Verdict::Pass || it.code == "no-gpu");
        let doubtful = BTreeSet::from_iter(doubts.flat_map(|it| &it.node));
        let mut good = Vec::from_iter(self.nodes.iter().filter(|node| !bad.contains(node)));
        good.sort_by_key(|node| doubtful.contains(node));
        good
    }

    pub fn next(&self, rules: Rules) -> Next {
        let has_bad_node = self.failures().next().is_some() && !rules.dry_run;
        match () {
            () if has_bad_node && rules.may_requeue => Next::Requeue,
            () if has_bad_node => Next::Refuse,
            () if self.verdict() <= Verdict::Warn => Next::Start,
            () if rules.must_pass => Next::Refuse,
            () => Next::StartWithWarning,
        }
    }

    /// The findings above `verdict`, each with its nodes. Nodes with the same words share a line.
    pub fn troubles(&self, above: Verdict) -> Vec<String> {
        let mut groups: Vec<(String, Vec<&String>)> = Vec::new();
        for found in self.findings().into_iter().filter(|it| it.verdict > above) {
            let fact = found.fact();
            match groups.iter_mut().find(|(own, _)| *own == fact) {
                Some((_, nodes)) => nodes.extend(&found.node),
                None => groups.push((fact, found.node.iter().collect())),
            }
        }
        let line = |(fact, nodes): &(String, Vec<&String>)| match nodes.is_empty() {
            true => fact.clone(),
            false => format!("{}: {fact}", one_line(&hostlist::fold(nodes), 100)),
        };
        let mut lines = Vec::from_iter(groups.iter().take(MOST_LINES).map(line));
        lines.extend(
            (groups.len() > MOST_LINES).then(|| format!("and {} more", groups.len() - MOST_LINES)),
        );
        lines
    }

    /// A line for each stage that measured something.
    pub fn figures(&self) -> Vec<String> {
        let reused = (self.reused > 0)
            .then(|| format!(" ({} reused)", counted(self.reused, "recent result")));
        let alone = speeds(self.alone.iter())
            .map(|text| format!("each node alone: {text}{}", reused.unwrap_or_default()));
        let pairs = || self.trials.iter().filter(|it| it.purpose != Purpose::Group);
        let rails = range(pairs().flat_map(|it| &it.rails).map(|rail| rail.busbw));
        let whole = self.trials.iter().find(|it| it.purpose == Purpose::Group);
        let whole = whole.and_then(|it| {
            Some(format!(
                "{} nodes together: {}",
                it.nodes.len(),
                speeds([&it.finding].into_iter())?
            ))
        });
        let pairs = speeds(pairs().map(|it| &it.finding)).map(|text| format!("in pairs: {text}"));
        let rails = rails.map(|range| format!("each rail: {range}"));
        [alone, pairs, rails, whole].into_iter().flatten().collect()
    }
}

/// "471 to 478 GB/s".
fn range(rates: impl Iterator<Item = f64> + Clone) -> Option<String> {
    let [low, high] =
        [f64::min, f64::max].map(|pick| rates.clone().reduce(pick).map(|it| Rate(it).to_string()));
    Some(match (low?, high?) {
        (low, high) if low == high => format!("{low} GB/s"),
        (low, high) => format!("{low} to {high} GB/s"),
    })
}

/// "all_reduce 471 to 478 GB/s at 8 GiB, limit 400".
fn speeds<'a>(findings: impl Iterator<Item = &'a Finding> + Clone) -> Option<String> {
    let (first, measured) = findings.clone().find_map(|it| Some((it, it.measured?)))?;
    let range = range(findings.filter_map(|it| Some(it.measured?.busbw)))?;
    let limit = measured
        .fail_below
        .map_or("no limit".into(), |it| format!("limit {}", Rate(it)));
    Some(format!(
        "{} {range} at {}, {limit}",
        first.subject,
        Size(measured.size_bytes)
    ))
}
