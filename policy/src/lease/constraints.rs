//! `[constraints.NAME]`: the node settings that a feature stands for, and who may have them.

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use serde::{Deserialize, Deserializer, de};
use toml::{Table, Value};

use super::{Changes, CommandPair};
use crate::constraint::{BUILT_IN, PERF};
use crate::job::Job;
use crate::kernel_value;
use crate::module::Options;
use crate::values::UnitName;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Constraint {
    /// When false, gpuwarden treats the name as an ordinary Slurm feature.
    enabled: Option<bool>,
    pub whole_node: Option<bool>,
    users: Option<Vec<String>>,
    groups: Option<Vec<String>>,
    partitions: Option<Vec<String>>,
    #[serde(deserialize_with = "sysctl")]
    sysctl: BTreeMap<PathBuf, String>,
    #[serde(deserialize_with = "sysfs")]
    sysfs: BTreeMap<PathBuf, String>,
    pub stop_units: Vec<UnitName>,
    #[serde(deserialize_with = "module_options")]
    module_options: BTreeMap<String, Options>,
    #[serde(deserialize_with = "watts")]
    power_limit: Option<u32>,
    #[serde(deserialize_with = "megahertz")]
    lock_clocks: Option<u32>,
    pub commands: Vec<CommandPair>,
}

impl Constraint {
    /// The enabled constraints, both the site's and the built-in ones.
    pub(crate) fn offered(mut all: BTreeMap<String, Constraint>) -> BTreeMap<String, Constraint> {
        for name in BUILT_IN {
            all.entry(name.to_owned()).or_default();
        }
        all.entry(PERF.to_owned()).and_modify(|perf| {
            // Level 0 allows system-wide and uncore events, but not raw tracepoints.
            perf.sysctl
                .entry("/proc/sys/kernel/perf_event_paranoid".into())
                .or_insert("0".into());
        });
        all.retain(|_, constraint| constraint.enabled != Some(false));
        all
    }

    /// A listed user and a member of a listed group are both allowed, in the listed partitions.
    pub fn permit(
        &self,
        name: &str,
        job: &Job,
        groups: impl FnOnce() -> Result<Vec<String>>,
    ) -> Result<()> {
        if let Some(partitions) = &self.partitions {
            let (given, allowed) = (&job.partition, partitions.join(", "));
            ensure!(
                partitions.contains(given),
                "{name} is not offered in the partition {given}, only in: {allowed}"
            );
        }
        let permitted = match (&self.users, &self.groups) {
            (None, None) => true,
            (Some(users), _) if users.contains(&job.user) => true,
            (_, Some(allowed)) => groups()?.iter().any(|group| allowed.contains(group)),
            (Some(_), None) => false,
        };
        ensure!(
            permitted,
            "{} may not use {name}; ask an administrator",
            job.user
        );
        Ok(())
    }

    /// The changes that this constraint makes. Its sysfs paths may still hold wildcards.
    pub(crate) fn changes(&self) -> Changes {
        Changes {
            files: self
                .sysctl
                .clone()
                .into_iter()
                .chain(self.sysfs.clone())
                .collect(),
            stop_units: self.stop_units.clone(),
            module_options: self.module_options.clone(),
            power_limit_watts: self.power_limit,
            lock_clocks_mhz: self.lock_clocks,
            commands: self.commands.clone(),
            ..Changes::default()
        }
    }

    /// Replaces each sysfs path by the files that it stands for.
    pub fn expand_paths(
        &mut self,
        expand: impl Fn(&PathBuf) -> Result<Vec<PathBuf>>,
    ) -> Result<()> {
        for (pattern, value) in std::mem::take(&mut self.sysfs) {
            self.sysfs.extend(
                expand(&pattern)?
                    .into_iter()
                    .map(|path| (path, value.clone())),
            );
        }
        Ok(())
    }
}

/// Flattens nested tables into dotted names, because TOML splits an unquoted name at its dots.
fn flatten<E: de::Error>(table: Table) -> Result<Vec<(String, String)>, E> {
    let mut flat = Vec::new();
    for (key, value) in table {
        match value {
            Value::Table(inner) => flat.extend(
                flatten::<E>(inner)?
                    .into_iter()
                    .map(|(name, v)| (format!("{key}.{name}"), v)),
            ),
            Value::String(text) => flat.push((key, text)),
            Value::Integer(number) => flat.push((key, number.to_string())),
            _ => {
                return Err(E::custom(format!(
                    "{key} must be a string or a whole number"
                )));
            }
        }
    }
    Ok(flat)
}

fn files<'de, D: Deserializer<'de>>(
    input: D,
    root: &str,
    path_of: fn(&str) -> String,
) -> Result<BTreeMap<PathBuf, String>, D::Error> {
    let file = |(key, value): (String, String)| {
        let path = path_of(&key);
        match path.strip_prefix(root) {
            Some(rest) if rest.split('/').all(|part| !["", ".", ".."].contains(&part)) => {
                Ok((path.into(), kernel_value::current(&value)))
            }
            _ => Err(de::Error::custom(format!(
                "{key:?} does not name a file under {root}"
            ))),
        }
    };
    flatten(Table::deserialize(input)?)?
        .into_iter()
        .map(file)
        .collect()
}

fn sysctl<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<PathBuf, String>, D::Error> {
    // As in sysctl(8), slashes allow for a name with dots in it.
    files(input, "/proc/sys/", |key| match key.contains('/') {
        true => format!("/proc/sys/{key}"),
        false => format!("/proc/sys/{}", key.replace('.', "/")),
    })
}

fn sysfs<'de, D: Deserializer<'de>>(input: D) -> Result<BTreeMap<PathBuf, String>, D::Error> {
    files(input, "/sys/", str::to_owned)
}

fn module_options<'de, D: Deserializer<'de>>(
    input: D,
) -> Result<BTreeMap<String, Options>, D::Error> {
    let is_name = |name: &str| {
        !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
    };
    let mut modules: BTreeMap<String, Options> = BTreeMap::new();
    for (key, value) in flatten(Table::deserialize(input)?)? {
        let plain = !value.contains(|c: char| c.is_control() || "\"\\".contains(c));
        match key.replace('-', "_").split_once('.') {
            Some((module, option)) if is_name(module) && is_name(option) && plain => {
                modules
                    .entry(module.to_owned())
                    .or_default()
                    .insert(option.to_owned(), value);
            }
            _ => {
                return Err(de::Error::custom(format!(
                    "{key:?} is not like nvidia.NVreg_EnableStreamMemOPs = 1"
                )));
            }
        }
    }
    Ok(modules)
}

fn with_unit<'de, D: Deserializer<'de>>(
    input: D,
    unit: &str,
    example: u32,
) -> Result<Option<u32>, D::Error> {
    let value = Value::deserialize(input)?;
    let text = value.as_str().unwrap_or_default().trim().to_lowercase();
    match text
        .strip_suffix(&unit.to_lowercase())
        .map(|number| number.trim().parse())
    {
        Some(Ok(number @ 1..)) => Ok(Some(number)),
        _ => Err(de::Error::custom(format!(
            "{value} is not a whole number with its unit, like \"{example}{unit}\""
        ))),
    }
}

fn watts<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u32>, D::Error> {
    with_unit(input, "W", 400)
}

pub(super) fn megahertz<'de, D: Deserializer<'de>>(input: D) -> Result<Option<u32>, D::Error> {
    with_unit(input, "MHz", 1410)
}
