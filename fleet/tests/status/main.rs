//! The fleet's status and history, from what Slurm's commands print.

mod drift;
mod history;
mod states;

use gpuwarden_fleet::status::{Clock, Listed, Status, listing};
use gpuwarden_policy::config::NodeField;
use gpuwarden_policy::summary::{Entry, Summary};
use proptest::test_runner::RngSeed;

const NOW: u64 = 1_800_000_000;
const CLOCK: Clock = Clock {
    now: NOW,
    check_interval: 300,
    field: NodeField::Extra,
};

fn repeatable() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

fn healthy() -> Summary {
    Summary {
        at: NOW - 3600,
        next: NOW + 3600,
        ..Summary::default()
    }
}

/// A node's record in the layout of `scontrol show node`, with a boot a day ago.
fn shown(name: &str, state: &str, reason: &str, summary: Option<Summary>) -> String {
    let mut lines = reason.lines();
    let first = lines
        .next()
        .map(|line| format!("   Reason={line} [root@{}]\n", NOW - 600));
    let reason = String::from_iter(
        first
            .into_iter()
            .chain(lines.map(|line| format!("          {line}\n"))),
    );
    let extra = summary.map(|summary| {
        let mut entry = Entry::default();
        entry.summary = Some(summary);
        format!("   Extra={}\n", entry.text())
    });
    format!(
        "NodeName={name} Arch=x86_64 CoresPerSocket=1 \n   Gres=gpu:h100:8(S:0-1)\n   State={state} ThreadsPerCore=1\n   \
         Partitions=gpu,debug \n   BootTime={} SlurmdStartTime=None\n{reason}{}\n",
        NOW - 86_400,
        extra.unwrap_or_default()
    )
}

fn nodes(records: impl IntoIterator<Item = String>) -> Vec<Listed> {
    listing::parse(&String::from_iter(records))
}

fn status(nodes: &[Listed]) -> Status<'_> {
    Status::of(nodes, &Vec::from_iter(nodes), CLOCK)
}
