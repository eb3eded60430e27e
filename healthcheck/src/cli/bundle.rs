//! `gpuwarden bundle`.

use std::path::PathBuf;

use anyhow::{Result, ensure};
use gpuwarden_checks::bundle::Bundle;
use gpuwarden_checks::checker::Checker;
use gpuwarden_host::{record, trust};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::summary::Action;

use super::on_nodes::OnNodes;
use super::{Global, Here, Report};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    here: Here,
    #[command(flatten)]
    on_nodes: OnNodes,
    /// The file to write, or a folder for it [default: gpuwarden-NODE-TIME.tar.gz]
    #[arg(short, long, value_name = "FILE.tar.gz")]
    output: Option<PathBuf>,
    /// Do not run nvidia-bug-report.sh, which takes minutes and can disturb a job's GPUs
    #[arg(long)]
    no_bug_report: bool,
}

pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    if args.on_nodes.nodes.is_some() {
        let folder = args.output.as_deref().unwrap_or(".".as_ref());
        ensure!(
            folder.is_dir(),
            "with --nodes, -o names a folder, and {} is none",
            folder.display()
        );
        let bug_report = !args.no_bug_report;
        let outcome = args
            .on_nodes
            .run_with_files(Action::Bundle { bug_report }, folder, global);
        return outcome.expect("nodes were named");
    }
    ensure!(
        trust::is_root(),
        "bundle needs root, to read the kernel log and the serials"
    );
    let node = global.own_name()?;
    args.here.require(&node, "bundle")?;
    let config = global.config_for(&node)?;
    let given = std::path::absolute(args.output.as_deref().unwrap_or(".".as_ref()))?;
    let folder = if given.is_dir() {
        &given
    } else {
        given.parent().unwrap_or(&given)
    };
    ensure!(folder.is_dir(), "{} is no folder", folder.display());

    let record = Checker::new(&config, &node)
        .target(true)
        .refreshed(record::read().record)
        .0;
    let wants_bug_report = !args.no_bug_report && config.settings.bundle.bug_report;
    if wants_bug_report {
        eprintln!(
            "gpuwarden: running nvidia-bug-report.sh, for up to {}",
            config.settings.bundle.timeout
        );
    }
    let bundle = Bundle::collect(&config, &node, &record, wants_bug_report);
    let path = if given.is_dir() {
        given.join(bundle.file_name())
    } else {
        given
    };
    bundle.write(&path)?;

    let mut report = Report::new(global.format);
    report.remark("summary", &bundle.summary, Some(bundle.summary.clone()))?;
    let finding = |verdict, code, message: String| Finding::new("bundle", verdict, code, message);
    for gap in &bundle.gaps {
        report.add(incomplete(gap))?;
    }
    report.add(finding(
        Verdict::Pass,
        "written",
        format!("wrote {}", path.display()),
    ))?;
    report.remark("saved", &path, None)?;
    report.finish()
}

pub(super) fn incomplete(gap: &str) -> Finding {
    Finding::new(
        "bundle",
        Verdict::Warn,
        "incomplete",
        format!("the bundle lacks {gap}"),
    )
    .advise("Send it all the same, and take another after the node has rebooted.")
}
