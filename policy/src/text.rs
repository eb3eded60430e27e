//! Wording shared by messages, and the one place where outside text is made safe to show.

use std::time::{Duration, UNIX_EPOCH};

/// `text` as a single printable line of at most `max_chars` characters.
///
/// Slurm stores newlines in a drain reason and terminals obey escape codes, so whatever came
/// from a log, a job or a process name passes through here.
pub fn one_line(text: &str, max_chars: usize) -> String {
    let separates = |c: char| {
        let sets_direction = matches!(c, '\u{61c}' | '\u{200e}' | '\u{200f}' | '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        c.is_whitespace() || c.is_control() || sets_direction
    };
    let words: Vec<&str> = text.split(separates).filter(|w| !w.is_empty()).collect();
    let line = words.join(" ");
    if line.chars().count() <= max_chars {
        return line;
    }
    let kept = line.chars().take(max_chars.saturating_sub(3));
    kept.chain("...".chars()).take(max_chars).collect()
}

/// The candidate that is spelled most like `word`.
pub fn nearest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = one_line(word, 100).to_lowercase();
    let likeness = |candidate: &str| strsim::jaro_winkler(&word, &candidate.to_lowercase());
    candidates
        .into_iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
}

/// "1 node", "2 nodes".
pub fn counted(count: impl TryInto<u64>, noun: &str) -> String {
    match count.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        count => format!("{count} {noun}s"),
    }
}

/// Seconds since 1970 as "2026-01-31T12:00:00Z".
pub fn timestamp(seconds: u64) -> String {
    const YEAR_9999: u64 = 253_370_764_800;
    let time = UNIX_EPOCH + Duration::from_secs(seconds.min(YEAR_9999));
    humantime::format_rfc3339_seconds(time).to_string()
}

/// "40 s ago", "12 min ago", "3 h ago" or "9 days ago".
pub fn ago(time: u64, now: u64) -> String {
    format!("{} ago", lasting(now.saturating_sub(time)))
}

/// "40 s", "12 min", "3 h" or "9 days".
pub fn lasting(seconds: u64) -> String {
    match seconds {
        ..120 => format!("{seconds} s"),
        120..7200 => format!("{} min", seconds / 60),
        7200..172_800 => format!("{} h", seconds / 3600),
        _ => format!("{} days", seconds / 86_400),
    }
}

/// The value of `key` in a line of `scontrol show`.
pub fn field<'a>(line: &'a str, key: &str) -> Option<&'a str> {
    let value = line
        .split_whitespace()
        .find_map(|word| word.strip_prefix(key)?.strip_prefix('='));
    value.filter(|value| *value != "(null)")
}

/// The different values among those of a node's parts, in order, as "a + b". `None` if there is none.
pub fn distinct(values: impl IntoIterator<Item = String>) -> Option<String> {
    let values =
        std::collections::BTreeSet::from_iter(values.into_iter().filter(|it| !it.is_empty()));
    (!values.is_empty()).then(|| one_line(&Vec::from_iter(values).join(" + "), 80))
}
