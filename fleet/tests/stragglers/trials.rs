//! Seeded fleets of every kind, and whether the verdict on each is exactly right.

use fastrand::Rng;
use gpuwarden_policy::finding::Finding;

use crate::model::{Fault, Fleet, Part};

pub const METHOD: &str = "\
Each fleet has 3 to 24 nodes with 1, 2 or 4 rails at 10 to 48 GB/s, and runs 10 batches of 100 exchanges of 16 MiB, one
way or both, at a threshold of 8 ms. Clocks are up to an hour and 200 ppm off, transfers vary by 15%, and up to 1 leg and
1 message in 5,000 has a hiccup of up to 30 ms. A sender does not see a tenth of its messages' delays. A fault adds 10 to
60 ms to 2 to 10% of its legs or messages, or to all. Right means every planted fault and nothing else: the node, GPU and
rail, or for a fault in the network the link and no node, or for a healthy fleet a pass.";

pub const KINDS: [(&str, &[Part]); 8] = [
    ("healthy", &[]),
    ("a process that pauses", &[Part::Host]),
    ("slow sends", &[Part::Sends]),
    ("slow receives", &[Part::Receives]),
    ("a slow adapter", &[Part::Adapter]),
    ("a slow path", &[Part::Path]),
    ("two stragglers", &[Part::Sends, Part::Host]),
    ("a straggler and a path", &[Part::Adapter, Part::Path]),
];

/// A finding without its figures.
pub fn brief(finding: &Finding) -> String {
    let place = match (&finding.node, finding.message.strip_prefix("was slow ")) {
        (Some(node), _) => node.clone(),
        (None, Some(rest)) => {
            let words = rest.split(' ').take_while(|w| w.parse::<u64>().is_err());
            Vec::from_iter(words).join(" ")
        }
        _ => String::new(),
    };
    let (verdict, code, subject) = (finding.verdict, &finding.code, &finding.subject);
    format!("{verdict} {code} {subject} {place}").trim().into()
}

fn fleet(parts: &[Part], rng: &mut Rng) -> Fleet {
    let nodes = rng.usize(3 * parts.len().max(1)..=24);
    let mut fleet = Fleet::healthy(nodes, 1 << rng.usize(..3));
    fleet.settings.bidirectional = rng.bool();
    (fleet.rate, fleet.hiccups) = (10.0 + 38.0 * rng.f64(), 2e-4 * rng.f64());
    let mut node = rng.usize(..nodes);
    for part in parts {
        fleet.faults.push(Fault {
            part: *part,
            node,
            gpu: rng.usize(..fleet.gpus),
            chance: match rng.usize(..4) {
                0 => 1.0,
                _ => 0.02 + 0.08 * rng.f64(),
            },
            delay: 10e3 + 30e3 * rng.f64(),
        });
        // With no healthy link between two faults, only their stretch can be named.
        node = (node + rng.usize(3..=(nodes - 3).max(3))) % nodes;
    }
    fleet
}

/// The error says what was planted and what was found.
pub fn trial(parts: &[Part], seed: u64) -> Result<(), String> {
    let fleet = fleet(parts, &mut Rng::with_seed(!seed));
    let expect = |&Fault {
                      part, node, gpu, ..
                  }: &Fault| {
        let (rail, next) = (
            format!("GPU {gpu} (rail rdma{gpu})"),
            (node + 1) % fleet.nodes,
        );
        match part {
            Part::Path => format!("warn slow-link {rail} between n{node} and n{next}"),
            _ => format!("fail straggler {rail} n{node}"),
        }
    };
    let mut expected = Vec::from_iter(fleet.faults.iter().map(expect));
    expected.extend(parts.is_empty().then(|| "pass no-straggler".into()));
    let mut found = Vec::from_iter(fleet.test(seed).0.iter().map(brief));
    expected.sort();
    found.sort();
    match found == expected {
        true => Ok(()),
        false => Err(format!("seed {seed}: {found:?} for {fleet:?}")),
    }
}
