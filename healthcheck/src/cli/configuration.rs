//! `gpuwarden config check` and `config show`.

use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use gpuwarden_host::{config, trust};
use gpuwarden_policy::config::Source;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::hostlist;
use gpuwarden_policy::text::one_line;
use gpuwarden_setup::config::audit;
use gpuwarden_setup::config::listing::{Entry, Listing};

use super::report::{SCHEMA, print};
use super::{EXIT_CODES, Format, Global, Report};

/// The width of the column of settings. A longer setting pushes its origin to the right.
const WIDEST_SETTING: usize = 60;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find what is wrong with the config, for every node that it names
    #[command(after_help = EXIT_CODES)]
    Check {
        /// A draft, whoever owns it; - reads standard input [default: the installed config]
        #[arg(conflicts_with = "config")]
        file: Option<PathBuf>,
    },
    /// Print every setting that applies to a node, and where it came from
    Show {
        /// The node's name in Slurm [default: this node]
        #[arg(value_name = "NODE")]
        name: Option<String>,
        /// The same as NODE
        #[arg(long, conflicts_with = "name")]
        node: Option<String>,
    },
}

pub fn run(command: &Command, global: &Global) -> Result<Verdict> {
    match command {
        Command::Check { file } => check(file.as_deref(), global),
        Command::Show { name, node } => show(name.as_deref().or(node.as_deref()), global),
    }
}

/// Reads a file that the command line names, or standard input for `-`.
pub fn read(path: &Path) -> Result<Source> {
    config::read(if path == "-" {
        Path::new("/dev/stdin")
    } else {
        path
    })
}

fn check(draft: Option<&Path>, global: &Global) -> Result<Verdict> {
    let files = config::files(draft.or(global.config.as_deref()))?;
    let sources = files
        .iter()
        .map(|path| read(path))
        .collect::<Result<Vec<_>>>()?;
    let installed = files.iter().filter(|_| draft.is_none());
    let refusals = installed.filter_map(|path| trust::require(path).err());
    let untrusted = |error| {
        Finding::new("config", Verdict::Error, "untrusted", format!("{error:#}"))
            .advise("Until then, programs that run as root do not read the config.")
    };
    let mut report = Report::new(global.format);
    for finding in refusals.map(untrusted).chain(audit::audit(&sources)) {
        report.add(finding)?;
    }
    let names: Vec<&str> = sources.iter().map(|source| &*source.name).collect();
    report.remark("files", &names, None)?;
    report.finish()
}

fn show(asked_for: Option<&str>, global: &Global) -> Result<Verdict> {
    let node = match asked_for {
        Some(name) => {
            let is_one = hostlist::expand(name).is_ok_and(|names| names == [name]);
            ensure!(is_one, "{name:?} is not the name of one node, like gpu001");
            name.to_owned()
        }
        None => global.own_name()?,
    };
    let is_here = asked_for.is_none() || node == gpuwarden_host::node::name();
    let hardware = is_here.then(|| gpuwarden_host::inventory::hardware(&node).ok().flatten());
    let sources = config::sources(global.config.as_deref())?;
    let listing = Listing::new(&sources, &node, &hardware.flatten().unwrap_or_default())?;
    let files: Vec<&str> = sources.iter().map(|source| &*source.name).collect();
    if global.format == Format::Json {
        let document = serde_json::json!({
            "schema": SCHEMA,
            "node": node,
            "files": files,
            "sections": listing.sections,
            "machine": listing.machine,
            "settings": listing.entries,
        });
        return print(|out| writeln!(out, "{document:#}")).map(|()| Verdict::Pass);
    }
    let or_none = |list: String| {
        if list.is_empty() {
            "none".to_owned()
        } else {
            one_line(&list, 1000)
        }
    };
    let mut lines = vec![
        format!("# Node: {node}"),
        format!("# Files: {}", or_none(files.join(", "))),
        format!("# Sections: {}", or_none(listing.sections.join("; "))),
    ];
    if listing.machine.is_none() {
        let why = if is_here {
            "none fits this node"
        } else {
            "the node detects its own"
        };
        lines.push(format!("# Profile: the config names none, and {why}"));
    }
    lines.extend(listing.entries.iter().map(line));
    print(|out| writeln!(out, "{}", lines.join("\n")))?;
    Ok(Verdict::Pass)
}

fn line(Entry { key, value, origin }: &Entry) -> String {
    let setting = format!("{key} = {value}").replace('\n', "\\n");
    format!(
        "{setting:WIDEST_SETTING$}  # {}",
        one_line(&origin.to_string(), 1000)
    )
}
