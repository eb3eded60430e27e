//! `gpuwarden import`.

use std::io::{self, IsTerminal, Write};
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::hostlist;
use gpuwarden_setup::import::{chs, cloudai, nhc};

use super::{Format, Global, Report, configuration, print};

const OUTPUT: &str = "The config goes to standard output, and what was left out to standard error.";

#[derive(clap::Subcommand)]
pub enum Command {
    /// A values file of Google's cluster-health-scanner
    #[command(after_help = OUTPUT)]
    Chs {
        /// The file, or - for standard input
        file: PathBuf,
        /// Give the machine type and its checks only to these nodes
        #[arg(long, value_name = "HOSTLIST")]
        nodes: Option<String>,
    },
    /// An NCCL test of NVIDIA's cloudai, or a scenario that defines some
    #[command(after_help = OUTPUT)]
    Cloudai {
        /// The file, or - for standard input
        file: PathBuf,
    },
    /// An nhc.conf of LBNL's Node Health Check
    #[command(after_help = OUTPUT)]
    Nhc {
        /// The file, or - for standard input
        file: PathBuf,
        /// The cluster's nodes, to match wildcards and regular expressions against: "$(sinfo -h -o %N)"
        #[arg(long, value_name = "HOSTLIST")]
        nodes: Option<String>,
    },
}

pub fn run(command: &Command, global: &Global) -> Result<Verdict> {
    let (file, nodes) = match command {
        Command::Chs { file, nodes } | Command::Nhc { file, nodes } => (file, nodes.as_deref()),
        Command::Cloudai { file } => (file, None),
    };
    ensure!(
        file != "-" || !io::stdin().is_terminal(),
        "name a file, or pipe one in"
    );
    let nodes = nodes.map(hostlist::expand).transpose().context("--nodes")?;
    ensure!(
        nodes.as_ref().is_none_or(|nodes| !nodes.is_empty()),
        "--nodes names no node"
    );
    let source = configuration::read(file)?;
    let imported = match command {
        Command::Chs { .. } => chs::import(&source.text, nodes.as_deref()),
        Command::Cloudai { .. } => cloudai::import(&source.text),
        Command::Nhc { .. } => nhc::import(&source.text, nodes.as_deref()),
    };
    let imported = imported.with_context(|| format!("cannot import {}", source.name))?;
    let verdict = Verdict::of(&imported.notes).max(Verdict::Pass);
    if global.format == Format::Json {
        let mut report = Report::new(global.format);
        imported
            .notes
            .into_iter()
            .try_for_each(|note| report.add(note))?;
        report.remark("config", &imported.config, None)?;
        return report.finish_as(verdict);
    }
    print(|out| out.write_all(imported.config.as_bytes()))?;
    for note in &imported.notes {
        let label = note.code.replace('-', " ");
        let text = [&*label, &note.subject, &note.message]
            .into_iter()
            .filter(|part| !part.is_empty());
        _ = writeln!(io::stderr(), "{}", text.collect::<Vec<_>>().join(": "));
    }
    Ok(verdict)
}
