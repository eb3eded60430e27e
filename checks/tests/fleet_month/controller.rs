//! A controller that is out for ten minutes a day, and administrators who clear drains in a day.

use std::cell::RefCell;

use anyhow::{Result, ensure};
use gpuwarden_policy::node_state::NodeState;
use gpuwarden_policy::record::{self, Decision, Effects, Record, RepairCall, Scope};

use crate::episodes::{DAY, START};

pub struct Slurm {
    drains: RefCell<Vec<Option<(u64, String)>>>,
    outages: Vec<u64>,
}

impl Slurm {
    pub fn new(nodes: usize, days: u64, random: &mut fastrand::Rng) -> Slurm {
        let outage = |day| START + day * DAY + random.u64(..DAY);
        Slurm {
            drains: vec![None; nodes].into(),
            outages: (0..days).map(outage).collect(),
        }
    }

    pub fn seen_from(&self, index: usize, now: u64) -> View<'_> {
        View {
            slurm: self,
            index,
            now,
        }
    }
}

pub struct View<'a> {
    slurm: &'a Slurm,
    index: usize,
    now: u64,
}

impl View<'_> {
    fn call(&self) -> Result<()> {
        let is_on = |start: &u64| (*start..start + 600).contains(&self.now);
        ensure!(!self.slurm.outages.iter().any(is_on), "timed out");
        Ok(())
    }

    fn state_of(&self, index: usize) -> NodeState {
        match &self.slurm.drains.borrow()[index] {
            None => NodeState::new("idle", "none"),
            Some((at, _)) if at + DAY < self.now => NodeState::new("down+drain", "in repair"),
            Some((_, reason)) => NodeState::new("idle+drain", reason),
        }
    }

    fn set(&self, drain: Option<(u64, String)>) -> Result<()> {
        self.call()?;
        self.slurm.drains.borrow_mut()[self.index] = drain;
        Ok(())
    }
}

impl Effects for View<'_> {
    fn store(&mut self, _: &Record) {}

    fn ask(&mut self, scope: Scope) -> record::View {
        let nodes = match scope {
            Scope::Node => self.index..self.index + 1,
            Scope::Cluster => 0..self.slurm.drains.borrow().len(),
        };
        match self.call() {
            Ok(()) => record::View::Seen(
                scope,
                nodes.map(|i| (i.to_string(), self.state_of(i))).collect(),
            ),
            Err(error) => record::View::NoAnswer(error.to_string()),
        }
    }

    fn drain(&mut self, reason: &str) -> Result<()> {
        self.set(Some((self.now, reason.to_owned())))
    }

    fn undrain(&mut self) -> Result<()> {
        self.set(None)
    }

    fn repair(&mut self, _: &RepairCall) -> Result<()> {
        unreachable!("the month has no repair")
    }

    fn back_off(&mut self, _: u32) -> bool {
        true
    }

    fn report(&mut self, _: &Decision) {}
}
