//! The built-in benchmarks, as far as they need no GPU.

mod data;
mod flags;
mod tasks;

fn repeatable(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        cases,
        ..Default::default()
    }
}
