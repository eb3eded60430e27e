//! The `[host]` section.

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, anyhow, bail};
use gpuwarden_policy::config::Section;
use gpuwarden_policy::units::{Size, Span, deserialize_from_str};
use gpuwarden_policy::values::{AbsolutePath, UnitName, short_deadline};
use serde::{Deserialize, Deserializer, Serialize, de};

/// The most paths in one table. It is limited because each path is checked in a thread of its own.
const MOST_PATHS: usize = 250;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    /// How long a file system, or systemd, has to answer.
    #[serde(deserialize_with = "short_deadline")]
    pub timeout: Span,
    pub min_memory: Option<Size>,
    pub min_cpus: Option<usize>,
    pub units: Vec<UnitName>,
    #[serde(deserialize_with = "paths", skip_serializing)]
    pub mounts: BTreeMap<AbsolutePath, Mount>,
    #[serde(deserialize_with = "paths", skip_serializing)]
    pub space: BTreeMap<AbsolutePath, Space>,
    #[serde(deserialize_with = "paths", skip_serializing)]
    pub files: BTreeMap<AbsolutePath, File>,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            timeout: Span::secs(10),
            min_memory: None,
            min_cpus: None,
            units: Vec::new(),
            mounts: BTreeMap::new(),
            space: BTreeMap::new(),
            files: BTreeMap::new(),
        }
    }
}

fn paths<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    input: D,
) -> Result<BTreeMap<AbsolutePath, T>, D::Error> {
    match BTreeMap::deserialize(input)? {
        paths if paths.len() > MOST_PATHS => Err(de::Error::custom(format!(
            "a table can list {MOST_PATHS} paths at most"
        ))),
        paths => Ok(paths),
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Mount {
    /// `nfs` also stands for `nfs4`.
    pub r#type: Option<String>,
    pub source: Option<String>,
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

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct File {
    pub r#type: Option<FileKind>,
    #[serde(deserialize_with = "octal")]
    pub mode: Option<u32>,
    pub uid: Option<u32>,
    pub contains: Option<String>,
    /// It must not exist, like /etc/nologin.
    pub absent: bool,
    pub skip: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FileKind {
    File,
    Directory,
    Device,
    Socket,
    Pipe,
}

impl fmt::Display for FileKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&format!("{self:?}").to_lowercase())
    }
}

/// Reads a file mode. It must be a string, because TOML would read a bare 644 as decimal.
fn octal<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u32>, D::Error> {
    let value = toml::Value::deserialize(input)?;
    let mode = value
        .as_str()
        .and_then(|text| u32::from_str_radix(text, 8).ok());
    let wrong = || de::Error::custom("a mode is octal digits in quotes, like \"0644\"");
    mode.filter(|mode| *mode <= 0o7777)
        .map(Some)
        .ok_or_else(wrong)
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
}
