//! What an acceptance test stores.

use gpuwarden_checks::burn_in::{self, CHECK, Load, Settings};
use gpuwarden_policy::finding::{Finding, Measured, Verdict};
use gpuwarden_policy::units::Span;
use serde::{Deserialize, Serialize};

use super::on_node::Hardware;
use crate::archive::SavedResult;
use crate::sweep::{Rail, Sweep};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Acceptance {
    pub id: String,
    pub started_at: u64,
    /// How long each node was to be under load.
    pub time: Span,
    pub nodes: Vec<Tested>,
    /// The sweep's findings on switches, on the fleet and on the partners from outside.
    pub others: Vec<Finding>,
}

impl SavedResult for Acceptance {
    const KIND: &str = "accept";
    const FORMAT: u32 = 1;
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Tested {
    #[serde(rename = "node")]
    pub name: String,
    pub verdict: Verdict,
    /// All that did not pass, the worst first.
    pub findings: Vec<Finding>,
    pub hardware: Hardware,
    /// What the checks before the load found.
    pub checks: Vec<Finding>,
    pub load: Load,
    /// Its best result with a partner, and that job's rails.
    pub pair: Option<Measured>,
    pub rails: Vec<Rail>,
    pub fate: Fate,
}

/// What became of the node in Slurm.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(tag = "action", content = "because", rename_all = "kebab-case")]
pub enum Fate {
    #[default]
    Unchanged,
    Drained,
    Returned,
    StaysDrained(String),
}

impl Acceptance {
    pub fn verdict(&self) -> Verdict {
        self.nodes
            .iter()
            .map(|node| node.verdict)
            .fold(Verdict::of(&self.others), Verdict::max)
    }
}

impl Tested {
    pub fn new(name: &str) -> Tested {
        Tested {
            name: name.to_owned(),
            verdict: Verdict::Skip,
            findings: Vec::new(),
            hardware: Hardware::default(),
            checks: Vec::new(),
            load: Load::default(),
            pair: None,
            rails: Vec::new(),
            fate: Fate::Unchanged,
        }
    }

    pub(super) fn is_done(&self, seconds: u64) -> bool {
        let is_cut_short = self
            .findings
            .iter()
            .any(|it| it.check == CHECK && it.verdict == Verdict::Error);
        self.load.seconds >= seconds || self.verdict == Verdict::Fail || is_cut_short
    }

    pub(super) fn so_far(&self) -> String {
        self.findings
            .first()
            .map_or("no fault so far".to_owned(), |it| {
                format!("{}: {}", it.verdict, it.fact())
            })
    }

    pub fn judge(&mut self, settings: &Settings) {
        self.findings.clear();
        self.add(self.checks.clone());
        self.add(burn_in::judge(&self.load, settings));
    }

    fn add(&mut self, findings: impl IntoIterator<Item = Finding>) {
        for found in findings {
            let is_known = |own: &Finding| {
                own.is_same_fault(&found)
                    && own.verdict >= found.verdict
                    && (found.check != CHECK || own.message == found.message)
            };
            if !self.findings.iter().any(is_known) {
                let node = Some(self.name.clone());
                self.findings.push(Finding { node, ..found });
            }
        }
        self.findings
            .sort_by_key(|found| std::cmp::Reverse(found.verdict));
        self.verdict = Verdict::of(&self.findings).max(Verdict::Pass);
    }

    /// A node that no pair has cleared has not passed.
    pub(super) fn add_sweep(&mut self, sweep: &Sweep) {
        let member = sweep.members.iter().find(|member| member.name == self.name);
        let mut own = Vec::from_iter(
            sweep
                .findings
                .iter()
                .filter(|it| it.node.as_ref() == Some(&self.name))
                .cloned(),
        );
        let verdict = member.map_or(Verdict::Skip, |member| member.verdict);
        let why = own.first().map_or(
            "see the findings on the switches and the fleet".to_owned(),
            |it| it.message.clone(),
        );
        own.retain(|found| found.verdict > Verdict::Pass);
        if own.is_empty() && verdict != Verdict::Pass && self.verdict < Verdict::Error {
            let message = format!("has no good result with a partner: {why}");
            let found = Finding::new(
                CHECK,
                if verdict == Verdict::Skip {
                    Verdict::Error
                } else {
                    verdict
                },
                "no-pair",
                message,
            );
            own.push(found.advise("Its network is not proved. Name a second node like it, or try again when one is idle."));
        }
        self.add(own);
        self.pair = member.and_then(|member| member.measured);
        let mut trials = sweep
            .trials
            .iter()
            .filter(|trial| trial.nodes.contains(&self.name));
        let best = trials.find(|trial| self.pair.is_some() && trial.finding.measured == self.pair);
        self.rails = best.map(|trial| trial.rails.clone()).unwrap_or_default();
    }
}
