//! `--nodes`, for the commands that act on a node.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::{Context, Result, ensure};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use clap::builder::NonEmptyStringValueParser;
use gpuwarden_fleet::remote::{self, How, Outcome};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::hostlist::{self, stem_and_number};
use gpuwarden_policy::summary::Action;
use gpuwarden_policy::text::{counted, one_line};
use gpuwarden_policy::units::Span;

use super::{Global, Report};

#[derive(Default, clap::Args)]
pub struct OnNodes {
    /// Do it on these nodes instead of here, such as gpu[001-128]
    #[arg(long, short = 'w', value_name = "HOSTLIST", value_parser = NonEmptyStringValueParser::new())]
    pub nodes: Option<String>,
    /// How long to wait for the nodes that can run no job [default: for those that answer within minutes]
    #[arg(long, value_name = "TIME", requires = "nodes")]
    wait: Option<Span>,
}

impl OnNodes {
    /// `None` without `--nodes`.
    pub fn run(&self, action: Action, global: &Global) -> Option<Result<Verdict>> {
        self.run_with_files(action, Path::new("."), global)
    }

    /// The files that nodes send go into `folder`.
    pub fn run_with_files(
        &self,
        action: Action,
        folder: &Path,
        global: &Global,
    ) -> Option<Result<Verdict>> {
        Some(run(self.nodes.as_ref()?, action, self.wait, folder, global))
    }
}

fn run(
    nodes: &str,
    action: Action,
    wait: Option<Span>,
    folder: &Path,
    global: &Global,
) -> Result<Verdict> {
    let mut outcomes = Vec::new();
    remote::run(
        &global.config()?,
        nodes,
        action,
        wait,
        &mut |mut outcome, total| {
            if let Some(file) = outcome.reply.as_mut().and_then(|reply| reply.file.take()) {
                match save(folder, &outcome.node, file) {
                    Ok(path) => outcome.text = format!("{}; copied to {path}", outcome.text),
                    Err(error) => {
                        (outcome.verdict, outcome.text) =
                            (Verdict::Error, format!("{}; {error:#}", outcome.text));
                    }
                }
            }
            let done = outcomes.len() + 1;
            if matches!(outcome.how, How::Job | How::Request)
                && done < total
                && done.is_multiple_of(total.div_ceil(50))
            {
                eprintln!("  {done}/{total} {}: {}", outcome.node, outcome.verdict);
            }
            outcomes.push(outcome);
            Ok(())
        },
    )?;
    outcomes.sort_by(|a, b| stem_and_number(&a.node).cmp(&stem_and_number(&b.node)));
    show(&outcomes, Report::new(global.format))
}

/// Only its owner can read it, like the bundle on the node.
fn save(folder: &Path, node: &str, (name, contents): (String, String)) -> Result<String> {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || "._-".contains(c);
    ensure!(
        name.starts_with(&format!("gpuwarden-{node}-")) && name.chars().all(is_plain),
        "its name is not a bundle's"
    );
    let path = folder.join(name);
    let attempt = || {
        let draft = tempfile::NamedTempFile::new_in(folder)?;
        std::fs::write(&draft, STANDARD.decode(contents)?)?;
        anyhow::Ok(draft.persist(&path)?)
    };
    attempt().with_context(|| format!("cannot write {}", path.display()))?;
    Ok(path.display().to_string())
}

/// Nodes with the same result share a line, and the worst comes last, where the eye is.
fn show(outcomes: &[Outcome], mut report: Report) -> Result<Verdict> {
    let (mut lines, mut counts) = (
        BTreeMap::<_, Vec<&Outcome>>::new(),
        BTreeMap::<_, usize>::new(),
    );
    for outcome in outcomes {
        let mut entry = serde_json::to_value(outcome)?;
        entry["findings"] = serde_json::json!(
            outcome
                .reply
                .iter()
                .flat_map(|reply| &reply.findings)
                .collect::<Vec<_>>()
        );
        report.append("nodes", &entry)?;
        lines
            .entry((outcome.verdict, &outcome.text))
            .or_default()
            .push(outcome);
        let is_waiting = outcome.how == How::Waiting && outcome.verdict != Verdict::Pass;
        *counts.entry((is_waiting, outcome.verdict)).or_default() += 1;
    }
    let mut lines = Vec::from_iter(lines.into_values());
    lines.sort_by_key(|same| (same[0].verdict, stem_and_number(&same[0].node)));
    for same in lines {
        let Outcome {
            verdict,
            text,
            reply,
            ..
        } = same[0];
        let worst = reply
            .iter()
            .flat_map(|reply| &reply.findings)
            .find(|it| it.verdict == *verdict);
        let finding = Finding::new(
            "nodes",
            *verdict,
            if same[0].how == How::Waiting {
                "waiting"
            } else {
                "result"
            },
            text,
        );
        let list = hostlist::fold(same.iter().map(|outcome| &outcome.node));
        let finding = finding.advise(one_line(worst.map_or("", |it| &it.advice), 600));
        report.add_for_nodes(&list, finding)?;
    }
    let count = |((is_waiting, verdict), count): ((bool, Verdict), usize)| match is_waiting {
        true => format!("{count} waiting"),
        false => format!("{count} {verdict}"),
    };
    if outcomes.len() > 1 {
        let counts = Vec::from_iter(counts.into_iter().map(count)).join(", ");
        report.line(format!("{}: {counts}.", counted(outcomes.len(), "node")))?;
    }
    report.finish()
}
