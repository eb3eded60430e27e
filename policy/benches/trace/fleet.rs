//! The nodes, their controller and their administrators, from one health check to the next.

use std::collections::BTreeSet;

use anyhow::Result;
use gpuwarden_policy::config::{DrainSettings, RepairSettings, RepairStep};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::node_state::{Cluster, NodeState};
use gpuwarden_policy::record::{
    Context, Decision, Effects, Facts, Input, NotificationKind, Outcome, PassiveRun, Record,
    RepairCall, Scope, Turn, View, Work, apply,
};

use crate::faults::{Cure, Fault, HIDDEN_FOR, START};

/// All in seconds.
const INTERVAL: u64 = 300;
const RESET: u64 = 300;
const REBOOT: u64 = 1200;
const RETEST: u64 = 300;
const WEEK: u64 = 7 * 86_400;

#[derive(Default)]
pub struct Tally {
    pub seconds_out: u64,
    pub pages: usize,
    /// By a person, and by a repair.
    pub returns: [usize; 2],
    pub failed_again: [usize; 2],
    pub withheld: usize,
    pub seconds_withheld: u64,
    pub longest_wait: u64,
}

#[derive(Default)]
struct Node {
    faults: Vec<Fault>,
    record: Record,
    boot: u32,
    /// The events that a check has read since the last step, by their start.
    read: BTreeSet<u64>,
    busy_until: u64,
    outcome: Option<Outcome>,
    /// A person has been paged, and returns the node once its faults have ended.
    is_with_person: bool,
    last_return: Option<(u64, usize)>,
    withheld_for: u64,
}

pub struct Fleet {
    nodes: Vec<Node>,
    slurm: Slurm,
    drain: DrainSettings,
    repair: RepairSettings,
    now: u64,
    tally: Tally,
}

#[derive(Default)]
struct Slurm {
    nodes: Cluster,
    caller: String,
    is_reboot_asked: bool,
}

impl Slurm {
    fn set(&mut self, state: &str, reason: &str) -> Result<()> {
        self.nodes
            .insert(self.caller.clone(), NodeState::new(state, reason));
        Ok(())
    }
}

impl Effects for Slurm {
    fn store(&mut self, _: &Record) {}

    fn ask(&mut self, scope: Scope) -> View {
        let own = || [(self.caller.clone(), self.nodes[&self.caller].clone())].into();
        View::Seen(
            scope,
            if scope == Scope::Cluster {
                self.nodes.clone()
            } else {
                own()
            },
        )
    }

    fn drain(&mut self, reason: &str) -> Result<()> {
        self.set("idle+drain", reason)
    }

    fn undrain(&mut self) -> Result<()> {
        self.set("idle", "none")
    }

    fn repair(&mut self, call: &RepairCall) -> Result<()> {
        match call {
            RepairCall::Mark(reason) | RepairCall::Hold(reason) => return self.drain(reason),
            RepairCall::Resume => return self.undrain(),
            RepairCall::Reboot => self.is_reboot_asked = true,
        }
        Ok(())
    }

    fn back_off(&mut self, _: u32) -> bool {
        true
    }

    fn report(&mut self, _: &Decision) {}
}

impl Node {
    fn present(&self, now: u64) -> impl Iterator<Item = &Fault> {
        self.faults
            .iter()
            .filter(move |fault| (fault.start..fault.end).contains(&now))
    }

    fn undergo(&mut self, step: RepairStep, now: u64) {
        for fault in self.faults.iter_mut().filter(|fault| fault.start <= now) {
            match fault.cure {
                Cure::By(least) if least <= step => fault.end = fault.end.min(now),
                Cure::OnlyHidden => fault.start = now + HIDDEN_FOR,
                _ => {}
            }
        }
        self.read.clear();
        self.busy_until = now
            + if step == RepairStep::Reset {
                RESET
            } else {
                REBOOT
            };
    }
}

impl Fleet {
    pub fn new(faults: Vec<Vec<Fault>>, drain: DrainSettings, repair: RepairSettings) -> Fleet {
        let idle =
            (0..faults.len()).map(|index| (index.to_string(), NodeState::new("idle", "none")));
        Fleet {
            slurm: Slurm {
                nodes: idle.collect(),
                ..Slurm::default()
            },
            nodes: faults
                .into_iter()
                .map(|faults| Node {
                    faults,
                    ..Node::default()
                })
                .collect(),
            drain,
            repair,
            now: START,
            tally: Tally::default(),
        }
    }

    pub fn replay(mut self) -> Tally {
        let end = self
            .nodes
            .iter()
            .flat_map(|node| &node.faults)
            .map(|fault| fault.end)
            .max();
        while Some(self.now) < end {
            self.now += INTERVAL;
            (0..self.nodes.len()).for_each(|index| self.visit(index));
        }
        self.tally
    }

