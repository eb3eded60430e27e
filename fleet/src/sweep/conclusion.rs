//! From the trials to findings on the fleet, its switches and its nodes.

use std::collections::BTreeMap;

use gpuwarden_bench::finding;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::hostlist;
use gpuwarden_policy::text::{counted, one_line};

use super::evidence::{CONFIRMATIONS, Evidence};
use super::grade::{Grade, Graded};
use super::{Member, Purpose};

const NOBODY: &str = "No node is blamed or drained.";
const NOT_ITS_NODES: &str = "No node is drained for this.";

#[derive(Default)]
struct Conclusion {
    findings: Vec<Finding>,
    /// The verdicts of the nodes that did not simply pass.
    verdicts: BTreeMap<usize, Verdict>,
}

impl Conclusion {
    /// Adds one finding for all of these nodes. They get its verdict, but `error` at worst, since
    /// the fault is not shown to be theirs.
    fn cover(&mut self, found: Finding, nodes: &[usize]) {
        self.verdicts.extend(
            nodes
                .iter()
                .map(|node| (*node, found.verdict.min(Verdict::Error))),
        );
        self.findings.push(found);
    }
}

impl Evidence<'_> {
    /// The members, and the findings with the worst first.
    pub fn conclude(&self) -> (Vec<Member>, Vec<Finding>) {
        let mut all = Conclusion::default();
        (0..self.kinds.len()).for_each(|kind| self.conclude_kind(kind, &mut all));
        all.findings.extend(self.selection.islands());
        let member = |node| {
            self.member(
                node,
                all.verdicts.get(&node).copied().unwrap_or(Verdict::Pass),
            )
        };
        let members = (0..self.nodes.len()).map(member).collect();
        all.findings
            .sort_by_key(|found| std::cmp::Reverse(found.verdict));
        (members, all.findings)
    }

    fn member(&self, node: usize, verdict: Verdict) -> Member {
        let (participant, trials) = (
            &self.selection.participants[node],
            self.pairs_of(node).map(|pair| pair.trial),
        );
        let measured = trials.clone().filter(|trial| trial.busbw().is_some());
        let best = measured.max_by(|a, b| {
            a.busbw()
                .unwrap_or(0.0)
                .total_cmp(&b.busbw().unwrap_or(0.0))
        });
        let expiries = trials
            .flat_map(|trial| &trial.checks_expire_at)
            .filter(|(name, _)| *name == participant.name);
        Member {
            name: participant.name.clone(),
            machine: self.nodes[node].machine.map(str::to_owned),
            switch: participant.switch.clone(),
            verdict,
            collective: best.and_then(|trial| trial.collective),
            measured: best.and_then(|trial| trial.finding.measured),
            checks_expire_at: expiries.map(|(_, time)| *time).max(),
        }
    }

    fn list(&self, nodes: &[usize]) -> String {
        one_line(
            &hostlist::fold(nodes.iter().map(|node| self.name(*node))),
            200,
        )
    }

    fn conclude_kind(&self, kind: usize, all: &mut Conclusion) {
        let nodes = &self.kinds[kind];
        let with_best = |grade| {
            let has = |node: &usize| {
                self.nodes[*node].best == Some(grade) && self.nodes[*node].own_failure.is_none()
            };
            nodes.iter().copied().filter(has).collect::<Vec<_>>()
        };
        let (good, low, bad) = (
            with_best(Grade::Good),
            with_best(Grade::Low),
            with_best(Grade::Bad),
        );
        let title = self.nodes[nodes[0]]
            .machine
            .unwrap_or(&self.selection.participants[nodes[0]].build);
        let pairs = self.first_pairs(kind);
        let summary = |verdict, code: &str, grade, what: &str| {
            let like: Vec<&&Graded> = pairs
                .iter()
                .filter(|pair| pair.grade == Some(grade))
                .collect();
            let example = like.get(like.len() / 2)?;
            let message = format!(
                "{what} in {} of {}, such as {}: {}",
                like.len(),
                counted(pairs.len(), "pair"),
                self.list(&example.nodes),
                example.fault()
            );
            let advice = match example.finding.verdict {
                Verdict::Error => &example.finding.advice,
                _ => {
                    "Suspect the fabric, the NCCL environment, or the limit itself (`gpuwarden calibrate`)."
                }
            };
            Some(
                finding(verdict, code, message)
                    .about(title)
                    .advise(format!("{NOBODY} {advice}")),
            )
        };
        let is_most = self.most_pairs_fail(kind)
            || (bad.len() > good.len() + low.len() && !self.selection.is_retest);
        match summary(Verdict::Error, "most-pairs-fail", Grade::Bad, "fails").filter(|_| is_most) {
            Some(found) => all.cover(found, &bad),
            None => self.conclude_switches(nodes, all),
        }
        if let Some(found) = summary(Verdict::Warn, "most-pairs-low", Grade::Low, "is slow")
            .filter(|_| low.len() > good.len())
        {
            all.cover(found, &low);
        }
        for &node in nodes
            .iter()
            .filter(|node| !all.verdicts.contains_key(node))
            .collect::<Vec<_>>()
        {
            let own = self.nodes[node].own_failure.cloned();
            if let Some(found) = own
                .or_else(|| self.confirmed_fault(node))
                .or_else(|| self.doubt(node))
            {
                all.verdicts.insert(node, found.verdict);
                all.findings.push(Finding {
                    node: Some(self.name(node).to_owned()),
                    ..found
                });
            }
        }
        for gap in self.gaps(kind).map(|found| found.about(title)) {
            // Nodes with the same hardware have the same gaps in every island, so report each once.
            let is_same = |old: &Finding| old.code == gap.code && old.subject == gap.subject;
            if !all.findings.iter().any(is_same) {
                all.findings.push(gap);
            }
        }
        all.findings.extend(self.untested_uplinks(nodes));
        all.findings.extend(
            self.groups(kind)
                .into_iter()
                .filter(|_| !is_most)
                .filter_map(|group| self.group_finding(group)),
        );
    }

    fn conclude_switches(&self, nodes: &[usize], all: &mut Conclusion) {
        const ADVICE: &str =
            "Check the switch's uplinks and routing (ibdiagnet, or its ports' counters).";
        let switches = self.by_switch(
            nodes
                .iter()
                .copied()
                .filter(|node| self.nodes[*node].best.is_some()),
        );
        let is_any_clear = nodes
            .iter()
            .any(|node| self.uplink_level(*node) < Grade::Bad);
        let mut cut_off = Vec::new();
        for (name, under) in &switches {
            let (name, first) = (name.unwrap_or("(no switch)"), under[0]);
            let crossings: Vec<&Graded> = self
                .crossings_at(first)
                .filter(|pair| pair.grade.is_some())
                .collect();
            let against = self.case_against_switch(first);
            let has_no_good_node = under.iter().all(|node| {
                self.level(*node) == Grade::Bad && self.nodes[*node].own_failure.is_none()
            });
            if crossings.len() < CONFIRMATIONS {
                continue;
            } else if has_no_good_node {
                let message = format!(
                    "has no node that passes, so it may be the switch or {}: {}",
                    self.list(under),
                    crossings[0].fault()
                );
                all.cover(
                    finding(Verdict::Fail, "bad-switch", message)
                        .about(name)
                        .advise(format!("{ADVICE} {NOT_ITS_NODES}")),
                    under,
                );
            } else if against.len() >= CONFIRMATIONS {
                let verdict = if self.uplink_level(first) == Grade::Bad {
                    Verdict::Fail
                } else {
                    Verdict::Warn
                };
                let message = format!(
                    "has nodes that pass with each other, but not with those of other switches: {}",
                    against[0].fault()
                );
                all.findings.push(
                    finding(verdict, "bad-uplink", message)
                        .about(name)
                        .advise(format!("{ADVICE} {NOT_ITS_NODES}")),
                );
            } else if !is_any_clear {
                cut_off.extend(
                    crossings
                        .iter()
                        .find(|pair| pair.trial.purpose == Purpose::Uplink)
                        .map(|pair| (name, *pair)),
                );
            }
        }
        if let [(_, example), _, ..] = cut_off[..] {
            let names = one_line(&hostlist::fold(cut_off.iter().map(|(name, _)| name)), 200);
            let message = format!(
                "have nodes that pass with each other, but no pair across them passes: {}",
                example.fault()
            );
            let advice = format!(
                "{NOBODY} Check the spine, and with only two switches the uplinks of both."
            );
            all.findings.push(
                finding(Verdict::Fail, "bad-spine", message)
                    .about(names)
                    .advise(advice),
            );
        }
    }

    /// A skip for the switches whose jobs with other switches were planned, but never gave a result.
    fn untested_uplinks(&self, nodes: &[usize]) -> Option<Finding> {
        let switches = self.by_switch(nodes.iter().copied());
        let untested = switches.iter().filter_map(|(name, under)| {
            let mut crossings = self.crossings_at(under[0]);
            let job = crossings.find(|pair| pair.trial.purpose == Purpose::Uplink)?;
            (self.crossings_at(under[0]).all(|pair| pair.grade.is_none()))
                .then_some((name.unwrap_or("(no switch)"), job))
        });
        let (names, jobs): (Vec<_>, Vec<_>) = untested.unzip();
        let why = &jobs.first()?.finding.message;
        let message = format!("not tested with other switches: {why}");
        let names = one_line(&hostlist::fold(names), 200);
        Some(finding(Verdict::Skip, "links-not-tested", message).about(names))
    }

    /// Skips for what was not tested: a missing limit, and rails that were not measured.
    fn gaps(&self, kind: usize) -> impl Iterator<Item = Finding> {
        let pairs = self.first_pairs(kind);
        let unjudged = pairs
            .iter()
            .find(|pair| pair.trial.finding.code == "no-limit")
            .map(|pair| {
                let message = format!(
                    "has no limit, so it was only compared with its peers: {}",
                    pair.trial.finding.fact()
                );
                finding(Verdict::Skip, "no-limit", message)
                    .advise("`gpuwarden calibrate` makes a limit of these results.")
            });
        let railless = pairs.iter().find_map(|pair| pair.trial.finding.conditions.get("rails")).map(|why| {
            finding(Verdict::Skip, "rails-not-measured", format!("rails were {why}"))
                .advise("They need libcuda and libnccl; see `gpuwarden doctor`. sweep.rails = false leaves them out.")
        });
        unjudged.into_iter().chain(railless)
    }

    fn group_finding(&self, group: Vec<usize>) -> Option<Finding> {
        if let Some(job) = self.jobs_on(&group).pop().filter(|job| job.grade.is_none()) {
            let message = format!("not tested as a group: {}", job.finding.message);
            return Some(
                finding(Verdict::Skip, "group-not-tested", message).about(self.list(&group)),
            );
        }
        let job = self.bisect(group.clone()).smallest_failure?;
        let message = format!(
            "fail together, the smallest such part of {}, though each passed in a pair: {}",
            self.list(&group),
            job.fault()
        );
        let advice = format!("Check the routes and links between these nodes. {NOT_ITS_NODES}");
        Some(
            finding(Verdict::Fail, "group-fails", message)
                .about(self.list(&job.nodes))
                .advise(advice),
        )
    }
}
