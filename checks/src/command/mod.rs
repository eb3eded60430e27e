//! A site's own programs as checks, by Nagios's convention.

pub mod active;
pub mod probe;

use std::fmt;

use anyhow::{Result, ensure};
use gpuwarden_policy::config::Section;
use gpuwarden_policy::finding::{Check, Finding, Verdict};
use gpuwarden_policy::nccl::env::{self, Env};
use gpuwarden_policy::text::one_line;
use gpuwarden_policy::units::Span;
use gpuwarden_policy::values::{Argv, LONGEST_PASSIVE, deadline};
use serde::{Deserialize, Deserializer, Serialize};

use crate::host::Patterns;

/// A command's name. Its characters are limited because it goes into file names and metric labels.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub struct Name(String);

impl TryFrom<String> for Name {
    type Error = String;

    fn try_from(name: String) -> Result<Self, String> {
        let allowed = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
        if !(1..=64).contains(&name.len()) || !name.chars().all(allowed) {
            return Err(format!(
                "a command's name has up to 64 letters, digits, - and _, unlike {name:?}"
            ));
        }
        Ok(Name(name))
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Command {
    pub run: Option<Argv>,
    /// The command loads the GPUs, so it runs detached, on an idle node, when its last result has
    /// expired.
    pub active: bool,
    #[serde(deserialize_with = "some_deadline")]
    timeout: Option<Span>,
    pub validity: Span,
    pub retry: Span,
    /// The exit codes that mean that the node is at fault.
    pub fail_codes: Vec<u8>,
    /// The one exit code that passes, for a program that is no Nagios plugin. Any other fails.
    pub expect_code: Option<u8>,
    /// Patterns for the lines of its standard output.
    #[serde(skip_serializing)]
    pub matches: Patterns,
    /// The command's failures count even while systemd units are stopped for a job.
    pub during_leases: bool,
    #[serde(deserialize_with = "env::deserialize")]
    pub env: Env,
    pub advice: Option<String>,
    pub skip: bool,
}

impl Default for Command {
    fn default() -> Self {
        Command {
            run: None,
            active: false,
            timeout: None,
            validity: Span::secs(24 * 3600),
            retry: Span::secs(3600),
            fail_codes: vec![2],
            expect_code: None,
            matches: Patterns::default(),
            during_leases: false,
            env: Env::new(),
            advice: None,
            skip: false,
        }
    }
}

fn some_deadline<'de, D: Deserializer<'de>>(input: D) -> Result<Option<Span>, D::Error> {
    deadline(input).map(Some)
}

pub fn finding(name: &Name, verdict: Verdict, code: &str, message: impl AsRef<str>) -> Finding {
    Finding::new(Check::Command.name(), verdict, code, message).about(&name.0)
}

impl Command {
    pub fn timeout(&self) -> Span {
        self.timeout
            .unwrap_or(Span::secs(if self.active { 600 } else { 20 }))
    }

    /// A command's keys may come from several config files, so this runs after they are merged.
    pub(crate) fn validate(&self, name: &Name) -> Result<()> {
        ensure!(
            self.run.is_some() || self.skip,
            "commands.{name} needs `run`, like [\"/usr/sbin/nhc\"]"
        );
        ensure!(
            !self.fail_codes.contains(&0),
            "commands.{name}.fail_codes cannot hold 0"
        );
        ensure!(
            self.active || self.timeout() <= LONGEST_PASSIVE,
            "commands.{name}.timeout can be \"{LONGEST_PASSIVE}\" at most, as slurmd kills the health \
             check after 60 s; a longer command needs active = true"
        );
        Ok(())
    }

    /// `end` is the exit code, or how the program ended without one.
    pub fn judge(
        &self,
        name: &Name,
        end: Result<i32, String>,
        stdout: &str,
        stderr: &str,
    ) -> Finding {
        let (verdict, code) = match end {
            Ok(code) if self.expect_code.is_some() => {
                match self.expect_code.map(i32::from) == Some(code) {
                    true => (Verdict::Pass, "command-passed"),
                    false => (Verdict::Fail, "command-failed"),
                }
            }
            Ok(0) => (Verdict::Pass, "command-passed"),
            Ok(code) if self.fail_codes.iter().any(|own| i32::from(*own) == code) => {
                (Verdict::Fail, "command-failed")
            }
            Ok(1) => (Verdict::Warn, "command-warned"),
            _ => (Verdict::Error, "command-error"),
        };
        // In Nagios's convention, the text after a `|` is performance data.
        let lines = stdout.lines().chain(stderr.lines());
        let mut lines = lines.map(|line| one_line(line.split('|').next().unwrap_or_default(), 300));
        let said = lines.find(|line| line.contains(char::is_alphanumeric));
        let end = end.map_or_else(|how| how, |code| format!("exited with {code}"));
        let message = match said {
            Some(said) if verdict == Verdict::Error || self.expect_code.is_some() => {
                format!("{end}: {said}")
            }
            Some(said) => format!("says: {said}"),
            None => end,
        };
        let is_judged = matches!(verdict, Verdict::Pass | Verdict::Warn);
        let (verdict, code, message) = match self.matches.complaint(stdout.lines()) {
            Some(what) if is_judged => (Verdict::Fail, "wrong-output", format!("printed {what}")),
            _ => (verdict, code, message),
        };
        let run = self
            .run
            .iter()
            .flat_map(|run| [vec![run.program()], run.args()].concat());
        let by_hand = format!("Run `{}` by hand.", run.collect::<Vec<_>>().join(" "));
        let advice = match verdict {
            Verdict::Pass => String::new(),
            Verdict::Error if self.expect_code.is_some() => by_hand,
            Verdict::Error => format!(
                "{by_hand} If that exit code means a fault, list it in commands.{name}.fail_codes."
            ),
            _ => self.advice.clone().unwrap_or(by_hand),
        };
        finding(name, verdict, code, message).advise(advice)
    }
}

/// The config's `[commands]` section.
#[derive(Clone, Debug, Default, Deserialize)]
pub struct Settings(pub std::collections::BTreeMap<Name, Command>);

impl Settings {
    /// The site's programs that this node runs.
    pub fn enabled(&self) -> impl Iterator<Item = (&Name, &Command)> {
        self.0.iter().filter(|(_, command)| !command.skip)
    }
}

impl Section for Settings {
    const KEY: &str = "commands";

    fn validate(&self) -> anyhow::Result<()> {
        self.0
            .iter()
            .try_for_each(|(name, command)| command.validate(name))
    }
}
