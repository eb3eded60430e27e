//! How the page writes figures, times and names.

use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::text::{counted, timestamp};

use crate::sweep::Member;

// These are methods because a template holds its values behind any number of references.

pub trait Sign {
    /// What tells verdicts apart without colour.
    fn sign(&self) -> char;
}

impl Sign for Verdict {
    fn sign(&self) -> char {
        match self {
            Verdict::Fail => '×',
            Verdict::Error => '?',
            Verdict::Warn => '!',
            Verdict::Pass => '✓',
            Verdict::Skip => '–',
        }
    }
}

pub trait Figure {
    /// Rounded down, so that a figure under its limit never reads as equal to it.
    fn figure(&self) -> String;
}

impl Figure for f64 {
    fn figure(&self) -> String {
        let down = |scale: f64| (self * scale + 1e-9).floor() / scale;
        match self.abs() {
            ..10.0 => format!("{:.2}", down(100.0)),
            ..1e6 => format!("{:.1}", down(10.0)),
            _ => format!("{self:.1e}"),
        }
    }
}

pub trait Count {
    fn counted(&self, noun: &str) -> String;
}

impl Count for usize {
    fn counted(&self, noun: &str) -> String {
        counted(*self, noun)
    }
}

/// "2026-01-31 12:00 UTC".
pub fn minute(seconds: u64) -> String {
    format!("{} UTC", timestamp(seconds)[..16].replace('T', " "))
}

/// "Below limit".
pub fn of_code(code: &str) -> String {
    let spelled = |word: &str| match word {
        "cuda" | "ecc" | "gpu" | "mpi" | "nccl" | "nvls" => word.to_uppercase(),
        _ => word.to_owned(),
    };
    let mut words = Vec::from_iter(code.split('-').map(spelled)).join(" ");
    if let Some(initial) = words.get_mut(..1) {
        initial.make_ascii_uppercase();
    }
    words
}

pub fn switches(count: usize) -> String {
    format!("{count} switch{}", if count == 1 { "" } else { "es" })
}

/// "all_gather on a3-ultragpu-8g nodes": what must be the same for figures to be compared.
pub fn test_of(member: &Member) -> String {
    let collective = member.collective.map(|it| it.to_string());
    let collective = collective.as_deref().unwrap_or("Bandwidth");
    match &member.machine {
        Some(machine) => format!("{collective} on {machine} nodes"),
        None => format!("{collective} on nodes with no profile"),
    }
}

/// A count for each verdict that occurs, the worst first.
pub fn tally(verdicts: impl IntoIterator<Item = Verdict>) -> Vec<(Verdict, usize)> {
    let mut counts = std::collections::BTreeMap::new();
    for verdict in verdicts {
        *counts.entry(verdict).or_default() += 1;
    }
    let mut counts: Vec<_> = counts.into_iter().rev().collect();
    counts.sort_by_key(|(verdict, _)| *verdict == Verdict::Pass);
    counts
}
