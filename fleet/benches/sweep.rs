//! `make bench-sweep`: the real planner on modelled fleets.

#[path = "../tests/sweep/model.rs"]
mod model;

use std::time::{Duration, Instant};

use gpuwarden_policy::finding::Verdict;
use model::{Fleet, blamed, rounds};

const FLEETS: u64 = 100;

fn main() {
    println!(
        "{FLEETS} SIMULATED fleets of 4,096 nodes under 128 switches. Each figure has 3% Gaussian noise, and the limit is"
    );
    println!(
        "90% of healthy. In each, 82 nodes (2%) are bad: half at 30 to 75%, a quarter with a rail at 50%, a quarter hanging."
    );
    let (mut missed, mut wronged, mut warned, mut most_rounds, mut jobs, mut longest) =
        (0, 0, 0, 0, 0, Duration::ZERO);
    for seed in 0..FLEETS {
        let (mut fleet, start) = (Fleet::large(seed), Instant::now());
        let sweep = fleet.sweep();
        longest = longest.max(start.elapsed());
        let (bad, blamed) = (fleet.bad_names(), blamed(&sweep));
        missed += bad.difference(&blamed).count();
        wronged += blamed.difference(&bad).count();
        let others = sweep
            .findings
            .iter()
            .filter(|found| found.verdict == Verdict::Warn || found.node.is_none());
        warned += others.count();
        (most_rounds, jobs) = (
            most_rounds.max(rounds(&sweep)),
            jobs + sweep.trials.len() as u64,
        );
    }
    println!("  bad nodes missed          {missed} of {}", 82 * FLEETS);
    println!("  good nodes blamed         {wronged}");
    println!("  other findings            {warned}");
    println!("  rounds, at most           {most_rounds}");
    println!("  jobs, on average          {}", jobs / FLEETS);
    println!(
        "  planning, at most         {longest:.0?} for all rounds and the verdict, with the model's own time"
    );
}
