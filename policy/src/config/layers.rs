//! From config files to the settings of one node.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::Deserialize;
use serde::de::{IgnoredAny, IntoDeserializer};
use toml::de::DeValue;
use toml::{Spanned, Table, Value};

use super::section::{SectionKind, Sections};
use super::{Config, Settings, Source};
use crate::finding::Check;
use crate::hostlist;
use crate::machine::Catalog;

/// The file positions of the keys that are validated after parsing, so that errors have a line.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Places {
    machine: Option<Spanned<String>>,
    nodes: BTreeMap<Spanned<String>, Places>,
    machines: BTreeMap<Spanned<String>, IgnoredAny>,
}

impl Config {
    /// Later files override earlier ones, and a `[nodes."HOSTLIST"]` section that matches `node`
    /// overrides them all. Every section is checked, so a typo shows on the first node to try it.
    pub fn resolve(sources: &[Source], node: &str, kinds: &[SectionKind]) -> Result<Config> {
        let layers = Layers::read(sources, kinds)?;
        layers.config(&layers.sections_of(node)?)
    }
}

impl Settings {
    /// The same settings as [`Config::resolve`] gives, in a fraction of the time, for the hooks that
    /// run with every job. It leaves out the machine profiles, the checks' sections and other
    /// nodes' sections, so it misses errors in those, and its own errors have no line number.
    pub fn resolve_quickly(sources: &[Source], node: &str) -> Result<Settings> {
        let (mut merged, mut sections) = (Table::new(), Vec::new());
        for source in sources {
            let mut table: Table = source.text.parse()?;
            table.remove("machines");
            if let Some(Value::Table(all)) = table.remove("nodes") {
                sections.extend(all);
            }
            overlay(&mut merged, table);
        }
        for (hosts, section) in sections {
            if let (true, Value::Table(keys)) = (hostlist::contains(&hosts, node)?, section) {
                overlay(&mut merged, keys);
            }
        }
        Ok(merged.try_into()?)
    }
}

/// The files, each valid by itself, before a node's sections are chosen.
pub struct Layers<'a> {
    sources: &'a [Source],
    kinds: &'a [SectionKind],
    pub machines: Catalog,
    general: Table,
    pub sections: Vec<NodeSection>,
}

/// One `[nodes."HOSTLIST"]` table.
pub struct NodeSection {
    pub hosts: String,
    /// The index of the config file that it came from.
    pub source: usize,
    offset: usize,
    pub table: Table,
}

impl<'a> Layers<'a> {
    pub fn read(sources: &'a [Source], kinds: &'a [SectionKind]) -> Result<Layers<'a>> {
        let mut machines = Catalog::built_in();
        let mut general = Table::new();
        let mut sections = Vec::new();
        let mut named_machines = Vec::new();
        for (index, source) in sources.iter().enumerate() {
            let root = source.parse()?;
            let explain = |error| source.explain(error);
            let mut settings =
                Settings::deserialize(root.clone().into_deserializer()).map_err(explain)?;
            check_sections(&root, kinds).map_err(explain)?;
            let places = Places::deserialize(root.clone().into_deserializer()).map_err(explain)?;
            let mut table = Table::deserialize(root.into_deserializer()).map_err(explain)?;

            for name in in_file_order(&places.machines).map(|(name, _)| name) {
                let profile = settings.machines.remove(name.get_ref()).unwrap_or_default();
                let added = machines.add(name.get_ref(), profile);
                added.map_err(|error| source.fault(name.span().start, error))?;
            }
            for (hosts, section) in in_file_order(&places.nodes) {
                let at = hosts.span().start;
                if !section.nodes.is_empty() || !section.machines.is_empty() {
                    return Err(source.fault(at, "[nodes] and [machines] belong at the top level"));
                }
                let Value::Table(keys) = &mut table["nodes"][hosts.get_ref()] else {
                    return Err(source.fault(at, "a section for nodes is a table of keys"));
                };
                sections.push(NodeSection {
                    hosts: hosts.get_ref().clone(),
                    source: index,
                    offset: at,
                    table: std::mem::take(keys),
                });
                named_machines.extend(section.machine.clone().map(|name| (source, name)));
            }
            named_machines.extend(places.machine.map(|name| (source, name)));
            table.remove("nodes");
            table.remove("machines");
            overlay(&mut general, table);
        }
        for (source, name) in named_machines {
            let found = machines.find(name.get_ref());
            found.map_err(|error| source.fault(name.span().start, error))?;
        }
        Ok(Layers {
            sources,
            kinds,
            machines,
            general,
            sections,
        })
    }

    /// The sections that match `node`. A malformed hostlist in any section is an error.
    pub fn sections_of(&self, node: &str) -> Result<Vec<&NodeSection>> {
        let mut own = Vec::new();
        for section in &self.sections {
            let fault = |error| self.sources[section.source].fault(section.offset, error);
            if hostlist::contains(&section.hosts, node).map_err(fault)? {
                own.push(section);
            }
        }
        Ok(own)
    }

    pub fn merged(&self, sections: &[&NodeSection]) -> Table {
        let mut merged = self.general.clone();
        for section in sections {
            overlay(&mut merged, section.table.clone());
        }
        merged
    }

    /// The config of a node that these sections match. Each error begins with the key that it is about.
    pub fn config(&self, sections: &[&NodeSection]) -> Result<Config> {
        let merged = self.merged(sections);
        let loopback = merged
            .get("bandwidth")
            .and_then(|keys| keys.get("loopback")?.as_bool());
        let opted_in = [
            (Check::Loopback, loopback == Some(true)),
            (Check::Training, merged.contains_key("training")),
        ];
        Ok(Config {
            opted_in: opted_in
                .into_iter()
                .filter_map(|(check, is_on)| is_on.then_some(check))
                .collect(),
            sections: Sections::parse(self.kinds, &merged)?,
            settings: merged.try_into()?,
            machines: self.machines.clone(),
        })
    }
}

/// Checks the sections at the top level of a file, and those inside its `[nodes]` tables.
fn check_sections(root: &Spanned<DeValue>, kinds: &[SectionKind]) -> Result<(), toml::de::Error> {
    let nodes = root
        .get_ref()
        .get("nodes")
        .and_then(|nodes| nodes.get_ref().as_table());
    for table in [root]
        .into_iter()
        .chain(nodes.into_iter().flat_map(|nodes| nodes.values()))
    {
        for kind in kinds {
            table
                .get_ref()
                .get(kind.key)
                .cloned()
                .map_or(Ok(()), kind.check)?;
        }
    }
    Ok(())
}

fn in_file_order<T>(
    entries: &BTreeMap<Spanned<String>, T>,
) -> impl Iterator<Item = (&Spanned<String>, &T)> {
    let mut entries: Vec<_> = entries.iter().collect();
    entries.sort_by_key(|(key, _)| key.span().start);
    entries.into_iter()
}

/// Tables merge key by key. Any other value, lists included, is replaced whole.
pub fn overlay(base: &mut Table, over: Table) {
    for (key, value) in over {
        match (base.get_mut(&key), value) {
            (Some(Value::Table(base)), Value::Table(over)) => overlay(base, over),
            (_, value) => drop(base.insert(key, value)),
        }
    }
}
