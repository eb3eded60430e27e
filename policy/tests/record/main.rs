//! The rules of a node's record, one at a time. `../model` tries them in random combinations.

mod budget;
mod cached;
mod history;
mod metrics;
mod node;
mod repair;
mod returns;
mod rules;
mod stalled;
mod summary;

use gpuwarden_policy::config::{Config, Source};
use proptest::test_runner::RngSeed;

fn repeatable() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

fn resolve(text: &str) -> anyhow::Result<Config> {
    let (name, text) = ("site.toml".to_owned(), text.to_owned());
    Config::resolve(&[Source { name, text }], "n1", &[])
}

#[track_caller]
fn refused(text: &str, because: &str) {
    let error = format!("{:#}", resolve(text).expect_err(text));
    assert!(error.contains(because), "{error}");
}
