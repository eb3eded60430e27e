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

/// What the histories must have met, each at least a hundred times, for their passing to mean anything.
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

fn histories(seeds: impl Iterator<Item = u64>) -> BTreeMap<&'static str, usize> {
    let mut met = BTreeMap::new();
    for seed in seeds {
        let mut world = World::new(seed);
        for _ in 0..world.random.usize(1..=LONGEST) {
            world.something_happens();
        }
        world.settle();
        for situation in world.met {
            *met.entry(situation).or_default() += 1;
        }
    }
    met
}

#[test]
fn no_fault_is_lost_no_evidence_is_stale_no_reason_is_replaced_and_the_budget_holds() {
    let halves =
        [0, 1].map(|first| std::thread::spawn(move || histories((first..HISTORIES).step_by(2))));
    let halves = halves.map(|half| half.join().expect("every history keeps the rules"));
    for situation in SITUATIONS {
        let count: usize = halves.iter().flat_map(|met| met.get(situation)).sum();
        println!("{count:6} histories had {situation}");
        assert!(count >= 100, "{situation}");
    }
}
