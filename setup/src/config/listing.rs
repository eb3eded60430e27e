//! Every value that applies to one node, each with its origin.

use anyhow::Result;
use gpuwarden_checks::command::Command;
use gpuwarden_checks::{bandwidth, command, gpu, hardware, host, kernel_log, network, training};
use gpuwarden_fleet::{SECTIONS, stragglers, sweep};
use gpuwarden_policy::config::layers::{Layers, overlay};
use gpuwarden_policy::config::{Config, Section, Settings, Source};
use gpuwarden_policy::finding::Check;
use gpuwarden_policy::machine::{Hardware, Machine};
use gpuwarden_policy::units::Rate;
use serde::Serialize;
use toml::{Table, Value};

use super::origins::{Origin, Origins};

#[derive(Clone, Debug, Serialize)]
pub struct Entry {
    /// Dotted and quoted as in TOML. A profile's limits are numbered, as in `limits[0]`.
    pub key: String,
    pub value: Value,
    #[serde(flatten)]
    pub origin: Origin,
}

#[derive(Clone, Debug)]
pub struct Listing {
    /// The hostlists of the sections that match the node, in the order in which they apply.
    pub sections: Vec<String>,
    pub machine: Option<String>,
    pub entries: Vec<Entry>,
}

impl Listing {
    /// `hardware` is the node's, where it is known.
    pub fn new(sources: &[Source], node: &str, hardware: &Hardware) -> Result<Listing> {
        let layers = Layers::read(sources, &SECTIONS)?;
        let sections = layers.sections_of(node)?;
        let merged = layers.merged(&sections);
        let config = layers.config(&sections)?;
        let origins = Origins::new(sources, &layers.machines)?;
        let machine = config.machine_for(hardware);

        let mut entries = Vec::new();
        let detected = machine.filter(|_| config.machine().is_none());
        entries.extend(detected.map(|machine| Entry {
            key: "machine".into(),
            value: machine.name.clone().into(),
            origin: Origin::Detected,
        }));
        let mut all = defaults(&config, &merged)?;
        overlay(&mut all, merged);
        each_leaf(&all, &mut Vec::new(), &mut |key, value| {
            entries.push(Entry {
                key: dotted(key),
                value: value.clone(),
                origin: origins.of_setting(&sections, key),
            });
        });
        if let Some(machine) = machine {
            entries.extend(profile(&config, machine, &origins)?);
        }
        Ok(Listing {
            sections: sections
                .iter()
                .map(|section| section.hosts.clone())
                .collect(),
            machine: machine.map(|machine| machine.name.clone()),
            entries,
        })
    }
}

/// The default of every setting. `[training]` and each command appear only if the config has them.
fn defaults(config: &Config, written: &Table) -> Result<Table> {
    let own = &config.settings;
    let checks = Check::ALL.into_iter().filter(|check| config.runs(*check));
    let checks: Vec<&str> = checks.map(Check::name).collect();
    let mut table = Table::new();
    table.extend(
        own.machine
            .clone()
            .map(|name| ("machine".to_owned(), name.into())),
    );
    table.insert("checks".into(), checks.into());
    table.extend(Table::try_from(Settings::default())?);
    add_defaults::<bandwidth::Settings>(&mut table)?;
    add_defaults::<gpuwarden_bench::workload::Settings>(&mut table)?;
    if written.contains_key(training::Settings::KEY) {
        add_defaults::<training::Settings>(&mut table)?;
    }
    add_defaults::<sweep::Settings>(&mut table)?;
    add_defaults::<stragglers::Settings>(&mut table)?;
    add_defaults::<gpuwarden_checks::burn_in::Settings>(&mut table)?;
    add_defaults::<gpu::Settings>(&mut table)?;
    add_defaults::<kernel_log::Settings>(&mut table)?;
    add_defaults::<network::Settings>(&mut table)?;
    add_defaults::<hardware::Settings>(&mut table)?;
    add_defaults::<host::Settings>(&mut table)?;

    // These serialize for programs, without their units.
    table["bandwidth"]["size"] = bandwidth::Settings::default().size.written().into();
    table["sweep"]["rail_size"] = sweep::Settings::default().rail_size.written().into();
    table["drain"]["max_nodes"] = "5%, at least 3".into();
    if let Some(jobs) = table["jobs"].as_table_mut() {
        jobs.insert("check".into(), own.checks_at_jobs().into());
        jobs.insert("tell".into(), own.tells_jobs().into());
    }
    table["repair"]["max_nodes"] = "2%".into();
    table["bundle"]["max_size"] = Settings::default().bundle.max_size.written().into();
    if let Some(repair) = table["repair"].as_table_mut() {
        repair.insert("common_cause".into(), "1%, at least 3".into());
    }

    let mut commands = Table::new();
    for (name, command) in &config.get::<command::Settings>().0 {
        let mut keys = Table::try_from(Command::default())?;
        keys.insert("timeout".into(), command.timeout().to_string().into());
        commands.insert(name.to_string(), keys.into());
    }
    table.insert("commands".into(), commands.into());
    Ok(table)
}

