//! The host, network, command and active checks, and the burn-in.

mod burn_in;
mod commands;
mod hardware;
mod host;
mod last_result;
mod network;
mod verdicts;

use gpuwarden_checks::registry::SECTIONS;
use gpuwarden_policy::config::{Config, Source};
use gpuwarden_policy::finding::Finding;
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
    Config::resolve(&[Source { name, text }], "n1", SECTIONS)
}

fn config(text: &str) -> Config {
    resolve(text).unwrap()
}

#[track_caller]
fn refused(text: &str, because: &str) {
    let error = format!("{:#}", resolve(text).expect_err(text));
    assert!(error.contains(because), "{error}");
}

/// "fail low-space".
fn brief(finding: &Finding) -> String {
    format!("{} {}", finding.verdict, finding.code)
}
