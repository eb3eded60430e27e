//! The verdict on a site's own training command.

use anyhow::{Result, ensure};
use gpuwarden_policy::finding::{Advice, Finding, Verdict};
use gpuwarden_policy::text::{counted, one_line};
use regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use super::{Settings, finding, lasting, usual_time};

/// A regular expression, in which ^ and $ match at each line.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern(Regex);

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let built = RegexBuilder::new(&text).multi_line(true).crlf(true).build();
        built
            .map(Pattern)
            .map_err(|error| one_line(&error.to_string(), 300))
    }
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> String {
        pattern.0.as_str().to_owned()
    }
}

pub struct Ending<'a> {
    /// How it ended, unless it exited with 0.
    pub abnormal: Option<String>,
    pub output: &'a str,
    /// The same command has run to its end on this node before.
    pub is_proven: bool,
}

impl Settings {
    /// The section's keys may come from several config files, so this runs after they are merged.
    pub(crate) fn require_complete(&self) -> Result<()> {
        let has_patterns = self.success.is_some() || self.step_time.is_some();
        ensure!(
            self.run.is_some() || !has_patterns,
            "training.success and training.step_time need training.run"
        );
        ensure!(
            self.step_time
                .as_ref()
                .is_none_or(|pattern| pattern.0.captures_len() > 1),
            "training.step_time needs a group around the seconds, like 'seconds: ([0-9.]+)'"
        );
        ensure!(
            self.run.is_none() || self.max_step_time.is_none() || self.step_time.is_some(),
            "training.max_step_time needs training.step_time, to find the times in the command's output"
        );
        Ok(())
    }

    pub fn judge_command(&self, ending: &Ending) -> Finding {
        let unmet = self
            .success
            .as_ref()
            .filter(|pattern| !pattern.0.is_match(ending.output));
        let unmet = unmet.map(|pattern| format!("did not print '{}'", pattern.0));
        if let Some(how) = ending.abnormal.clone().or(unmet) {
            let last = ending
                .output
                .lines()
                .rev()
                .find(|line| !line.trim().is_empty());
            let message = format!("{how}: {}", one_line(last.unwrap_or("no output"), 120));
            // A command that has never worked here does not drain: it may have a typo or lack a module.
            return match ending.is_proven {
                true => finding(Verdict::Fail, "training-failed", message).advise("Read its output, and look for Xids in the kernel log."),
                false => finding(Verdict::Error, "training-unproven", message).diagnose(Advice::config("It has never worked on this node, so the fault may be the command's. Read its output.")),
            };
        }
        let Some(pattern) = &self.step_time else {
            return finding(Verdict::Pass, "trained", "ran to its end");
        };
        let times = pattern.0.captures_iter(ending.output);
        let times = times.filter_map(|found| found.get(1)?.as_str().parse().ok());
        let times: Vec<f64> = times.filter(|time: &f64| time.is_finite()).collect();
        let Some(usual) = usual_time(&times) else {
            return finding(
                Verdict::Error,
                "no-step-times",
                format!("printed no time that matches '{}'", pattern.0),
            )
            .diagnose(Advice::config("Correct training.step_time."));
        };
        let fact = format!(
            "{} of {} each",
            counted(times.len(), "step"),
            lasting(usual)
        );
        match self.max_step_time {
            Some(limit) if usual > limit.0.as_secs_f64() => finding(
                Verdict::Fail,
                "slow-steps",
                format!("{fact}, limit {limit}"),
            )
            .advise("`gpuwarden bench training` names a GPU that lags."),
            _ => finding(Verdict::Pass, "trained", fact),
        }
    }
}