fn add_defaults<T: Section + Serialize>(table: &mut Table) -> Result<()> {
    table.insert(T::KEY.into(), Value::try_from(T::default())?);
    Ok(())
}

fn profile(config: &Config, machine: &Machine, origins: &Origins) -> Result<Vec<Entry>> {
    let mut networks = Vec::new();
    for network in &machine.networks {
        let mut keys = Table::try_from(network)?;
        keys.extend(
            network
                .rate
                .map(|rate| ("rate".to_owned(), format!("{}Gb/s", rate.0 * 8.0).into())),
        );
        networks.push(keys);
    }
    let mut per_gpu = Table::try_from(machine.per_gpu)?;
    for (_, value) in per_gpu.iter_mut() {
        if let Value::Float(rate) = *value {
            *value = format!("{}GB/s", Rate(rate)).into();
        }
    }
    let mut env = machine.env.clone();
    env.retain(|name, _| !config.get::<bandwidth::Settings>().env.contains_key(name));
    let keys: [(&str, Value); 6] = [
        ("gpus", machine.gpus.into()),
        ("gpu_models", machine.gpu_models.clone().into()),
        ("networks", networks.into()),
        ("sidecars", Value::try_from(&machine.sidecars)?),
        ("per_gpu", per_gpu.into()),
        ("env", env.into()),
    ];
    let table = Table::from_iter(keys.map(|(key, value)| (key.to_owned(), value)));

    let prefix = dotted(&["machines", &machine.name]);
    let mut entries = Vec::new();
    each_leaf(&table, &mut Vec::new(), &mut |key, value| {
        let origin = match origins.in_profile(machine, key) {
            Err(_) if value.as_array().is_some_and(Vec::is_empty) => Origin::Default,
            traced => traced.into(),
        };
        let (key, value) = (format!("{prefix}.{}", dotted(key)), value.clone());
        entries.push(Entry { key, value, origin });
    });
    entries.extend(
        machine
            .limits
            .iter()
            .enumerate()
            .map(|(index, limit)| Entry {
                key: format!("{prefix}.limits[{index}]"),
                value: limit.written().into(),
                origin: origins.in_limit(machine, limit, &[]).into(),
            }),
    );
    Ok(entries)
}

/// Visits every value. An empty table is visited too if it names something, such as a mount.
fn each_leaf<'t>(
    table: &'t Table,
    key: &mut Vec<&'t str>,
    visit: &mut impl FnMut(&[&str], &Value),
) {
    for (name, value) in table {
        key.push(name);
        let is_named = matches!(
            key[..],
            ["host", _, _] | ["bench", _, _] | ["constraints", _]
        );
        match value {
            Value::Table(inner) if !(inner.is_empty() && is_named) => each_leaf(inner, key, visit),
            _ => visit(key, value),
        }
        key.pop();
    }
}

pub(super) fn dotted(key: &[&str]) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    let part = |part: &&str| match !part.is_empty() && part.chars().all(is_bare) {
        true => part.to_string(),
        false => serde_json::Value::from(*part).to_string(),
    };
    key.iter().map(part).collect::<Vec<_>>().join(".")
}
