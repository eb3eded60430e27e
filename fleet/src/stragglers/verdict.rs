//! The straggler test's findings.

use gpuwarden_bench::workload::ring::{Layout, Rail};
use gpuwarden_bench::workload::{Cause, Trouble};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::hostlist;
use gpuwarden_policy::text::{counted, one_line};
use gpuwarden_policy::units::{Size, Span};

use super::blame::{Delays, Fault};

pub const CHECK: &str = "stragglers";

pub fn finding(verdict: Verdict, code: &str, message: impl AsRef<str>) -> Finding {
    Finding::new(CHECK, verdict, code, message)
}

/// The finding for a test that ended because a rank failed.
pub fn of_trouble(trouble: &Trouble) -> Finding {
    let mut found = trouble.finding();
    found.check = CHECK.into();
    if matches!(&trouble.cause, Cause::Hang { call: Some(call), .. } if call == "cuStreamQuery") {
        // A ring stops as a whole, so the rank that is named may only be waiting.
        found.node = None;
        found = found.advise(
            "The ranks were waiting for each other, so none is to blame yet. `gpuwarden sweep` finds a dead rail. If they were only slow, raise --timeout.",
        );
    }
    found
}

pub(super) fn more(faults: usize) -> Finding {
    let message = format!("{} not listed", counted(faults, "lesser fault"));
    finding(Verdict::Warn, "more-faults", message)
        .advise("With so many, look for a common cause: a switch, a setting or a daemon.")
}

fn ms(micros: u32) -> String {
    format!("{:.1} ms", f64::from(micros) / 1e3)
}

fn subject(Rail { gpu, network }: &Rail) -> String {
    match network {
        Some(network) => format!("GPU {gpu} (rail {network})"),
        None => format!("GPU {gpu} (rail {gpu})"),
    }
}

pub(super) struct FindingWriter<'a> {
    pub layout: &'a Layout,
    pub threshold: Span,
    /// How many exchanges each rank made.
    pub exchanges: u64,
}

impl FindingWriter<'_> {
    pub fn fault(&self, fault: Fault, delays: Delays) -> Finding {
        let layout = self.layout;
        let how_often = format!(
            "{} in {} exchanges, for up to {}",
            counted(delays.count, "time"),
            self.exchanges,
            ms(delays.longest)
        );
        let (rank, how, advice) = match fault {
            Fault::Links { first, count } => return self.links(first, count, &how_often),
            Fault::Pauses(rank) => (
                rank,
                "its process paused".to_owned(),
                "Look for what takes that node's CPUs or holds up its driver: a daemon, a monitor that polls the GPU, swapping.",
            ),
            Fault::Transfers(rank) => (
                rank,
                format!(
                    "messages were slow both with {} and with {}",
                    layout.node(layout.previous(rank)),
                    layout.node(layout.next(rank))
                ),
                "Run `gpuwarden check` on that node, and look at the GPU's PCIe link and the rail's adapter, cable and switch port. Nothing was drained.",
            ),
        };
        let node = layout.node(rank);
        let message = format!("of {node} held up its pipeline {how_often}: {how}");
        let found = finding(Verdict::Fail, "straggler", message).advise(advice);
        Finding {
            node: Some(node.to_owned()),
            ..found.about(subject(layout.rail(rank)))
        }
    }

    fn links(&self, first: usize, count: usize, how_often: &str) -> Finding {
        let node = |steps: usize| self.layout.node(self.layout.ahead(first, steps));
        let (code, place, advice) = match count {
            1 => (
                "slow-link",
                format!("between {} and {}", node(0), node(1)),
                "The cause is at either end or in the network between them. Look at the switches on that path, or test each node among others.",
            ),
            _ if count == self.layout.nodes.len() => (
                "slow-rail",
                "on every link".to_owned(),
                "Look at that rail's switches, and at how its adapters are set up.",
            ),
            _ => (
                "slow-links",
                format!(
                    "on every link of {}",
                    one_line(&hostlist::fold((1..count).map(node)), 200)
                ),
                "The cause is in several of those nodes, or in a switch that they share. Test each node among others.",
            ),
        };
        let message = format!("was slow {place} {how_often}; no one node stands out");
        let found = finding(Verdict::Warn, code, message).advise(advice);
        found.about(subject(self.layout.rail(first)))
    }

    /// A warning for delays all over the fleet. `None` if there are no more than a healthy fleet has.
    pub fn widespread(&self, scattered: Delays) -> Option<Finding> {
        let each = scattered.count / self.layout.ranks() as u64;
        (each >= (self.exchanges / 500).max(3)).then(|| {
            let message = format!(
                "delays of up to {} began all over the fleet, about {each} for each GPU in {} exchanges",
                ms(scattered.longest),
                self.exchanges
            );
            finding(Verdict::Warn, "widespread", message).advise(
                "Look for what the nodes share, such as a busy network or a daemon, or raise --threshold.",
            )
        })
    }

    pub fn unexplained(&self, rail: &Rail, count: u64, batches: u64) -> Finding {
        let message = format!(
            "had exchanges of {} or more in {count} of {batches} batches, with no one delay to account for them",
            self.threshold
        );
        let found = finding(Verdict::Warn, "unexplained", message).about(subject(rail));
        found.advise(
            "A lower --threshold shows shorter delays, and larger --sizes those that NCCL's buffers hide from the sender.",
        )
    }

    pub fn all_slow(&self, size: Size, usual: u32) -> Finding {
        let message = format!(
            "a message of {size} takes {} even on the faster links, so every exchange of two reaches the threshold of {}",
            ms(usual),
            self.threshold
        );
        finding(Verdict::Error, "all-slow", message).advise(
            "Raise --threshold or lower --sizes. If the network should be faster, run `gpuwarden sweep`.",
        )
    }

    pub fn none(&self, scattered: Delays) -> Finding {
        let hiccups = match scattered.count {
            0 => String::new(),
            count => format!(
                "; {} of up to {}",
                counted(count, "scattered delay"),
                ms(scattered.longest)
            ),
        };
        let message = format!(
            "no straggler among {} GPUs of {} nodes in {} exchanges, at a threshold of {}{hiccups}",
            self.layout.ranks(),
            self.layout.nodes.len(),
            self.exchanges,
            self.threshold
        );
        finding(Verdict::Pass, "no-straggler", message)
    }
}
