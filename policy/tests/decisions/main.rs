//! The decisions about jobs and their leases.

mod constraint;
mod holders;
mod jobs;
mod lease;
mod submission;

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
        &[],
    )
}

fn config(text: &str) -> Config {
    resolve(&[text], "gpu001").unwrap()
}

fn lookup<'a>(pairs: &'a [(&str, &str)]) -> impl Fn(&str) -> Option<String> + 'a {
    |name| Some(pairs.iter().find(|(key, _)| *key == name)?.1.to_owned())
}
