//! The status as lines: one for all the nodes that have the same problem.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::hostlist;
use gpuwarden_policy::record::Note;
use gpuwarden_policy::summary::Problem;
use gpuwarden_policy::text::lasting;

use super::node::{NODES, NodeStatus};
use super::{DRIFT, State, Status};

/// A line shows this many of its nodes' notes, and a drift this many of its groups.
const MOST_NOTES: usize = 10;
const MOST_GROUPS: usize = 6;

pub struct Line {
    pub state: State,
    pub verdict: Verdict,
    pub hostlist: String,
    pub count: usize,
    /// `CHECK:CODE`.
    pub fault: String,
    pub text: String,
    /// Such as "for 3 h". Empty where it is not known.
    pub duration: String,
    pub next: String,
    /// Notes, or the groups of a drift.
    pub details: Vec<String>,
}

impl Line {
    pub fn finding(&self) -> Finding {
        let (check, code) = self
            .fault
            .split_once(':')
            .unwrap_or(("status", &self.fault));
        Finding {
            node: Some(self.hostlist.clone()),
            ..Finding::new(check, self.verdict, code, &self.text).advise(&self.next)
        }
    }
}

impl NodeStatus<'_> {
    pub fn next_step(&self) -> String {
        let first = self.problems.first();
        first.map_or(String::new(), |it| {
            it.advice.replace(NODES, &self.listed.name)
        })
    }
}

impl Status<'_> {
    /// By state, then the worst and the largest first.
    pub fn lines(&self) -> Vec<Line> {
        let mut groups = BTreeMap::<_, Vec<(&NodeStatus, &Problem)>>::new();
        for node in &self.nodes {
            for problem in node.problems.iter().filter(|it| it.fault != DRIFT) {
                let key = (
                    node.state,
                    problem.verdict,
                    &problem.fault,
                    &problem.subject,
                );
                groups.entry(key).or_default().push((node, problem));
            }
        }
        let mut lines = Vec::from_iter(groups.values().map(|group| self.line(group)));
        lines.extend(self.drift.iter().map(drift_line));
        lines.sort_by_key(|line| (line.state, Reverse(line.verdict), Reverse(line.count)));
        lines
    }

    fn line(&self, group: &[(&NodeStatus, &Problem)]) -> Line {
        let (first, problem) = group[0];
        let hostlist = hostlist::fold(group.iter().map(|(node, _)| &node.listed.name));
        let of_first = |text: &str, differs: fn(&Problem, &Problem) -> bool| match group
            .iter()
            .any(|(_, other)| differs(other, problem))
            && !text.is_empty()
        {
            true => format!("on {}, for one: {text}", first.listed.name),
            false => text.to_owned(),
        };
        let ages = || {
            group
                .iter()
                .map(|(_, it)| self.now.saturating_sub(it.since))
        };
        let [least, most] = [ages().min(), ages().max()].map(Option::unwrap_or_default);
        let mut notes = BTreeMap::<_, (&Note, Vec<&String>)>::new();
        for (node, note) in group
            .iter()
            .filter_map(|(node, _)| Some((node, node.note.as_ref()?)))
        {
            notes
                .entry(&note.text)
                .or_insert((note, Vec::new()))
                .1
                .push(&node.listed.name);
        }
        let note = |(note, nodes): &(&Note, Vec<&String>)| {
            format!(
                "Note on {}: {} ({})",
                hostlist::fold(nodes),
                note.text,
                note.by
            )
        };
        // The node's own next step may name a GPU or a count, but a command must be right for all.
        let next = match group
            .iter()
            .all(|(_, other)| other.advice == problem.advice)
        {
            true => problem.advice.replace(NODES, &hostlist),
            false => format!(
                "For {}: {} `--format csv` has the others' steps.",
                first.listed.name,
                problem.advice.replace(NODES, &first.listed.name)
            ),
        };
        Line {
            state: first.state,
            verdict: problem.verdict,
            count: group.len(),
            fault: problem.fault.clone(),
            text: of_first(&problem.text, |a, b| a.text != b.text),
            duration: match (lasting(least), lasting(most)) {
                _ if most == 0 => String::new(),
                (least, most) if least == most => format!("for {most}"),
                (least, most) => format!("for {least} to {most}"),
            },
            next,
            details: few(notes.values().map(note), MOST_NOTES),
            hostlist,
        }
    }
}

fn drift_line(drift: &super::Drift) -> Line {
    let differing = Vec::from_iter(drift.groups[1..].iter().flat_map(|group| &group.nodes));
    Line {
        state: State::Warning,
        verdict: Verdict::Warn,
        hostlist: hostlist::fold(&differing),
        count: differing.len(),
        fault: DRIFT.to_owned(),
        text: format!("the {} nodes fall into {} groups", drift.kind, drift.groups.len()),
        duration: String::new(),
        next: "Bring them to one version, unless an upgrade is under way. Nothing is drained for this.".to_owned(),
        details: few(drift.groups.iter().map(|group| group.sentence()), MOST_GROUPS),
    }
}

fn few(all: impl ExactSizeIterator<Item = String>, most: usize) -> Vec<String> {
    let more = all.len().saturating_sub(most);
    let rest = (more > 0).then(|| format!("and {more} more, which `--format json` has"));
    all.take(most).chain(rest).collect()
}
