//! Patterns for text: a wildcard pattern or a `/regular expression/`, which a leading `!` negates.

use std::fmt;

use regex::bytes::{Regex, RegexBuilder};
use serde::{Deserialize, Deserializer, Serialize};

/// This and [`Patterns::MOST`] exist because a path's patterns reach the child in one argument.
const LONGEST: usize = 500;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(try_from = "String", into = "String")]
pub struct Pattern {
    written: String,
    matcher: Matcher,
}

#[derive(Clone, Debug)]
enum Matcher {
    /// With its longest plain text, which rules out most lines of a large file far more quickly.
    Wildcards(glob::Pattern, String),
    Regex(Regex),
}

impl TryFrom<String> for Pattern {
    type Error = String;

    fn try_from(written: String) -> Result<Self, String> {
        if written.len() > LONGEST {
            return Err(format!("a pattern has {LONGEST} bytes at most"));
        }
        let body = written.strip_prefix('!').unwrap_or(&written);
        let matcher = match body.strip_prefix('/').and_then(|b| b.strip_suffix('/')) {
            Some(regex) => regular(regex).ok_or("is not a regular expression"),
            None => wildcards(body).ok_or("is not a pattern of *, ? and [a-z]"),
        };
        let matcher = matcher.map_err(|why| format!("{written:?} {why}"))?;
        Ok(Pattern { written, matcher })
    }
}

fn regular(regex: &str) -> Option<Matcher> {
    // Most expressions are plain text, and compiling one takes longer than the check that uses it.
    let (start, text) = regex.strip_prefix('^').map_or(("*", regex), |t| ("", t));
    let (end, text) = text.strip_suffix('$').map_or(("*", text), |t| ("", t));
    if !text.contains(|c| "\\.^$|?*+()[]{}".contains(c)) {
        return wildcards(&format!("{start}{text}{end}"));
    }
    let compiled = RegexBuilder::new(regex).unicode(false).build();
    compiled.ok().map(Matcher::Regex)
}

/// Respells a shell's pattern for the glob crate, which has no `\` or `[^`, and its own idea of `**`.
fn wildcards(pattern: &str) -> Option<Matcher> {
    let (mut spelt, mut chars) = (String::new(), pattern.chars().peekable());
    let (mut plain, mut longest) = (String::new(), String::new());
    while let Some(c) = chars.next() {
        match "\\*?[".contains(c) {
            true => plain.clear(),
            false => plain.push(c),
        }
        if plain.len() > longest.len() {
            longest.clone_from(&plain);
        }
        match c {
            '\\' => spelt += &glob::Pattern::escape(&chars.next()?.to_string()),
            '*' if spelt.ends_with('*') => {}
            '[' => {
                spelt.push('[');
                spelt.extend(chars.next_if(|c| "^!".contains(*c)).map(|_| '!'));
                spelt.extend(chars.next_if_eq(&']'));
                let set = String::from_iter(std::iter::from_fn(|| chars.next_if(|c| *c != ']')));
                if set.contains("[:") || set.contains('\\') {
                    return None;
                }
                spelt += &set;
                spelt.push(chars.next()?);
            }
            _ => spelt.push(c),
        }
    }
    Some(Matcher::Wildcards(
        glob::Pattern::new(&spelt).ok()?,
        longest,
    ))
}

impl From<Pattern> for String {
    fn from(pattern: Pattern) -> String {
        pattern.written
    }
}

impl fmt::Display for Pattern {
    /// Without its `!`, which a message puts in words.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let body = self.written.strip_prefix('!').unwrap_or(&self.written);
        write!(f, "\"{body}\"")
    }
}

impl Pattern {
    pub fn is_negated(&self) -> bool {
        self.written.starts_with('!')
    }

    /// Whether the text matches, leaving any `!` aside.
    pub fn finds(&self, text: &str) -> bool {
        match &self.matcher {
            Matcher::Wildcards(pattern, plain) => text.contains(plain) && pattern.matches(text),
            Matcher::Regex(regex) => regex.is_match(text.as_bytes()),
        }
    }
}

/// One pattern or a list. Each must match some line, and a negated one must match none.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Patterns(pub Vec<Pattern>);

impl<'de> Deserialize<'de> for Patterns {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a pattern or a list of patterns")]
        enum Written {
            One(String),
            Several(Vec<String>),
        }
        let all = match Written::deserialize(input)? {
            Written::One(pattern) => Ok(vec![pattern]),
            Written::Several(all) if all.len() <= Patterns::MOST => Ok(all),
            Written::Several(_) => Err(format!("a list has {} patterns at most", Patterns::MOST)),
        };
        all.and_then(|all| all.into_iter().map(Pattern::try_from).collect())
            .map(Patterns)
            .map_err(serde::de::Error::custom)
    }
}

impl Patterns {
    pub const MOST: usize = 50;

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// The first pattern that does not hold.
    pub fn unmet<'t>(&self, lines: impl Iterator<Item = &'t str> + Clone) -> Option<&Pattern> {
        let is_found = |pattern: &Pattern| lines.clone().any(|line| pattern.finds(line));
        self.0.iter().find(|p| is_found(p) == p.is_negated())
    }

    /// What is wrong with the lines, such as `no line that matches "a*"`. It quotes no line, since
    /// a file may be secret and every user can read a drain reason.
    pub fn complaint<'t>(&self, lines: impl Iterator<Item = &'t str> + Clone) -> Option<String> {
        let pattern = self.unmet(lines)?;
        let article = if pattern.is_negated() { "a" } else { "no" };
        Some(format!("{article} line that matches {pattern}"))
    }
}
