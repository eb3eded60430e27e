//! An nhc.conf as host checks, commands and sections for nodes.
//!
//! In NHC every line that matches a node must hold, while our sections override each other. So
//! nodes are grouped by the lines that match them, and no node is in two sections.

mod checks;
mod commands;
mod files;
mod hardware;
mod merge;
mod processes;
mod syntax;
mod targets;

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use checks::{Translation, Translator};
use gpuwarden_policy::hostlist;
use gpuwarden_policy::text::one_line;
use targets::Target;
use toml::Table;

use super::{Draft, Fate, Imported, check_keys, put};

/// The most pairs of a line and a node that it applies to. Lines for all nodes do not count.
const MOST_PAIRS: usize = 5_000_000;

/// What one line asks of a node.
struct Demand {
    subject: String,
    keys: Table,
    losses: Vec<String>,
}

/// `nodes` lists the cluster's nodes, which wildcards and regular expressions are matched against.
pub fn import(text: &str, nodes: Option<&[String]>) -> Result<Imported> {
    let lines = syntax::lines(text);
    ensure!(
        lines.iter().any(|(_, line)| line.contains("||")),
        "it has no line like `* || check_fs_mount_rw -f /`, so it is no nhc.conf, or all of it is commented out"
    );
    let (mut draft, mut translator) = (Draft::default(), Translator::default());
    let mut by_target = BTreeMap::<&str, Vec<Demand>>::new();
    for (number, line) in &lines {
        let (target, check) = line.split_once("||").unwrap_or(("", line));
        let subject = format!("line {number}, {}", one_line(check, 100));
        let translated = match target.trim() {
            "" => Err(anyhow::anyhow!(
                "NHC passes it over too, as it has no host pattern and ||"
            )),
            _ => translator
                .translate(check)
                .and_then(|found| check_keys(&found.keys).map(|_| found)),
        };
        match translated {
            Ok(found) if found.keys.is_empty() => {
                draft.note(Fate::BuiltIn, &subject, &found.losses.join("; "))
            }
            Ok(Translation { keys, losses }) => {
                let demands = by_target.entry(target.trim()).or_default();
                demands.push(Demand {
                    subject,
                    keys,
                    losses,
                });
            }
            Err(error) => draft.note(Fate::NotImported, &subject, &format!("{error:#}")),
        }
    }

    let cluster = nodes.map(|nodes| nodes.iter().cloned().collect());
    let (mut general, mut pairs) = (Table::new(), 0);
    let mut by_node = BTreeMap::<String, Vec<&str>>::new();
    for (pattern, demands) in &by_target {
        let target = Target::of(pattern, cluster.as_ref(), &mut pairs);
        if let Ok(Target::Nodes(names)) = &target {
            pairs += names.len() * demands.len();
        }
        ensure!(
            pairs <= MOST_PAIRS,
            "its lines times their nodes are more than {MOST_PAIRS}; import it in parts"
        );
        for Demand {
            subject, losses, ..
        } in demands
        {
            match &target {
                Ok(_) if losses.is_empty() => {}
                Ok(_) => draft.note(Fate::Changed, subject, &losses.join("; ")),
                Err(error) => draft.note(Fate::NotImported, subject, &format!("{error:#}")),
            }
        }
        match target {
            Ok(Target::All) => demands
                .iter()
                .for_each(|demand| merge::add(&mut general, demand, None, &mut draft)),
            Ok(Target::Nodes(names)) => {
                for name in names {
                    by_node.entry(name).or_default().push(pattern);
                }
            }
            Err(_) => {}
        }
    }
    let sections = sections(by_node, &by_target, &general, &mut draft);
    draft.table = general;
    for (hosts, keys) in sections {
        put(&mut draft.table, &["nodes", &hosts], keys.into());
    }
    // Each subject begins with "line NUMBER,".
    draft.notes.sort_by_key(|note| {
        note.subject
            .split([' ', ','])
            .nth(1)
            .and_then(|number| number.parse::<usize>().ok())
    });
    draft.finish("NHC")
}

/// Each hostlist with what it adds to the general keys.
fn sections(
    by_node: BTreeMap<String, Vec<&str>>,
    by_target: &BTreeMap<&str, Vec<Demand>>,
    general: &Table,
    draft: &mut Draft,
) -> BTreeMap<String, Table> {
    let mut groups = BTreeMap::<Vec<&str>, Vec<String>>::new();
    for (name, patterns) in by_node {
        groups.entry(patterns).or_default().push(name);
    }
    // nhc-genconf writes the same lines for each node, and these fold into one section.
    let mut alike = BTreeMap::<String, (Table, Vec<String>)>::new();
    for (patterns, names) in groups {
        let mut own = Table::new();
        for demand in patterns.iter().flat_map(|pattern| &by_target[pattern]) {
            merge::add(&mut own, demand, Some(general), draft);
        }
        let (_, all) = alike.entry(own.to_string()).or_insert((own, Vec::new()));
        all.extend(names);
    }
    alike
        .into_values()
        .filter(|(keys, _)| !keys.is_empty())
        .map(|(keys, names)| (hostlist::fold(names), keys))
        .collect()
}
