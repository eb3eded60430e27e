//! What the passive checks have in common.

use anyhow::Result;
use gpuwarden_host::inventory::Inventory;
use gpuwarden_host::slurm::Slurm;
use gpuwarden_host::{child, node};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::Finding;
use gpuwarden_policy::lease::{Changes, Ledger};
use gpuwarden_policy::machine::{Hardware, Machine};
use gpuwarden_policy::units::Span;

/// What every check may consult.
pub struct Inputs<'a> {
    pub config: &'a Config,
    /// Only for confirming a suspicion: a healthy run makes no call to the controller.
    pub slurm: &'a Slurm,
    /// Seconds since 1970.
    pub now: u64,
    /// The most GPUs and adapters that this node has been seen to have.
    pub remembered: &'a Hardware,
    pub ledger: Option<&'a Ledger>,
    /// The record's open faults. A reboot clears what a check remembers, which must not cure them.
    pub open_faults: &'a [Finding],
}

impl Inputs<'_> {
    /// The configured or detected profile.
    pub fn machine(&self) -> Option<&Machine> {
        let detected = || self.config.machines.identify(self.remembered);
        self.config.machine().or_else(detected)
    }

    /// What the node's jobs have changed.
    pub fn leased(&self) -> Changes {
        Changes::of(self.ledger.iter().flat_map(|ledger| &ledger.leases))
    }
}

/// What the node is known to be made of.
pub fn inventory(node: &str, config: &Config) -> Inventory {
    Inventory::take(node, &config.machines, || {
        child::ask_each("models", &[()], Span::secs(5))
            .ok()?
            .pop()?
    })
}

pub fn serve_models(args: &[String]) -> Result<()> {
    child::answer_each(args, |(): &()| node::gpu_models())
}
