//! One node's status, from its summary and its state in Slurm.
//!
//! Slurm's state is always the newer of the two, so it decides whether the node is drained.

use gpuwarden_policy::config::NodeField;
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::node_state::REASON_PREFIX;
use gpuwarden_policy::record::{Note, Stage, reason};
use gpuwarden_policy::repair_mark::MarkStage;
use gpuwarden_policy::summary::{Content, NotDrained, Problem, Request, Summary};
use gpuwarden_policy::text::counted;

use super::{Clock, Listed, State};

/// Stands for the group's hostlist in a next step.
pub const NODES: &str = "{nodes}";

#[derive(Clone, Debug)]
pub struct NodeStatus<'a> {
    pub listed: &'a Listed,
    pub state: State,
    pub verdict: Verdict,
    /// Those that explain its state, the worst first. Each one's advice is the next step.
    pub problems: Vec<Problem>,
    pub note: Option<Note>,
}

fn problem(fault: &str, verdict: Verdict, text: &str, advice: &str, since: u64) -> Problem {
    Problem {
        fault: fault.to_owned(),
        verdict,
        subject: String::new(),
        text: text.to_owned(),
        advice: advice.to_owned(),
        since,
    }
}

/// A problem that is told from others by its text, such as a drain reason.
fn by_text(problem: Problem) -> Problem {
    Problem {
        subject: problem.text.clone(),
        ..problem
    }
}

/// The summary's failures, each with `next` after its own advice.
fn failures(summary: &Summary, next: &str) -> Vec<Problem> {
    let failures = summary
        .problems
        .iter()
        .filter(|it| it.verdict == Verdict::Fail);
    let with_next = |it: &Problem| Problem {
        advice: format!("{} {next}", it.advice).trim().to_owned(),
        ..it.clone()
    };
    failures.map(with_next).collect()
}

