//! Random histories of one node, through the real `step` and `apply`.
//!
//! `world` is the node and its cluster, and `oracle` works out from those alone what the record owes.
//! `tests/plant-faults` shows that this notices faults in `step`.

mod oracle;
mod repair;
mod world;

use std::collections::BTreeMap;

use world::World;

const HISTORIES: u64 = 100_000;
const LONGEST: usize = 24;

/// What each half of the histories must have met at least 50 times, for its passing to mean anything.
const SITUATIONS: [&str; 9] = [
    "a soft drain",
    "a hard drain",
    "a step back",
    "an automatic return",
    "a return by undrain",
    "a kill",
    "a drain after a wait",
    "a new measurement",
    "a lost record",
];

/// Runs every second history from `first` on, so that two tests can share two processors.
/// Each stays on one thread, since `tests/plant-faults` relies on which history fails first.
fn run_half(first: u64) {
    let mut met = BTreeMap::<&str, usize>::new();
    for seed in (first..HISTORIES).step_by(2) {
        let mut world = World::new(seed);
        for _ in 0..world.random.usize(1..=LONGEST) {
            world.something_happens();
        }
        world.settle();
        for situation in world.met {
            *met.entry(situation).or_default() += 1;
        }
    }
    println!("{met:#?}");
    for situation in SITUATIONS {
        assert!(met.get(situation) >= Some(&50), "{situation}");
    }
}

#[test]
fn even_histories_lose_no_fault_use_no_stale_evidence_replace_no_reason_and_keep_the_budget() {
    run_half(0);
}

#[test]
fn odd_histories_do_the_same() {
    run_half(1);
}
