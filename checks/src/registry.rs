//! The list of the checks. A new one gets a line here.

use gpuwarden_host::child::result_of;
use gpuwarden_host::kmsg;
use gpuwarden_host::record::State;
use gpuwarden_policy::config::{Config, SectionKind};
use gpuwarden_policy::finding::{Check, Finding};
use gpuwarden_policy::record::PassiveRun;
use serde::{Deserialize, Serialize};

use crate::active::ActiveCheck;
use crate::bandwidth::probe::BandwidthCheck;
use crate::passive::Inputs;
use crate::training::probe::TrainingCheck;
use crate::{bandwidth, command, gpu, hardware, host, kernel_log, network, training};

/// The sections of the config that the checks read.
pub const SECTIONS: &[SectionKind] = &[
    SectionKind::of::<bandwidth::Settings>(),
    SectionKind::of::<gpuwarden_bench::workload::Settings>(),
    SectionKind::of::<training::Settings>(),
    SectionKind::of::<gpu::Settings>(),
    SectionKind::of::<kernel_log::Settings>(),
    SectionKind::of::<network::Settings>(),
    SectionKind::of::<hardware::Settings>(),
    SectionKind::of::<host::Settings>(),
    SectionKind::of::<command::Settings>(),
];

/// What each check leaves for its next run, within one boot.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Memory {
    pub gpu: gpu::Memory,
    pub kernel_log: kernel_log::Cursor,
    pub network: network::Memory,
    pub hardware: hardware::Memory,
}

impl Memory {
    /// Tells the jobs' hooks how far the kernel log has been read, once `state` is stored.
    pub fn note_position(state: &State) {
        if let Ok(cursor) = kernel_log::Cursor::deserialize(&state.watch.memory["kernel_log"]) {
            kmsg::note_read_up_to(cursor.next());
        }
    }

    /// Forgets the counters' increases, so that errors from before a repair do not count after it.
    pub fn restart_counts(&mut self) {
        self.gpu.restart_counts();
        self.network.restart_counts();
        self.hardware.restart_counts();
    }
}

type Probe<'a> = Box<dyn FnOnce() -> Vec<Finding> + Send + 'a>;

/// Runs the checks side by side, so that together they take no longer than the slowest.
pub fn run_passive(
    inputs: &Inputs,
    given: &hardware::probe::Given,
    memory: &mut Memory,
) -> PassiveRun {
    let (mut run, mut cached) = (PassiveRun::default(), Vec::new());
    let probes: [(Check, Probe); 6] = [
        (
            Check::Gpu,
            Box::new(|| gpu::probe::check(inputs, &mut memory.gpu, &mut run)),
        ),
        (
            Check::KernelLog,
            Box::new(|| kernel_log::probe::check(inputs.config, &mut memory.kernel_log)),
        ),
        (
            Check::Network,
            Box::new(|| network::probe::check(inputs, &mut memory.network)),
        ),
        (
            Check::Hardware,
            Box::new(|| hardware::probe::check(inputs, given, &mut memory.hardware, &mut cached)),
        ),
        (Check::Host, Box::new(|| host::probe::check(inputs))),
        (Check::Command, Box::new(|| command::probe::check(inputs))),
    ];
    let mut findings: Vec<Finding> = std::thread::scope(|scope| {
        let mut chosen = probes
            .into_iter()
            .filter(|(check, _)| inputs.config.runs(*check));
        let last = chosen.next_back();
        let threads: Vec<_> = chosen.map(|(_, probe)| scope.spawn(probe)).collect();
        let own = last.map(|(_, probe)| probe()).unwrap_or_default();
        threads.into_iter().flat_map(result_of).chain(own).collect()
    });
    for finding in &mut findings {
        finding.node = Some(inputs.slurm.node.clone());
    }
    PassiveRun {
        findings,
        cached,
        ..run
    }
}

/// The active checks that the config turns on.
pub fn active_checks<'a>(config: &'a Config, node: &'a str) -> Vec<Box<dyn ActiveCheck + 'a>> {
    let mut checks: Vec<Box<dyn ActiveCheck>> = vec![
        Box::new(BandwidthCheck {
            config,
            node,
            check: Check::Bandwidth,
        }),
        Box::new(BandwidthCheck {
            config,
            node,
            check: Check::Loopback,
        }),
        Box::new(TrainingCheck::new(config, node)),
    ];
    checks.extend(command::active::all(config, node));
    checks.retain(|check| config.runs(check.check()));
    checks
}
