//! `gpuwarden note`.

use anyhow::{Result, ensure};
use gpuwarden_fleet::jobs::programs;
use gpuwarden_host::record::Locked;
use gpuwarden_host::{node, trust};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::record::{Input, LONGEST_NOTE, Note};
use gpuwarden_policy::summary::Action;
use gpuwarden_policy::text::one_line;

use super::on_nodes::OnNodes;
use super::{Global, Report};

#[derive(clap::Args)]
pub struct Args {
    /// A ticket number or a remark, which any user can read. It lasts until the node returns to service
    #[arg(value_name = "TEXT", required_unless_present = "clear")]
    words: Vec<String>,
    /// Remove the note
    #[arg(long, conflicts_with = "words")]
    clear: bool,
    #[command(flatten)]
    on_nodes: OnNodes,
}

pub fn run(args: &Args, global: &Global) -> Result<Verdict> {
    let text = one_line(&args.words.join(" "), usize::MAX);
    ensure!(
        args.clear || !text.is_empty(),
        "the note is empty; --clear removes one"
    );
    ensure!(
        text.chars().count() <= LONGEST_NOTE,
        "a note may have {LONGEST_NOTE} characters"
    );
    let elsewhere = args
        .on_nodes
        .run(Action::Note { text: text.clone() }, global);
    elsewhere.unwrap_or_else(|| {
        ensure!(trust::is_root(), "note needs root");
        let config = global.config()?;
        let slurm = gpuwarden_host::slurm::Slurm::new(&global.own_name()?, &config.settings.paths);
        // On a login host, the note would go into a record that nobody reads.
        ensure!(
            !matches!(slurm.state_if_listed(), Ok(None)),
            "{} is no node of Slurm's; name the node with --nodes",
            slurm.node
        );
        here(
            Note::new(&text, &programs(&config).user_name(), node::now()),
            global,
        )
    })
}

pub(super) fn here(note: Note, global: &Global) -> Result<Verdict> {
    // An earlier one that still waits in Slurm would otherwise replace this one.
    global.publish();
    let receipt = note.receipt();
    Locked::take()?.note(Input::Note(note))?;
    global.publish();
    let mut report = Report::new(global.format);
    report.add(Finding::new("note", Verdict::Pass, "noted", receipt))?;
    report.finish()
}
