//! A bandwidth limit, and the conditions under which it means anything.

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};
use toml::{Table, Value};

use crate::nccl::Collective;
use crate::nccl::env::{self, DECISIVE, Env, effective};
use crate::text::nearest;
use crate::units::{Rate, Size};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Limit {
    pub collective: Collective,
    /// The number of nodes in the run, with one rank on every GPU.
    #[serde(default = "one")]
    pub nodes: u32,
    /// The size to measure. The limit holds from here up.
    #[serde(rename(serialize = "size_bytes"))]
    pub size: Size,
    /// A log that stops short of `size` is judged at its largest size, down to this.
    #[serde(rename(serialize = "min_size_bytes"))]
    pub min_size: Option<Size>,
    pub fail_below: Rate,
    pub warn_below: Option<Rate>,
    /// The variables that a run must have had.
    #[serde(default, deserialize_with = "env::deserialize")]
    pub env: Env,
    /// Variables from [`DECISIVE`] that make no difference to this limit.
    #[serde(default)]
    pub ignore_env: Vec<String>,
    /// Worked out from other figures, and not published for this machine.
    #[serde(default)]
    pub derived: bool,
    #[serde(default)]
    pub source: String,
}

fn one() -> u32 {
    1
}

impl Limit {
    /// The first variable by which `env` differs from what the limit was made for.
    pub fn env_conflict(&self, env: &Env) -> Option<String> {
        let names = DECISIVE
            .into_iter()
            .chain(self.env.keys().map(String::as_str));
        names
            .filter(|name| !self.ignore_env.iter().any(|ignored| ignored == name))
            .filter(|name| self.nodes > 1 || !env::NETWORK_ONLY.contains(name))
            .find(|name| effective(env, name) != effective(&self.env, name))
            .map(str::to_owned)
    }

    /// The limit as it is written in a config file.
    pub fn written(&self) -> Table {
        let rate = |rate: Rate| Value::from(format!("{}GB/s", rate.0));
        let keys = [
            ("collective", Some(self.collective.to_string().into())),
            ("nodes", Some(self.nodes.into())),
            ("size", Some(self.size.written().into())),
            ("min_size", self.min_size.map(|size| size.written().into())),
            ("fail_below", Some(rate(self.fail_below))),
            ("warn_below", self.warn_below.map(rate)),
            (
                "env",
                (!self.env.is_empty()).then(|| self.env.clone().into()),
            ),
            (
                "ignore_env",
                (!self.ignore_env.is_empty()).then(|| self.ignore_env.clone().into()),
            ),
        ];
        let set = keys.into_iter();
        set.filter_map(|(key, value)| Some((key.to_owned(), value?)))
            .collect()
    }

    pub fn smallest_size(&self) -> Size {
        self.min_size.unwrap_or(self.size)
    }

    /// Ties the limit to the environment of the profile that states it. A later change to that
    /// environment, such as turning NVLS off, then puts the limit out of use.
    pub(super) fn bind(&mut self, profile_env: &Env) {
        for name in DECISIVE {
            let ignored = self.ignore_env.iter().any(|ignored| ignored == name);
            if let Some(value) = profile_env.get(name).filter(|_| !ignored) {
                self.env.entry(name.to_owned()).or_insert(value.clone());
            }
        }
    }

    pub(super) fn replaces(&self, other: &Limit) -> bool {
        (self.collective, self.nodes) == (other.collective, other.nodes)
            && other.env_conflict(&self.env).is_none()
    }

    pub(super) fn validate(&self) -> Result<()> {
        let which = self.collective;
        ensure!(self.nodes > 0, "the {which} limit needs nodes of 1 or more");
        ensure!(
            self.smallest_size() <= self.size,
            "the {which} limit has min_size above size"
        );
        ensure!(
            self.warn_below.is_none_or(|warn| warn >= self.fail_below),
            "the {which} limit has warn_below under fail_below"
        );
        for name in &self.ignore_env {
            ensure!(
                DECISIVE.contains(&name.as_str()),
                "the {which} limit ignores {name:?}, which decides no limit; did you mean {}?",
                nearest(name, DECISIVE).unwrap_or_default()
            );
        }
        Ok(())
    }
}
