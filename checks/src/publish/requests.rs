//! Carrying out an administrator's request on the node.

use anyhow::{Context, Result, ensure};
use gpuwarden_host::child;
use gpuwarden_host::command::Process;
use gpuwarden_host::record::Locked;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::record::Input;
use gpuwarden_policy::summary::Request;
use gpuwarden_policy::text::{one_line, timestamp};
use gpuwarden_policy::units::Span;
use serde::{Deserialize, Serialize};

use crate::checker::Checker;
use crate::published;

/// The child that runs a request's command, and prints its JSON output.
pub const SERVICE: &str = "request";

/// Longer than a repair with its retest.
pub const TIMEOUT: Span = Span::secs(2 * 3600);

#[derive(Serialize, Deserialize)]
pub struct Order {
    pub request: Request,
    /// It runs in a job of gpuwarden's, which holds the whole node.
    pub is_in_own_job: bool,
}

/// The part of a command's JSON output that goes back to whoever asked.
#[derive(Clone, Debug, Deserialize)]
pub struct Reply {
    pub verdict: Verdict,
    pub findings: Vec<Finding>,
    #[serde(default)]
    pub outcome: Option<String>,
    /// A bundle's file name, and its contents in base64.
    #[serde(default)]
    pub file: Option<(String, String)>,
}

impl Reply {
    /// A site's task prolog may print lines of its own before it.
    pub fn find(stdout: &str) -> Option<Reply> {
        let document = &stdout[stdout.find(r#"{"schema":"#)?..];
        serde_json::Deserializer::from_str(document)
            .into_iter()
            .next()?
            .ok()
    }

    /// The outcome and the worst findings, in one line.
    pub fn text(&self) -> String {
        let worst = Verdict::of(&self.findings);
        let is_worth_telling = |found: &&Finding| match worst {
            // A pass must not hide that a benchmark could not run.
            Verdict::Pass if ["busy", "hidden"].contains(&&*found.code) => true,
            Verdict::Pass => self.outcome.is_none() && found.verdict == worst,
            _ => found.verdict == worst,
        };
        let facts = self
            .findings
            .iter()
            .filter(is_worth_telling)
            .map(Finding::fact);
        one_line(
            &Vec::from_iter(self.outcome.clone().into_iter().chain(facts)).join("; "),
            600,
        )
    }
}

/// Takes a snooze or a note into the record, and says so.
pub(super) fn take_quick(checker: &Checker, request: &Request, now: u64) -> Result<String> {
    let (mut locked, target) = (Locked::take()?, checker.target(false));
    let mut text = String::new();
    if let Some(snooze) = request.snooze() {
        text = match now < snooze.until {
            true => format!(
                "{} is snoozed until {}",
                snooze.what,
                timestamp(snooze.until)
            ),
            false => format!("{} is no longer snoozed", snooze.what),
        };
        published::take_snooze(&mut locked, snooze, target);
    }
    if let Some(note) = request.note() {
        text = note.receipt().to_owned();
        locked.apply(Input::Note(note), target);
    }
    locked.save()?;
    checker.close(locked);
    Ok(text)
}

/// Runs the request's command to its end.
pub(super) fn run(node: &str, request: &Request) -> Result<Reply> {
    let order = serde_json::to_string(&Order {
        request: request.clone(),
        is_in_own_job: false,
    })?;
    let command = child::command_as_node(SERVICE, &[order], node);
    let output = Process::start(command)?.finish(TIMEOUT, || false)?;
    ensure!(
        !output.stdout.is_empty(),
        "the command {}",
        output.complaint()
    );
    Reply::find(&output.stdout).context("the command gave no result")
}
