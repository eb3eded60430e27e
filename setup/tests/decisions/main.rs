//! The whole config, Slurm's, and what `doctor` and `init` make of them.

mod config;
mod doctor;
mod init;
mod slurm_conf;

use gpuwarden_fleet::SECTIONS;
use gpuwarden_policy::config::{Config, Source};
use proptest::test_runner::RngSeed;

fn repeatable() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

fn resolve(files: &[&str], node: &str) -> anyhow::Result<Config> {
    let source = |(index, text): (usize, &&str)| Source {
        name: format!("{index}.toml"),
        text: text.to_string(),
    };
    Config::resolve(
        &files.iter().enumerate().map(source).collect::<Vec<_>>(),
        node,
        &SECTIONS,
    )
}

fn config(text: &str) -> Config {
    resolve(&[text], "gpu001").unwrap()
}
