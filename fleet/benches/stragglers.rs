//! Prints how often the straggler verdict is right on modelled pipelines, and what it costs.

#[path = "../tests/stragglers/model.rs"]
mod model;
#[path = "../tests/stragglers/trials.rs"]
mod trials;

use std::process::ExitCode;
use std::time::{Duration, Instant};

use model::{Fault, Fleet, Part, World};

const EACH: u64 = 500;

fn accuracy() -> bool {
    println!("Straggler verdicts on modelled pipelines, not on hardware.");
    println!("{}\n", trials::METHOD);
    let mut is_good = true;
    for (kind, (name, parts)) in (1..).zip(trials::KINDS) {
        let seeds = kind * 1_000_000..kind * 1_000_000 + EACH;
        let right = seeds.filter(|seed| trials::trial(parts, *seed).is_ok());
        let right = right.count() as u64;
        println!("{name:24} right in {right} of {EACH}");
        is_good &= right * 100 >= EACH * 99;
    }
    is_good
}

fn cost(nodes: usize) {
    let fleet = Fleet {
        faults: vec![Fault {
            part: Part::Sends,
            node: 77,
            gpu: 3,
            chance: 0.02,
            delay: 20e3,
        }],
        ..Fleet::healthy(nodes, 8)
    };
    let (mut investigation, mut world) = (fleet.investigation(), World::new(&fleet, 1));
    let mut spent = Duration::ZERO;
    while let Some(round) = investigation.round() {
        let (batch, start) = (world.batch(round), Instant::now());
        investigation.record(&batch);
        spent += start.elapsed();
    }
    let start = Instant::now();
    let result = investigation.conclude();
    let seconds = (spent + start.elapsed()).as_secs_f64();
    let megabytes = serde_json::to_vec(&result).unwrap().len() as f64 / 1e6;
    let found = Vec::from_iter(result.0.iter().map(trials::brief)).join(", ");
    println!("{nodes:5} nodes: {seconds:5.2} s, {megabytes:.1} MB of JSON, {found}");
}

fn main() -> ExitCode {
    let is_good = accuracy();
    println!("\nAttribution alone, with such batches, 8 rails and slow sends at GPU 3 of n77:");
    [256, 1024, 4096].into_iter().for_each(cost);
    ExitCode::from(u8::from(!is_good))
}