    fn visit(&mut self, index: usize) {
        let (node, now) = (&mut self.nodes[index], self.now);
        let is_faulty = node.present(now).next().is_some();
        if !is_faulty && node.record.faults.is_empty() && node.record.drain.is_none() {
            return;
        }
        self.slurm.caller = index.to_string();
        let is_out = node.record.stage().is_drained();
        self.tally.seconds_out += if is_out { INTERVAL } else { 0 };
        let is_mended = node.is_with_person && !is_faulty;
        if now < node.busy_until {
            return;
        } else if is_mended {
            (node.is_with_person, node.boot) = (false, node.boot + 1);
            _ = self.slurm.undrain();
        }
        self.passive_checks(index);
        self.repair(index);
        self.count(index, is_mended);
    }

    fn tell(&mut self, index: usize, input: Input) -> Decision {
        let node = &mut self.nodes[index];
        let context = Context {
            node: &index.to_string(),
            boot_id: &node.boot.to_string(),
            now: self.now,
            settings: &self.drain,
            is_restored: true,
            may_act: true,
        };
        apply(&mut node.record, input, &context, &mut self.slurm)
    }

    fn passive_checks(&mut self, index: usize) -> Vec<Finding> {
        let node = &mut self.nodes[index];
        let mut present = Vec::from_iter(node.present(self.now).cloned());
        present.retain(|fault| !fault.finding.event || node.read.insert(fault.start));
        let mut findings = Vec::from_iter(present.into_iter().map(|fault| fault.finding));
        for check in ["gpu", "network", "command"] {
            let is_silent = findings.iter().all(|finding| finding.check != check);
            findings.extend(is_silent.then(|| Finding::new(check, Verdict::Pass, "good", "")));
        }
        self.tell(
            index,
            Input::Passive(PassiveRun {
                findings: findings.clone(),
                has_notifier: true,
                ..PassiveRun::default()
            }),
        );
        findings
    }

    /// Takes turns until there is nothing to do, or a piece of work that lasts.
    fn repair(&mut self, index: usize) {
        let facts = Facts {
            check_interval: INTERVAL,
            ..Facts::default()
        };
        while self.now >= self.nodes[index].busy_until
            && self.nodes[index]
                .record
                .wants_repair(&self.repair, &self.drain)
        {
            let outcome = self.nodes[index].outcome.take();
            let turn = Turn {
                settings: self.repair.clone(),
                by_administrator: false,
                outcome,
            };
            let Decision::Repair { work } = self.tell(index, Input::Repair(turn)) else {
                if std::mem::take(&mut self.slurm.is_reboot_asked) {
                    self.nodes[index].undergo(RepairStep::Reboot, self.now);
                    self.nodes[index].boot += 1;
                }
                return;
            };
            self.nodes[index].outcome = Some(match work {
                Work::Examine => Outcome::Examined(facts.clone()),
                Work::PrepareReboot => Outcome::ReadyToReboot(facts.clone()),
                Work::Bundle { .. } => Outcome::Bundled(Ok(String::new())),
                Work::Reset { .. } => {
                    self.nodes[index].undergo(RepairStep::Reset, self.now);
                    Outcome::Reset(Ok(()))
                }
                Work::Retest | Work::PairTest => {
                    self.nodes[index].busy_until = self.now + RETEST;
                    Outcome::Retested {
                        passive: self.passive_checks(index),
                        active: Some(Vec::new()),
                    }
                }
            });
        }
    }

    fn count(&mut self, index: usize, is_returned_by_person: bool) {
        let (node, tally, now) = (&mut self.nodes[index], &mut self.tally, self.now);
        let is_repair_on = self.repair.is_on(&self.drain);
        for sent in std::mem::take(&mut node.record.outbox.waiting) {
            let pages = match sent.event {
                NotificationKind::Drain => {
                    let recent = node
                        .last_return
                        .take()
                        .filter(|(time, _)| now - time < WEEK);
                    recent
                        .into_iter()
                        .for_each(|(_, by)| tally.failed_again[by] += 1);
                    !is_repair_on
                }
                NotificationKind::Return => {
                    let by = usize::from(!is_returned_by_person);
                    tally.returns[by] += 1;
                    node.last_return = Some((now, by));
                    false
                }
                NotificationKind::Withheld => {
                    tally.withheld += 1;
                    tally.pages += 1;
                    false
                }
                NotificationKind::Handover => true,
                NotificationKind::Repair => false,
            };
            tally.pages += usize::from(pages && !node.is_with_person);
            node.is_with_person |= pages;
        }
        let is_withheld = matches!(node.record.waiting, Some(Decision::Withheld { .. }));
        node.withheld_for = if is_withheld {
            node.withheld_for + INTERVAL
        } else {
            0
        };
        tally.seconds_withheld += if is_withheld { INTERVAL } else { 0 };
        tally.longest_wait = tally.longest_wait.max(node.withheld_for);
    }
}
