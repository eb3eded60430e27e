//! The syntax that slurm.conf, gres.conf and cgroup.conf share.

use std::sync::LazyLock;

use regex::Regex;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Line {
    Include(String),
    Pairs(Pairs),
}

/// The `Key=value` words of one line, with the keys in lower case.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pairs(pub Vec<(String, String)>);

impl Pairs {
    pub fn get(&self, key: &str) -> Option<&str> {
        let found = self
            .0
            .iter()
            .rfind(|(own, _)| own.eq_ignore_ascii_case(key));
        found.map(|(_, value)| value.as_str())
    }
}

pub fn lines(text: &str) -> Vec<Line> {
    let (mut all, mut joined) = (Vec::new(), String::new());
    for physical in text.trim_start_matches('\u{feff}').lines() {
        if !append(&mut joined, physical) {
            all.extend(parse(&std::mem::take(&mut joined)));
        }
    }
    all.extend(parse(&joined));
    all
}

/// Adds a line without its comment and its escapes. Returns whether the next one continues it.
fn append(joined: &mut String, physical: &str) -> bool {
    let mut rest = physical.chars();
    while let Some(c) = rest.next().filter(|c| *c != '#') {
        if c != '\\' {
            joined.push(c);
            continue;
        }
        let after = rest.as_str();
        let next_word = after.trim_start();
        if next_word.is_empty() || (next_word.starts_with('#') && !after.starts_with('#')) {
            return true;
        }
        joined.extend(rest.next());
    }
    false
}

fn parse(line: &str) -> Option<Line> {
    static PAIR: LazyLock<Regex> = LazyLock::new(|| {
        Regex::new(r#"([A-Za-z0-9_.]+)\s*[-*+/]?=\s*(?:"([^"]*)"|(\S+))"#)
            .expect("the pattern is valid")
    });
    let mut words = line.split_whitespace();
    if words.next()?.eq_ignore_ascii_case("include") {
        return words.next().map(|file| Line::Include(file.to_owned()));
    }
    let pair = |found: regex::Captures| {
        let value = found.get(2).or(found.get(3))?.as_str();
        Some((found[1].to_lowercase(), value.to_owned()))
    };
    let pairs: Vec<_> = PAIR.captures_iter(line).filter_map(pair).collect();
    (!pairs.is_empty()).then_some(Line::Pairs(Pairs(pairs)))
}
