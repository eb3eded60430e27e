//! The verdicts that are kept in a job's comment in Slurm, after whatever others have written there.
//!
//! Each reads `[gpuwarden KIND NODE run N: TEXT]`. Only the words before the colon are read back,
//! and in any letter case, since the sacctmgr of Slurm 22.05 stores a comment in lower case.

use std::fmt;
use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::text::one_line;

/// slurmctld refuses a longer comment.
const LONGEST_COMMENT: usize = 1024;
const LONGEST_TEXT: usize = 150;
const START: &str = "[gpuwarden ";

/// The most telling comes last, and is the last to be dropped from a full comment.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    /// The job's own program caused an Xid.
    Program,
    /// The job was kept off a bad node before its script started.
    KeptOff,
    /// The job started although its pre-flight did not pass.
    Preflight,
    /// A fault that may or may not have reached the job.
    Possible,
    /// A fault of the node that is not known to be in its hardware, such as a mount that hangs.
    Node,
    Hardware,
}

impl Kind {
    pub const ALL: [Kind; 6] = [
        Kind::Program,
        Kind::KeptOff,
        Kind::Preflight,
        Kind::Possible,
        Kind::Node,
        Kind::Hardware,
    ];

    pub fn name(self) -> &'static str {
        match self {
            Kind::Program => "program",
            Kind::KeptOff => "kept-off",
            Kind::Preflight => "preflight",
            Kind::Possible => "possible",
            Kind::Node => "node",
            Kind::Hardware => "hardware",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    pub kind: Kind,
    pub node: String,
    /// 1 for the job's first run, and one more after each requeue.
    pub run: u32,
    pub text: String,
}

/// Leaves only what passes unharmed through scontrol, sacctmgr and the accounting database.
fn plain(text: &str, longest: usize) -> String {
    let keep = |c: char| match c {
        '[' => '(',
        ']' => ')',
        _ if c.is_ascii_alphanumeric() || "(),.:;/+-_%".contains(c) => c,
        _ => ' ',
    };
    one_line(&text.chars().map(keep).collect::<String>(), longest)
}

impl Entry {
    pub fn new(kind: Kind, node: &str, restarts: u32, text: &str) -> Entry {
        Entry {
            kind,
            node: plain(node, 64).replace([' ', ':'], "_"),
            run: restarts.saturating_add(1),
            text: plain(text, LONGEST_TEXT),
        }
    }

    /// `inner` is what follows [`START`], up to the closing bracket.
    fn parse(inner: &str) -> Option<Entry> {
        let (head, text) = inner.split_once(':')?;
        let [kind, node, "run", run] = head.split(' ').collect::<Vec<_>>()[..] else {
            return None;
        };
        let kind = Kind::ALL.into_iter().find(|own| own.name() == kind)?;
        let restarts = run.parse::<u32>().ok()?.checked_sub(1)?;
        Some(Entry::new(kind, node, restarts, text))
    }

    pub fn is_same(&self, other: &Entry) -> bool {
        self.to_string().eq_ignore_ascii_case(&other.to_string())
    }

    /// The line that the job's owner reads.
    pub fn sentence(&self) -> String {
        let Entry { node, text, .. } = self;
        match self.kind {
            Kind::Hardware => format!(
                "a hardware fault on {node} hit this job: {text}. The hardware is to blame for that, not your program."
            ),
            Kind::Node => format!(
                "a fault on {node} hit this job: {text}. If the job failed, suspect the node first."
            ),
            Kind::Possible => format!("a fault on {node} may have hit this job: {text}."),
            Kind::Program => format!(
                "this job's own program caused an error on {node}: {text}. That is usually a bug in the program, and that GPU needs no repair."
            ),
            Kind::KeptOff => format!("this job was kept off {node}: {text}."),
            Kind::Preflight => format!("this job's pre-flight did not pass: {text}."),
        }
    }
}

impl fmt::Display for Entry {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (kind, node, run) = (self.kind.name(), &self.node, self.run);
        write!(f, "{START}{kind} {node} run {run}: {}]", self.text)
    }
}

fn places(comment: &str) -> impl Iterator<Item = (Range<usize>, Entry)> {
    comment.match_indices(START).filter_map(|(at, _)| {
        let inner = &comment[at + START.len()..];
        let length = inner
            .find(['[', ']'])
            .filter(|end| inner[*end..].starts_with(']'))?;
        let entry = Entry::parse(&inner[..length])?;
        Some((at..at + START.len() + length + 1, entry))
    })
}

/// Oldest first.
pub fn entries(comment: &str) -> Vec<Entry> {
    places(comment).map(|(_, entry)| entry).collect()
}

pub fn has(comment: &str, entry: &Entry) -> bool {
    places(comment).any(|(_, own)| own.is_same(entry))
}

fn remove(comment: &mut String, place: Range<usize>) {
    let space = usize::from(comment[..place.start].ends_with(' '));
    comment.replace_range(place.start - space..place.end, "");
}

/// The comment with `entry` at its end. To make room, it drops our entries that tell less or are
/// of an earlier run. `None` if that is not enough.
pub fn with(comment: &str, entry: &Entry) -> Option<String> {
    let (mut kept, rank) = (comment.to_owned(), |it: &Entry| (it.kind, it.run));
    loop {
        if let Some(whole) = appended(&kept, &entry.to_string()) {
            return Some(whole);
        }
        let lesser = places(&kept).filter(|(_, own)| rank(own) < rank(entry));
        let (place, _) = lesser.min_by_key(|(_, own)| rank(own))?;
        remove(&mut kept, place);
    }
}

/// `None` if the comment would be too long.
pub fn appended(comment: &str, text: &str) -> Option<String> {
    let space = if comment.is_empty() { "" } else { " " };
    Some(format!("{comment}{space}{text}")).filter(|whole| whole.len() <= LONGEST_COMMENT)
}

/// Whether sacctmgr would store the others' part of the comment as it is. It replaces quotes, and in
/// Slurm 22.05 capital letters too.
pub fn survives_sacctmgr(comment: &str) -> bool {
    let mut theirs = comment.to_owned();
    for (place, _) in Vec::from_iter(places(comment)).into_iter().rev() {
        theirs.replace_range(place, "");
    }
    !theirs.contains(|c: char| c.is_uppercase() || c.is_control() || "\"'\\".contains(c))
}
