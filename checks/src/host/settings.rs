//! The `[host]` section.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, anyhow, bail, ensure};
use gpuwarden_policy::config::Section;
use gpuwarden_policy::units::{Size, Span, deserialize_from_str};
use gpuwarden_policy::values::{AbsolutePath, UnitName, short_deadline};
use serde::{Deserialize, Deserializer, Serialize, de};

use super::devices::{Device, Name};
use super::processes::{Rule, Strays};
use super::{File, Load, Patterns};

/// The most entries in one table. It is limited because each may be checked in a thread of its own.
const MOST_ENTRIES: usize = 250;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// How long a file system, a driver or systemd has to answer.
    #[serde(deserialize_with = "short_deadline")]
    pub timeout: Span,
    pub min_memory: Option<Size>,
    pub max_memory: Option<Size>,
    pub min_swap: Option<Size>,
    #[serde(deserialize_with = "size_or_zero")]
    pub max_swap: Option<Size>,
    pub min_memory_and_swap: Option<Size>,
    pub max_memory_and_swap: Option<Size>,
    pub min_free_memory: Option<Size>,
    pub min_free_swap: Option<Size>,
    pub min_free_memory_and_swap: Option<Size>,
    pub min_cpus: Option<usize>,
    pub max_cpus: Option<usize>,
    pub sockets: Option<usize>,
    /// In all sockets together.
    pub cores: Option<usize>,
    #[serde(skip_serializing)]
    pub max_load_1m: Option<Load>,
    #[serde(skip_serializing)]
    pub max_load_5m: Option<Load>,
    #[serde(skip_serializing)]
    pub max_load_15m: Option<Load>,
    pub units: Vec<UnitName>,
    #[serde(deserialize_with = "paths", skip_serializing)]
    pub mounts: BTreeMap<AbsolutePath, Mount>,
    #[serde(deserialize_with = "paths", skip_serializing)]
    pub space: BTreeMap<AbsolutePath, Space>,
    #[serde(deserialize_with = "paths", skip_serializing)]
    pub files: BTreeMap<AbsolutePath, File>,
    #[serde(deserialize_with = "names", skip_serializing)]
    pub ethernet: BTreeMap<Name, Device>,
    #[serde(deserialize_with = "names", skip_serializing)]
    pub infiniband: BTreeMap<Name, Device>,
    #[serde(deserialize_with = "names", skip_serializing)]
    pub daemons: BTreeMap<String, Rule>,
    #[serde(deserialize_with = "names", skip_serializing)]
    pub forbidden: BTreeMap<String, Rule>,
    #[serde(skip_serializing)]
    pub strays: Strays,
    #[serde(deserialize_with = "names", skip_serializing)]
    pub dmi: BTreeMap<String, Patterns>,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            timeout: Span::secs(10),
            min_memory: None,
            max_memory: None,
            min_swap: None,
            max_swap: None,
            min_memory_and_swap: None,
            max_memory_and_swap: None,
            min_free_memory: None,
            min_free_swap: None,
            min_free_memory_and_swap: None,
            min_cpus: None,
            max_cpus: None,
            sockets: None,
            cores: None,
            max_load_1m: None,
            max_load_5m: None,
            max_load_15m: None,
            units: Vec::new(),
            mounts: BTreeMap::new(),
            space: BTreeMap::new(),
            files: BTreeMap::new(),
            ethernet: BTreeMap::new(),
            infiniband: BTreeMap::new(),
            daemons: BTreeMap::new(),
            forbidden: BTreeMap::new(),
            strays: Strays::default(),
            dmi: BTreeMap::new(),
        }
    }
}

fn paths<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<BTreeMap<AbsolutePath, T>, D::Error> {
    limited(BTreeMap::deserialize(input)?, "paths")
}

fn names<'de, D: Deserializer<'de>, K: Deserialize<'de> + Ord, T: Deserialize<'de>>(
    input: D,
) -> Result<BTreeMap<K, T>, D::Error> {
    limited(BTreeMap::deserialize(input)?, "names")
}

fn limited<K, T, E: de::Error>(table: BTreeMap<K, T>, what: &str) -> Result<BTreeMap<K, T>, E> {
    match table.len() > MOST_ENTRIES {
        true => Err(E::custom(format!(
            "a table can list {MOST_ENTRIES} {what} at most"
        ))),
        false => Ok(table),
    }
}

/// No other size may be 0, but a node may be meant to have no swap.
fn size_or_zero<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Size>, D::Error> {
    let value = toml::Value::deserialize(input)?;
    let text = value
        .as_str()
        .map_or_else(|| value.to_string(), str::to_owned);
    match text.trim_end_matches(char::is_alphabetic).trim() {
        "0" => Ok(Some(Size(0))),
        _ => text.parse().map(Some).map_err(de::Error::custom),
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mount {
    /// `nfs` also stands for `nfs4`.
    pub r#type: Option<String>,
    pub source: Option<String>,
    pub type_matches: Patterns,
    pub source_matches: Patterns,
    /// Each is tried on every option, and on the whole list with its commas.
    pub options: Patterns,
    /// It need not be writable.
    pub read_only: bool,
    /// Test that the mount is writable, by writing an unnamed temporary file.
    pub write_test: bool,
    /// Leave this mount unchecked, in a section for nodes that do not have it.
    pub skip: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Space {
    pub min_free: Option<Floor<Size>>,
    pub min_free_inodes: Option<Floor<u64>>,
    pub skip: bool,
}

/// The least that must be free: an amount, or a share of the whole.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Floor<T> {
    Amount(T),
    Percent(f64),
}

impl<T: FromStr> FromStr for Floor<T>
where
    T::Err: fmt::Display,
{
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        match text.trim().strip_suffix('%').map(|n| n.trim().parse()) {
            Some(Ok(percent @ 0.0..=100.0)) => Ok(Floor::Percent(percent)),
            Some(_) => bail!("{text:?} is not a share between 0% and 100%"),
            None => (text.trim().parse().map(Floor::Amount))
                .map_err(|error| anyhow!("{error}; a share like \"5%\" will do too")),
        }
    }
}

impl<T: fmt::Display> fmt::Display for Floor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Floor::Amount(amount) => amount.fmt(f),
            Floor::Percent(percent) => write!(f, "{percent}%"),
        }
    }
}

deserialize_from_str!(Floor<Size>, Floor<u64>);

impl Section for Settings {
    const KEY: &str = "host";

    fn validate(&self) -> Result<()> {
        fn in_order<T: PartialOrd>(key: &str, least: Option<T>, most: Option<T>) -> Result<()> {
            let is_possible = least.zip(most).is_none_or(|(least, most)| least <= most);
            ensure!(
                is_possible,
                "host.max_{key} is below host.min_{key}, so every node would fail"
            );
            Ok(())
        }
        in_order("memory", self.min_memory, self.max_memory)?;
        in_order("swap", self.min_swap, self.max_swap)?;
        in_order(
            "memory_and_swap",
            self.min_memory_and_swap,
            self.max_memory_and_swap,
        )?;
        in_order("cpus", self.min_cpus, self.max_cpus)
    }
}
