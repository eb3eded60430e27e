//! What is wrong with a config, for any node that it may be read on.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::Result;
use gpuwarden_bench::workload::{self, Engine, Preset};
use gpuwarden_checks::{bandwidth, host};
use gpuwarden_fleet::SECTIONS;
use gpuwarden_policy::config::layers::{Layers, NodeSection};
use gpuwarden_policy::config::{Config, Source};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::hostlist;
use gpuwarden_policy::nccl::env;
use gpuwarden_policy::text::{counted, one_line};

use super::line_rate;
use super::listing::dotted;
use super::origins::{Origin, Origins};

/// The most node names that are expanded from all hostlists. Later sections are checked one by one.
const MOST_NAMES: usize = 1_000_000;

pub(super) fn finding(verdict: Verdict, code: &str, message: impl AsRef<str>) -> Finding {
    Finding::new("config", verdict, code, message)
}

/// A sound config gets one finding, which passes.
pub fn audit(sources: &[Source]) -> Vec<Finding> {
    inspect(sources).unwrap_or_else(|error| vec![invalid(&error)])
}

fn invalid(error: &anyhow::Error) -> Finding {
    finding(Verdict::Error, "invalid", format!("{error:#}"))
        .advise("Correct it: with a broken config, nothing is measured or drained.")
}

fn inspect(sources: &[Source]) -> Result<Vec<Finding>> {
    let layers = Layers::read(sources, &SECTIONS)?;
    layers.sections_of("")?;
    let origins = Origins::new(sources, &layers.machines)?;
    let own = layers
        .machines
        .all()
        .iter()
        .filter(|machine| !machine.built_in);
    let mut findings: Vec<Finding> = own
        .flat_map(|machine| line_rate::audit(machine, &origins))
        .collect();

    let general = for_nodes(&layers, &origins, &[]);
    let mut particular = BTreeMap::<_, (Finding, Vec<String>)>::new();
    for (indices, nodes) in groups(&layers, &origins, &mut findings) {
        let sections: Vec<&NodeSection> = indices.iter().map(|at| &layers.sections[*at]).collect();
        for found in for_nodes(&layers, &origins, &sections) {
            if !general.contains(&found) {
                let key = (found.file.clone(), found.fact());
                let (_, all) = particular.entry(key).or_insert((found, Vec::new()));
                all.extend(nodes.iter().cloned());
            }
        }
    }
    findings.extend(general);
    findings.extend(particular.into_values().map(|(found, nodes)| Finding {
        node: Some(one_line(&hostlist::fold(nodes), 200)),
        ..found
    }));
    if findings.is_empty() {
        let message = match sources.len() {
            0 => "there is no config file, so the defaults apply".to_owned(),
            files => format!(
                "the config is valid: {}, {} for nodes",
                counted(files, "file"),
                counted(layers.sections.len(), "section")
            ),
        };
        findings.push(finding(Verdict::Pass, "valid", message));
    }
    Ok(findings)
}

/// Each combination of sections that some node gets, and the nodes that get it.
fn groups(
    layers: &Layers,
    origins: &Origins,
    findings: &mut Vec<Finding>,
) -> BTreeMap<BTreeSet<usize>, Vec<String>> {
    let mut by_node = BTreeMap::<String, BTreeSet<usize>>::new();
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    let mut spent = 0;
    for (index, section) in layers.sections.iter().enumerate() {
        let names = (spent < MOST_NAMES).then(|| hostlist::expand(&section.hosts).ok());
        let (code, message, advice) = match names.flatten() {
            Some(names) if names.is_empty() => (
                "no-nodes",
                "names no node",
                "Give it a hostlist, or remove it.",
            ),
            Some(names) => {
                spent += names.len();
                for name in names {
                    by_node.entry(name).or_default().insert(index);
                }
                continue;
            }
            None => {
                spent += MOST_NAMES / 10;
                groups.insert([index].into(), vec![section.hosts.clone()]);
                let message = "has too many names to be checked together with the other sections";
                (
                    "too-many-nodes",
                    message,
                    "Narrow its ranges to the nodes that exist.",
                )
            }
        };
        let found = finding(Verdict::Warn, code, message).advise(advice);
        findings.push(Finding {
            file: origins
                .in_section(section, &[])
                .map(|place| place.to_string()),
            ..found.about(dotted(&["nodes", &section.hosts]))
        });
    }
    for (name, indices) in by_node {
        groups.entry(indices).or_default().push(name);
    }
    groups
}