impl<'a> NodeStatus<'a> {
    pub fn of(listed: &'a Listed, clock: Clock) -> NodeStatus<'a> {
        let (state, problems) = judge(listed, clock);
        let worst = problems.iter().map(|problem| problem.verdict).max();
        let requests = listed.entry().into_iter().flat_map(|entry| &entry.requests);
        let published = || listed.summary()?.note.clone();
        let note = requests
            .filter_map(Request::note)
            .next_back()
            .or_else(published);
        NodeStatus {
            listed,
            state,
            verdict: worst.unwrap_or(Verdict::Pass),
            problems,
            note: note.filter(|note| !note.text.is_empty()),
        }
    }
}

fn judge(node: &Listed, clock: Clock) -> (State, Vec<Problem>) {
    let since = node.reason_at.unwrap_or(clock.now);
    if let Some(reason) = node.state.own_drain() {
        return drained(node, reason, clock);
    } else if node.state.has_lost_reason() && node.summary().is_some_and(|it| it.stage.is_drained())
    {
        return drained(node, "a reboot has replaced the reason", clock);
    }
    // What a node last said of a fault stands, whatever has become of it since.
    let with_failures = |state, own| {
        let failures = node
            .summary()
            .map(|it| failures(it, ""))
            .unwrap_or_default();
        (state, [failures, vec![own]].concat())
    };
    if let Some(since) = node.reserved_at.filter(|_| node.state.reason().is_none()) {
        let text = "is held by `gpuwarden accept` or `sweep --retest`";
        let advice =
            "If that was killed, the same command resumes it, and any sweep releases the nodes.";
        return with_failures(
            State::UnderTest,
            problem("status:under-test", Verdict::Warn, text, advice, since),
        );
    } else if node.state.is_powered_off() && node.state.reason().is_none() {
        let text = "Slurm has powered it off";
        return with_failures(
            State::PoweredOff,
            problem("slurm:powered-off", Verdict::Skip, text, "", clock.now),
        );
    } else if node.state.is_out_of_use() || node.state.is_rebooting_now() {
        return (State::OutOfService, out_of_service(node, since));
    }
    let Some(summary) = node.summary() else {
        return (State::NeverReported, vec![never_reported(node, clock)]);
    };
    if clock.is_silent(node) {
        let advice = "Its health check has stopped, or cannot reach slurmctld. Run `gpuwarden doctor` on it.";
        let silence = problem(
            "status:silent",
            Verdict::Error,
            "has stopped reporting",
            advice,
            summary.at,
        );
        return with_failures(State::Silent, silence);
    }
    in_service(summary, clock.now)
}

fn drained(node: &Listed, reason: &str, clock: Clock) -> (State, Vec<Problem>) {
    let mark = node.state.mark();
    // A summary from before the drain has nothing to say about it.
    let summary = node.summary().filter(|summary| summary.stage.is_drained());
    let is_silent = clock.is_silent(node) && !node.state.is_rebooting();
    let back = format!(
        "Then run `gpuwarden {} --nodes {NODES}`.",
        node.proof().command()
    );
    let progress = summary.map_or("", |it| &it.progress);
    let progress = if progress.is_empty() {
        String::new()
    } else {
        format!("{progress}.")
    };
    let by_itself = "It returns by itself if it passes.";
    let (state, next) = match (mark.map(|mark| mark.stage), summary) {
        (Some(MarkStage::NeedsPerson), Some(it)) if it.stage == Stage::NeedsPerson => {
            // What follows a colon there is the fault once more.
            let why = progress
                .split_once(": ")
                .map_or(progress.clone(), |(why, _)| format!("{why}."));
            (State::NeedsPerson, format!("{why} {back}"))
        }
        (Some(MarkStage::NeedsPerson), _) => (State::NeedsPerson, back),
        _ if is_silent || (node.state.is_down() && !node.state.is_rebooting()) => (
            State::NeedsPerson,
            format!("It has stopped reporting, so nothing repairs it. {back}"),
        ),
        (Some(MarkStage::Waiting), Some(it)) if it.stage == Stage::Drained => {
            (State::Repairing, format!("{progress} {by_itself}"))
        }
        (Some(MarkStage::Waiting), _) => (
            State::Repairing,
            format!("Its repair waits for its turn. {by_itself}"),
        ),
        (Some(MarkStage::Repairing), _) => (
            State::Repairing,
            format!("A GPU is being reset. {by_itself}"),
        ),
        (Some(MarkStage::Rebooting), _) => (
            State::Repairing,
            format!("It is being rebooted. {by_itself}"),
        ),
        (Some(MarkStage::Retesting), _) => (
            State::Repairing,
            format!("It is being retested. {by_itself}"),
        ),
        (None, Some(it)) if !it.needs_person => {
            (State::Repairing, format!("{progress} {by_itself}"))
        }
        (None, _) => (State::NeedsPerson, back),
    };
    let ongoing = summary
        .and_then(|it| it.drains.last())
        .filter(|it| it.until.is_none());
    let since = [
        mark.map(|it| it.drained_at),
        ongoing.map(|it| it.at),
        node.reason_at,
    ];
    let since = since.into_iter().flatten().min().unwrap_or(clock.now);
    let mut problems = summary
        .map(|it| failures(it, next.trim()))
        .unwrap_or_default();
    // Such a fault only repeats the reason, and every node's would look the same.
    problems.retain(|it| !it.fault.starts_with("drain:"));
    for problem in &mut problems {
        problem.since = since;
        if state == State::Repairing {
            problem.advice = next.trim().to_owned();
        }
    }
    if problems.is_empty() {
        let has_passed =
            summary.is_some_and(|it| it.problems.iter().all(|it| it.verdict != Verdict::Fail));
        let first = match (state, has_passed) {
            (State::Repairing, _) => "",
            (_, true) => "No check finds the fault any more. Look into it.",
            (_, false) => "Put the fault right.",
        };
        let text = reason.strip_prefix(REASON_PREFIX).unwrap_or(reason).trim();
        let own = |fault: &str| {
            problem(
                fault,
                Verdict::Fail,
                text,
                format!("{first} {next}").trim(),
                since,
            )
        };
        let known = [
            mark.map(|it| it.fault.clone()),
            reason::fault_of_sweep(reason),
            ongoing.map(|it| it.fault.clone()),
        ];
        problems.push(
            match known
                .into_iter()
                .flatten()
                .find(|it| !it.is_empty() && !it.starts_with("drain:"))
            {
                Some(fault) => own(&fault),
                None => by_text(own("drain:drained")),
            },
        );
    }
    (state, problems)
}

fn out_of_service(node: &Listed, since: u64) -> Vec<Problem> {
    let reason = node.state.reason().map(|reason| format!(": {reason}"));
    let text = format!("is {}{}", node.state.settled(), reason.unwrap_or_default());
    // A drain or a reservation is somebody's decision, while Slurm sets a node down by itself.
    let (verdict, advice) = match node.state.is_down() || node.state.is_invalid() {
        true => (
            Verdict::Warn,
            "See `scontrol show node`, and slurmd's log on it.",
        ),
        false => (Verdict::Skip, ""),
    };
    let next = "gpuwarden drains it when it is back in service.";
    let mut problems = node
        .summary()
        .map(|it| failures(it, next))
        .unwrap_or_default();
    problems.push(by_text(problem(
        "slurm:out-of-service",
        verdict,
        &text,
        advice,
        since,
    )));
    problems
}

fn never_reported(node: &Listed, clock: Clock) -> Problem {
    let error =
        |code, text: &str, advice| by_text(problem(code, Verdict::Error, text, advice, clock.now));
    let is_newer = node
        .fields
        .both()
        .iter()
        .any(|(_, it)| **it == Content::Newer);
    if is_newer {
        error(
            "status:newer-format",
            "has a summary from a newer gpuwarden",
            "Upgrade gpuwarden on this host.",
        )
    } else if clock.field != NodeField::None && node.fields.is_sites(clock.field) {
        error(
            "status:field-in-use",
            &format!(
                "has no summary, as its {} in Slurm holds something of the site's",
                clock.field
            ),
            "gpuwarden never overwrites that. Set status.field on the nodes to \"extra\" or \"comment\", whichever is free. Or clear it, and run `gpuwarden check --passive --nodes {nodes}`.",
        )
    } else {
        error(
            "status:never-reported",
            "has published no summary",
            "Its health check has not run since the field was last cleared, or its status.field is \"none\". Run `gpuwarden doctor` on it.",
        )
    }
}

fn in_service(summary: &Summary, now: u64) -> (State, Vec<Problem>) {
    let to_close =
        format!("Once it is put right, `gpuwarden undrain --nodes {NODES}` closes the fault.");
    let (state, next) = match summary.not_drained {
        _ if summary.stage.is_drained() => {
            let text = "was returned to service, and has not been checked since";
            let advice = "Its next health check drains it again if the fault is still there.";
            return (
                State::Warning,
                vec![problem("status:returned", Verdict::Warn, text, advice, now)],
            );
        }
        Some(NotDrained::DryRun) => (
            State::WouldDrain,
            format!("It still takes jobs. {to_close}"),
        ),
        Some(NotDrained::Withheld) => (
            State::Withheld,
            format!("It still takes jobs, because {}.", summary.progress),
        ),
        None => (
            State::Suspect,
            "It is drained if the failure lasts.".to_owned(),
        ),
    };
    let failures = failures(summary, &next);
    if !failures.is_empty() {
        return (state, failures);
    }
    let mut problems = summary.problems.clone();
    if summary.more > 0 {
        let text = format!("has {} besides", counted(summary.more, "more warning"));
        let advice = format!("`gpuwarden check --passive --nodes {NODES}` shows them.");
        problems.push(problem("status:more", Verdict::Warn, &text, &advice, now));
    }
    if !problems.is_empty() {
        return (State::Warning, problems);
    }
    let (text, advice) = match &summary.unmeasured[..] {
        [] if !summary.is_unchecked => return (State::Healthy, problems),
        [] => (
            "no check has measured anything".to_owned(),
            "See `checks` in its config.",
        ),
        checks => (
            format!("{} has never been measured", checks.join(" and ")),
            "That happens once it is idle. For a node that never is, run `gpuwarden sweep --due`.",
        ),
    };
    let unmeasured = problem("status:never-measured", Verdict::Warn, &text, advice, now);
    (State::NeverMeasured, vec![by_text(unmeasured)])
}
