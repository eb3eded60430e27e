//! The kinds of text in a config that end up in a path or on a command line.

use std::fmt;
use std::ops::Deref;
use std::path::PathBuf;

use serde::{Deserialize, Deserializer, Serialize, de};

use crate::units::Span;

/// A path that starts with `/`. Hooks have no fixed working directory to resolve any other against.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "PathBuf")]
pub struct AbsolutePath(pub PathBuf);

impl TryFrom<PathBuf> for AbsolutePath {
    type Error = String;

    fn try_from(path: PathBuf) -> Result<Self, String> {
        if !path.is_absolute() {
            return Err(format!("{path:?} must start with /"));
        }
        Ok(AbsolutePath(path))
    }
}

/// A systemd unit under its full name.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct UnitName(String);

impl TryFrom<String> for UnitName {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || ":_.@-\\".contains(c);
        if !name.starts_with(|c: char| c.is_ascii_alphanumeric()) || !name.chars().all(allowed) {
            return Err(format!("{name:?} is not the name of one systemd unit"));
        }
        Ok(UnitName(match name.rsplit_once('.') {
            Some((_, "service" | "socket" | "timer" | "path" | "target" | "mount")) => name,
            _ => name + ".service",
        }))
    }
}

impl Deref for UnitName {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0
    }
}

impl fmt::Display for UnitName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// A program and its arguments. No shell reads them.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(try_from = "toml::Value")]
pub struct Argv(Vec<String>);

impl TryFrom<toml::Value> for Argv {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        Argv::try_from(value.try_into::<Vec<String>>().unwrap_or_default())
    }
}

impl TryFrom<Vec<String>> for Argv {
    type Error = &'static str;

    fn try_from(words: Vec<String>) -> Result<Self, Self::Error> {
        match words.first() {
            Some(program) if program.starts_with('/') || !program.contains(['/', ' ']) => {
                Ok(Argv(words))
            }
            _ => Err("a command is a list of words, like [\"/usr/local/sbin/turbo\", \"off\"]"),
        }
    }
}

impl Argv {
    pub fn program(&self) -> &str {
        &self.0[0]
    }

    pub fn args(&self) -> Vec<&str> {
        self.0[1..].iter().map(String::as_str).collect()
    }
}

/// The longest that a passive check may take.
pub const LONGEST_PASSIVE: Span = Span::secs(30);

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Paths {
    /// Folders to search for programs before the standard ones.
    pub programs: Vec<AbsolutePath>,
    /// The path of slurm.conf, for the health check, to which slurmd gives no `SLURM_CONF`.
    pub slurm_conf: Option<AbsolutePath>,
}

/// Parses a timeout for work inside the health check, which slurmd kills after 60 s.
pub fn short_deadline<'de, D: Deserializer<'de>>(input: D) -> Result<Span, D::Error> {
    match deadline(input)? {
        span if span > LONGEST_PASSIVE => Err(de::Error::custom(format!(
            "this timeout can be \"{LONGEST_PASSIVE}\" at most, as slurmd kills the health check after 60 s"
        ))),
        span => Ok(span),
    }
}

pub fn deadline<'de, D: Deserializer<'de>>(input: D) -> Result<Span, D::Error> {
    match Span::deserialize(input)? {
        span if span < Span::secs(1) => Err(de::Error::custom("a timeout must be at least \"1s\"")),
        span => Ok(span),
    }
}
