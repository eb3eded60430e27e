//! The health page: the fleet's present state and its history.

mod availability;
mod faults;
mod map;

use std::collections::BTreeMap;

use anyhow::Result;
use askama::Template;
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::text::{lasting, one_line};

use super::Few;
use super::words::{self, Count, Sign};
use crate::history::{History, HitJob};
use crate::scheduling::topology::Position;
use crate::status::{Line, State, Status};

const MOST_LINES: usize = 15;
const MOST_JOBS: usize = 25;

#[derive(Template)]
#[template(path = "report/health.html")]
struct Page<'a> {
    title: &'a str,
    verdict: Verdict,
    now: String,
    period: String,
    headline: String,
    counts: Vec<(State, String)>,
    gaps: &'a [String],
    lines: Few<Line>,
    map: super::switches::Map<map::Switch<'a>>,
    availability: availability::Chart,
    kinds: Few<faults::Kind>,
    returns: faults::Returns,
    offenders: Few<faults::Offender<'a>>,
    /// The latest first.
    jobs: Few<(&'a HitJob, String)>,
}

pub fn headline(status: &Status) -> String {
    let counts = status.counts();
    let (state, count) = counts
        .first_key_value()
        .map_or((State::Healthy, 0), |(state, count)| (*state, *count));
    match state {
        State::Healthy => format!("All {} healthy", count.counted("node")),
        _ => format!(
            "Of {}, {}",
            status.nodes.len().counted("node"),
            state.counted(count)
        ),
    }
}

/// `positions` says which switch each node is under.
pub fn render(
    status: &Status,
    history: &History,
    positions: &BTreeMap<String, Position>,
    title: &str,
) -> Result<Vec<u8>> {
    let mut lines = status.lines();
    lines.retain(|line| line.verdict > Verdict::Pass);
    let mut jobs = Vec::from_iter(&history.jobs);
    jobs.sort_by_key(|job| std::cmp::Reverse(job.time));
    // Half of a hostlist would mislead whoever pastes it, so a long one is left out.
    let shorten = |mut line: Line| {
        if line.hostlist.len() > 600 {
            line.next = line.next.replace(&line.hostlist, "NODES");
            line.hostlist.clear();
        }
        line.details = line
            .details
            .iter()
            .map(|detail| one_line(detail, 400))
            .collect();
        line
    };
    let page = Page {
        title,
        verdict: status.verdict(),
        now: words::minute(status.now),
        period: lasting(history.end - history.start),
        headline: headline(status),
        counts: status
            .counts()
            .into_iter()
            .map(|(state, count)| (state, state.counted(count)))
            .collect(),
        gaps: &history.gaps,
        lines: Few::of(lines, MOST_LINES, shorten),
        map: map::of(status, positions),
        availability: availability::of(history, status.nodes.len()),
        kinds: faults::kinds(history),
        returns: faults::returns(history),
        offenders: faults::offenders(history),
        jobs: Few::of(jobs, MOST_JOBS, |job| (job, words::minute(job.time))),
    };
    Ok(page.render()?.into_bytes())
}

/// How a state is drawn: the colour of a verdict, and a sign of its own.
trait Look {
    fn class(&self) -> &'static str;
    fn mark(&self) -> char;
}

impl Look for State {
    fn class(&self) -> &'static str {
        match self {
            State::NeedsPerson | State::Withheld | State::WouldDrain => "fail",
            State::Repairing | State::UnderTest => "mending",
            State::Suspect | State::Warning | State::NeverMeasured => "warn",
            State::Silent | State::NeverReported => "error",
            State::OutOfService | State::PoweredOff => "skip",
            State::Healthy => "pass",
        }
    }

    fn mark(&self) -> char {
        match self {
            State::NeedsPerson => '×',
            State::Repairing => 'R',
            State::Withheld => 'W',
            State::WouldDrain => 'D',
            State::Suspect => 'S',
            State::Warning => '!',
            State::UnderTest => 'T',
            State::OutOfService => '–',
            State::Silent => '?',
            State::NeverReported => 'N',
            State::NeverMeasured => 'M',
            State::PoweredOff => 'O',
            State::Healthy => '✓',
        }
    }
}
