//! The passive checks: each looks at the machine, and has `policy` judge what it found.

pub mod child;
pub mod command;
pub mod gpu;
mod host;
mod kernel_log;
mod network;

use std::thread::ScopedJoinHandle;

use anyhow::Result;
use gpuwarden_host::inventory::Inventory;
use gpuwarden_host::node;
use gpuwarden_host::slurm::Slurm;
use gpuwarden_policy::config::{Check, Config};
use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::lease::{Changes, Ledger};
use gpuwarden_policy::machine::{Hardware, Machine};
use gpuwarden_policy::record::PassiveRun;
use gpuwarden_policy::units::Span;
use serde::{Deserialize, Serialize};

/// What each check leaves for its next run, within one boot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub gpu: gpuwarden_policy::gpu::Memory,
    pub kernel_log: gpuwarden_policy::kernel_log::Cursor,
    pub network: gpuwarden_policy::network::Memory,
}

impl Memory {
    /// What grew before a repair is not held against the node after it.
    pub fn restart_counts(&mut self) {
        self.gpu.restart_counts();
        self.network.restart_counts();
    }
}

/// What every check may consult.
pub struct Survey<'a> {
    pub config: &'a Config,
    /// Only for confirming a suspicion: a healthy run makes no call to the controller.
    pub slurm: &'a Slurm,
    /// Seconds since 1970.
    pub now: u64,
    /// The most that this node has been seen to have.
    pub remembered: &'a Hardware,
    pub ledger: Option<&'a Ledger>,
}

type Probe<'a> = Box<dyn FnOnce() -> Vec<Finding> + Send + 'a>;

impl Survey<'_> {
    /// Runs the checks side by side, so that together they take no longer than the slowest.
    pub fn run(&self, memory: &mut Memory) -> PassiveRun {
        let mut run = PassiveRun::default();
        let probes: [(Check, Probe); 5] = [
            (
                Check::Gpu,
                Box::new(|| gpu::check(self, &mut memory.gpu, &mut run)),
            ),
            (
                Check::KernelLog,
                Box::new(|| kernel_log::check(self, &mut memory.kernel_log)),
            ),
            (
                Check::Network,
                Box::new(|| network::check(self, &mut memory.network)),
            ),
            (Check::Host, Box::new(|| host::check(self))),
            (Check::Command, Box::new(|| command::check(self))),
        ];
        let mut findings: Vec<Finding> = std::thread::scope(|scope| {
            let mut chosen = probes
                .into_iter()
                .filter(|(check, _)| self.config.runs(*check));
            let last = chosen.next_back();
            let threads: Vec<_> = chosen.map(|(_, probe)| scope.spawn(probe)).collect();
            let own = last.map(|(_, probe)| probe()).unwrap_or_default();
            threads.into_iter().flat_map(result_of).chain(own).collect()
        });
        for finding in &mut findings {
            finding.node = Some(self.slurm.node.clone());
        }
        PassiveRun { findings, ..run }
    }

    /// The configured or detected profile.
    fn machine(&self) -> Option<&Machine> {
        let detected = || self.config.machines.identify(self.remembered);
        self.config.machine().or_else(detected)
    }

    /// What the node's jobs have changed.
    fn leased(&self) -> Changes {
        Changes::of(self.ledger.iter().flat_map(|ledger| &ledger.leases))
    }
}

fn result_of<T>(thread: ScopedJoinHandle<T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// What the node is known to be made of.
pub fn inventory(node: &str, config: &Config) -> Inventory {
    Inventory::take(node, &config.machines, || {
        child::ask_each("models", &[()], Span::secs(5))
            .ok()?
            .pop()?
    })
}

fn serve_models(args: &[String]) -> Result<()> {
    child::answer_each(args, |(): &()| node::gpu_models())
}