fn for_nodes(layers: &Layers, origins: &Origins, sections: &[&NodeSection]) -> Vec<Finding> {
    let placed = |key: &[&str], found: Finding| {
        // For a key that is missing, report the line of its table.
        let mut tables = (1..=key.len()).rev();
        let file = tables.find_map(
            |length| match origins.of_setting(sections, &key[..length]) {
                Origin::File { place, .. } => Some(place.to_string()),
                _ => None,
            },
        );
        Finding { file, ..found }
    };
    let config = match layers.config(sections) {
        Ok(config) => config,
        Err(error) => {
            let found = invalid(&error);
            let key = found
                .message
                .split([' ', ':'])
                .next()
                .unwrap_or_default()
                .to_owned();
            return vec![placed(&key.split('.').collect::<Vec<_>>(), found)];
        }
    };
    let mut findings = Vec::new();
    let mut add = |key: &[&str], found: Option<Finding>| {
        findings.extend(found.map(|found| placed(key, found.about(dotted(key)))));
    };
    add(&["bandwidth", "env"], limit_out_of_use(&config));
    for (path, space) in &config.get::<host::Settings>().space {
        let is_idle = !space.skip && space.min_free.is_none() && space.min_free_inodes.is_none();
        let found = || {
            finding(Verdict::Error, "no-limit", "has no limit")
                .advise("Give it min_free or min_free_inodes.")
        };
        add(
            &["host", "space", &path.0.to_string_lossy()],
            is_idle.then(found),
        );
    }
    let touches = |section: &&NodeSection| section.table.contains_key("bench");
    if sections.is_empty() || sections.iter().any(touches) {
        for (name, preset) in &config.get::<workload::Settings>().presets {
            add(&["bench", "presets", name], cannot_run(preset));
        }
    }
    findings
}

fn limit_out_of_use(config: &Config) -> Option<Finding> {
    let machine = config.machine()?;
    let env = env::overlaid(&machine.env, &config.get::<bandwidth::Settings>().env);
    let mut usual = machine
        .limits
        .iter()
        .filter(|limit| limit.env_conflict(&machine.env).is_none());
    let lost = usual.find(|limit| machine.limits_for(limit.nodes, &env).next().is_none())?;
    let message = format!(
        "changes {}, which leaves {} no limit on {}",
        lost.env_conflict(&env)?,
        machine.name,
        counted(lost.nodes, "node")
    );
    let advice =
        "Speed then gets no verdict. Remove the variable, or add a limit whose `env` has it.";
    Some(finding(Verdict::Warn, "limit-out-of-use", message).advise(advice))
}

fn cannot_run(preset: &Preset) -> Option<Finding> {
    let implied =
        (preset.launcher.is_some() || !preset.args.is_empty()).then_some(Engine::NcclTests);
    let is_built_in = preset.engine.or(implied) != Some(Engine::NcclTests);
    let (error, advice) = match preset.beyond_built_in() {
        Ok(beyond) => (
            beyond.filter(|_| is_built_in)?,
            "Give it engine = \"nccl-tests\".",
        ),
        Err(error) => (
            error,
            "Correct its flags; `gpuwarden bench --help` lists them.",
        ),
    };
    Some(
        finding(
            Verdict::Error,
            "bad-preset",
            format!("cannot run: {error:#}"),
        )
        .advise(advice),
    )
}
