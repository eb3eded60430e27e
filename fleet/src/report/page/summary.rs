//! The verdict, what to do first, and what the report was made from.

use std::collections::HashSet;

use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::hostlist;
use gpuwarden_policy::text::{counted, one_line};

use super::{Few, grouped, words};
use crate::report::node_results::{Entry, LatestResults, Scope};

const MOST_ACTIONS: usize = 12;
const OPEN_CASES: usize = 4;
const FOLDED_CASES: usize = 100;
const MOST_SOURCES: usize = 30;

pub struct Summary<'a> {
    pub headline: String,
    /// Such as "16 nodes", and their verdicts.
    pub tallies: Vec<(String, Vec<(Verdict, usize)>)>,
    pub actions: Few<Action<'a>>,
    /// The newest first.
    pub sources: Few<Source<'a>>,
    pub replaced: usize,
}

/// The findings of one kind.
pub struct Action<'a> {
    pub verdict: Verdict,
    pub title: String,
    /// The advice, if it is the same for all the cases.
    pub advice: &'a str,
    /// To paste into a Slurm command.
    pub hostlist: Option<String>,
    pub open: Vec<Case<'a>>,
    pub folded: Few<Case<'a>>,
}

pub struct Case<'a> {
    pub place: &'a str,
    pub fact: String,
    pub advice: &'a str,
}

pub struct Source<'a> {
    pub kind: &'static str,
    pub id: &'a str,
    pub time: String,
    pub extent: String,
    pub verdict: Verdict,
}

pub fn of<'a>(latest: &LatestResults<'a>) -> Summary<'a> {
    let to_do = latest.current();
    let to_do = to_do.filter(|entry| entry.finding.verdict != Verdict::Pass);
    let kinds = grouped(to_do, |it| (it.finding.verdict, it.scope, &it.finding.code));
    let nodes: Vec<_> = latest.nodes.iter().map(|node| node.verdict).collect();
    let runs = latest.results.runs.iter();
    let runs: Vec<_> = runs.map(|run| run.finding.verdict).collect();
    let tallies = [("node", nodes), ("run", runs)].into_iter();
    let replaced = latest.entries.iter().filter(|entry| !entry.stands);
    Summary {
        headline: headline(latest),
        tallies: tallies
            .filter(|(_, all)| !all.is_empty())
            .map(|(noun, all)| (counted(all.len(), noun), words::tally(all)))
            .collect(),
        actions: Few::of(kinds, MOST_ACTIONS, |kind| action(&kind)),
        sources: Few::of(sources(latest), MOST_SOURCES, |source| source),
        replaced: replaced
            .filter(|entry| entry.finding.verdict > Verdict::Pass)
            .count(),
    }
}

pub fn headline(latest: &LatestResults) -> String {
    let worst = latest.current();
    let worst = worst.filter(|entry| entry.finding.verdict == latest.verdict);
    let scopes = grouped(worst, |entry| entry.scope);
    let mut who: Vec<String> = scopes.iter().filter_map(|it| how_many(it)).collect();
    let who = match who.pop() {
        Some(last) if who.is_empty() => last,
        Some(last) => format!("{} and {last}", who.join(", ")),
        None => "the fleet".to_owned(),
    };
    let untested = latest.nodes.iter();
    let untested = untested.filter(|it| it.verdict == Verdict::Skip).count();
    match (latest.verdict, scopes.first().map(|scope| scope[0])) {
        (Verdict::Skip, _) => "Nothing was judged".to_owned(),
        (Verdict::Pass, _) if untested == 0 => "No fault found".to_owned(),
        (Verdict::Pass, _) => format!(
            "No fault found, with {} not judged",
            counted(untested, "node")
        ),
        (_, Some(first)) if first.scope == Scope::Fleet => {
            let whole = format!(
                "{}: {}",
                words::of_code(&first.finding.code),
                first.finding.subject
            );
            one_line(whole.trim_end_matches([':', ' ']), 100)
        }
        (Verdict::Fail, _) => format!("{who} failed"),
        (Verdict::Error, _) => format!("No verdict on {who}"),
        (Verdict::Warn, _) => format!("Take a look at {who}"),
    }
}

fn place<'a>(entry: &Entry<'a>) -> &'a str {
    match entry.scope {
        Scope::Fleet => "",
        Scope::Switch => &entry.finding.subject,
        Scope::Node => entry.finding.node.as_deref().unwrap_or_default(),
        Scope::Run | Scope::File => entry.source,
    }
}

/// A count such as "3 nodes", for entries that all have the same scope.
fn how_many(entries: &[&Entry]) -> Option<String> {
    let places: HashSet<&str> = entries.iter().map(|entry| place(entry)).collect();
    match entries[0].scope {
        Scope::Fleet => None,
        Scope::Switch => Some(words::switches(places.len())),
        Scope::Node => Some(counted(places.len(), "node")),
        Scope::Run => Some(counted(entries.len(), "run")),
        Scope::File => Some(counted(places.len(), "file")),
    }
}

fn action<'a>(kind: &[&Entry<'a>]) -> Action<'a> {
    let first = kind[0].finding;
    let shared = kind.iter().all(|it| it.finding.advice == first.advice);
    let case = |entry: &&Entry<'a>| Case {
        place: place(entry),
        fact: match entry.scope {
            Scope::Switch => entry.finding.message.clone(),
            _ => entry.finding.fact(),
        },
        advice: if shared { "" } else { &entry.finding.advice },
    };
    let (open, folded) = kind.split_at(kind.len().min(OPEN_CASES));
    let count = how_many(kind).filter(|_| kind.len() > 1);
    let count = count.map(|count| format!(": {count}"));
    let hostlist = (kind[0].scope == Scope::Node && kind.len() > 1)
        .then(|| hostlist::fold(kind.iter().map(|entry| place(entry))));
    Action {
        verdict: first.verdict,
        title: words::of_code(&first.code) + &count.unwrap_or_default(),
        advice: if shared { &first.advice } else { "" },
        // A long hostlist is left out, not cut: half a list would mislead whoever pastes it.
        hostlist: hostlist.filter(|list| list.len() <= 2000),
        open: open.iter().map(case).collect(),
        folded: Few::of(folded, FOLDED_CASES, case),
    }
}

fn sources<'a>(latest: &LatestResults<'a>) -> Vec<Source<'a>> {
    let sweeps = latest.results.sweeps.iter().rev().map(|sweep| Source {
        kind: "Sweep",
        id: &sweep.id,
        time: words::minute(sweep.started_at),
        extent: format!(
            "{}, {}",
            counted(sweep.members.len(), "node"),
            counted(sweep.trials.len(), "job")
        ),
        verdict: (sweep.members.iter().map(|member| member.verdict))
            .fold(Verdict::of(&sweep.findings), Verdict::max),
    });
    let tests = latest.results.stragglers.iter().rev().map(|test| Source {
        kind: "Straggler test",
        id: &test.id,
        time: words::minute(test.started_at),
        extent: counted(test.heatmaps.len(), "message size"),
        verdict: Verdict::of(&test.findings),
    });
    let mut sources: Vec<Source> = sweeps.chain(tests).collect();
    sources.sort_by(|a, b| b.time.cmp(&a.time));
    sources
}
