//! The `[bench]` section, and the tests that a site keeps there under a name.

use std::collections::BTreeMap;
use std::str::FromStr;

use anyhow::{Error, Result, bail};
use gpuwarden_policy::config::Section;
use gpuwarden_policy::nccl::env;
use gpuwarden_policy::text::nearest;
use gpuwarden_policy::units::deserialize_from_str;
use gpuwarden_policy::values::{AbsolutePath, Argv};
use serde::{Deserialize, Deserializer, Serialize, de};

use super::FLAGS;
use super::matrix::{Case, Matrix, Test};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// Folders to search for NVIDIA's libraries, before the system's.
    pub library_dirs: Vec<AbsolutePath>,
    /// What `gpuwarden bench` starts nccl-tests with.
    pub launcher: Option<Argv>,
    #[serde(skip_serializing)]
    pub presets: BTreeMap<String, Preset>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Engine {
    #[default]
    BuiltIn,
    NcclTests,
}

impl FromStr for Engine {
    type Err = Error;

    fn from_str(text: &str) -> Result<Engine> {
        match &*text.trim().to_lowercase().replace(['-', '_'], "") {
            "builtin" => Ok(Engine::BuiltIn),
            "nccltests" => Ok(Engine::NcclTests),
            _ => bail!("the engines are built-in and nccl-tests, not {text:?}"),
        }
    }
}

deserialize_from_str!(Engine, Test);

/// A command line of `gpuwarden bench`.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Preset {
    pub tests: Vec<Test>,
    pub engine: Option<Engine>,
    pub launcher: Option<Argv>,
    #[serde(deserialize_with = "flags")]
    pub flags: BTreeMap<char, Vec<String>>,
    #[serde(deserialize_with = "variables")]
    pub env: BTreeMap<String, Vec<String>>,
    /// More arguments for nccl-tests.
    pub args: Vec<String>,
}

impl Preset {
    /// The first thing in it that the built-in engine cannot do. A wrong flag is an error.
    pub fn beyond_built_in(&self) -> Result<Option<Error>> {
        const MOST_RUNS: usize = 4096;
        let usual = self.tests.is_empty().then(|| "all_reduce".parse());
        let matrix = Matrix {
            tests: self
                .tests
                .iter()
                .cloned()
                .chain(usual.transpose()?)
                .collect(),
            flags: self.flags.clone(),
            ..Matrix::default()
        };
        let cases = matrix.cases(MOST_RUNS)?;
        let obstacle = |case: &Case| case.series().and_then(|s| s.require_built_in()).err();
        Ok(cases.iter().find_map(obstacle))
    }
}

/// Each key has a string, a whole number, or a list of them.
fn lists<'de, D: Deserializer<'de>, K: Ord>(
    input: D,
    key: impl Fn(&str) -> Result<K>,
) -> Result<BTreeMap<K, Vec<String>>, D::Error> {
    let entry = |(name, value): (String, toml::Value)| {
        let text = |value: &toml::Value| match value {
            toml::Value::String(text) => Ok(text.clone()),
            toml::Value::Integer(number) => Ok(number.to_string()),
            _ => {
                bail!("{name} takes a string, a whole number, or a list of them that is not empty")
            }
        };
        let values = value.as_array().filter(|list| !list.is_empty());
        let values = values.map_or(std::slice::from_ref(&value), Vec::as_slice);
        Ok((key(&name)?, values.iter().map(text).collect::<Result<_>>()?))
    };
    let entries: Result<_> = toml::Table::deserialize(input)?
        .into_iter()
        .map(entry)
        .collect();
    entries.map_err(de::Error::custom)
}

fn flags<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<char, Vec<String>>, D::Error> {
    lists(input, |name| {
        match FLAGS.iter().find(|flag| flag.long == name) {
            Some(flag) => Ok(flag.short),
            None => {
                let closest = nearest(name, FLAGS.iter().map(|flag| flag.long));
                bail!(
                    "unknown flag {name:?}; did you mean {:?}?",
                    closest.unwrap_or_default()
                )
            }
        }
    })
}

fn variables<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<BTreeMap<String, Vec<String>>, D::Error> {
    lists(input, |name| match env::is_name(name) {
        true => Ok(name.to_owned()),
        false => bail!("{name:?} is not a variable's name"),
    })
}

impl Section for Settings {
    const KEY: &str = "bench";
}
