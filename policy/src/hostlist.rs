//! Slurm hostlists such as `gpu[001-128],login1`.
//!
//! A name is matched without expanding the list, so a list may be of any size. The crates for
//! this expand it, and lose the padding of a range such as `[058-100]`.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;

use anyhow::{Context, Result, ensure};

/// The most names that a list may be expanded to.
const MOST_NAMES: usize = 100_000;
/// The same limit as for a host name in DNS.
const LONGEST_NAME: usize = 253;

enum Piece<'a> {
    Text(&'a str),
    Numbers(Vec<Range>),
}

/// The pieces of each name's pattern. A regular expression here would cost every job's prolog a
/// third of its time, to load its tables and to compile it.
fn patterns(hostlist: &str) -> Result<Vec<Vec<Piece<'_>>>> {
    let invalid = || format!("{hostlist:?} is not a hostlist like \"gpu[001-128],login1\"");
    let is_of_name = |c: char| c.is_ascii_alphanumeric() || "_.-".contains(c);
    let is_separator = |c: char| c == ',' || c.is_whitespace();
    let is_of_list = |c: char| c.is_ascii_digit() || ", -".contains(c);
    let (mut patterns, mut pattern, mut rest) = (Vec::new(), Vec::new(), hostlist);
    while !rest.is_empty() {
        if rest.starts_with(is_separator) {
            patterns.push(std::mem::take(&mut pattern));
            rest = rest.trim_start_matches(is_separator);
        } else if rest.starts_with(is_of_name) {
            let text;
            (text, rest) = rest.split_at(rest.find(|c| !is_of_name(c)).unwrap_or(rest.len()));
            pattern.push(Piece::Text(text));
        } else {
            let list;
            let inside = rest.strip_prefix('[').and_then(|rest| rest.split_once(']'));
            (list, rest) = inside.with_context(invalid)?;
            ensure!(list.chars().all(is_of_list), invalid());
            let ranges: Option<_> = list.split(',').map(Range::parse).collect();
            pattern.push(Piece::Numbers(ranges.with_context(invalid)?));
        }
    }
    patterns.push(pattern);
    patterns.retain(|pattern| !pattern.is_empty());
    Ok(patterns)
}

pub fn contains(hostlist: &str, node: &str) -> Result<bool> {
    // What is left of the name, for each way in which the pieces so far can match it.
    fn after<'a>(left: BTreeSet<&'a str>, piece: &Piece) -> BTreeSet<&'a str> {
        match piece {
            Piece::Text(text) => left
                .iter()
                .filter_map(|name| name.strip_prefix(text))
                .collect(),
            Piece::Numbers(ranges) => ranges
                .iter()
                .flat_map(|range| left.iter().flat_map(|name| range.strip_from(name)))
                .collect(),
        }
    }
    let matches = |pattern: &Vec<Piece>| pattern.iter().fold([node].into(), after).contains("");
    Ok(patterns(hostlist)?.iter().any(matches))
}

pub fn expand(hostlist: &str) -> Result<Vec<String>> {
    let mut all = Vec::new();
    for pattern in patterns(hostlist)? {
        let mut names = vec![String::new()];
        for piece in &pattern {
            let ends: Vec<String> = match piece {
                Piece::Text(text) => vec![text.to_string()],
                Piece::Numbers(ranges) => ranges
                    .iter()
                    .flat_map(Range::names)
                    .take(MOST_NAMES + 1)
                    .collect(),
            };
            ensure!(
                all.len() + names.len() * ends.len() <= MOST_NAMES,
                "the hostlist has more than {MOST_NAMES} names"
            );
            let longest = |names: &[String]| names.iter().map(String::len).max().unwrap_or(0);
            ensure!(
                longest(&names) + longest(&ends) <= LONGEST_NAME,
                "the hostlist has a name of more than {LONGEST_NAME} characters"
            );
            if let [end] = &ends[..] {
                names.iter_mut().for_each(|name| name.push_str(end));
                continue;
            }
            names = names
                .iter()
                .flat_map(|name| ends.iter().map(move |end| format!("{name}{end}")))
                .collect();
        }
        all.extend(names);
    }
    Ok(all)
}

/// A name's stem and the number that ends it. This sorts `n2` before `n10`.
pub fn stem_and_number(name: &str) -> (&str, Option<u64>) {
    let stem = name.trim_end_matches(|c: char| c.is_ascii_digit());
    name[stem.len()..]
        .parse()
        .map_or((name, None), |number| (stem, Some(number)))
}

/// The names as a hostlist.
pub fn fold(names: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    let mut stems = BTreeMap::<(String, bool), BTreeSet<(usize, u64)>>::new();
    for name in names {
        let (stem, number) = stem_and_number(name.as_ref());
        let width = name.as_ref().len() - stem.len();
        stems
            .entry((stem.to_owned(), number.is_some()))
            .or_default()
            .extend(number.map(|number| (width, number)));
    }
    let pattern = |((stem, _), numbers): ((String, bool), BTreeSet<(usize, u64)>)| {
        let mut ranges: Vec<Range> = Vec::new();
        for &(width, number) in &numbers {
            match ranges.last_mut() {
                Some(last)
                    if last.numbers.end().checked_add(1) == Some(number)
                        && last.name(number).len() == width =>
                {
                    last.numbers = *last.numbers.start()..=number;
                }
                _ => ranges.push(Range {
                    numbers: number..=number,
                    width,
                }),
            }
        }
        let text = |range: &Range| match range.numbers.clone().into_inner() {
            (first, last) if first == last => range.name(first),
            (first, last) => format!("{}-{}", range.name(first), range.name(last)),
        };
        let list = ranges.iter().map(text).collect::<Vec<_>>().join(",");
        if numbers.len() > 1 {
            format!("{stem}[{list}]")
        } else {
            stem + &list
        }
    };
    stems.into_iter().map(pattern).collect::<Vec<_>>().join(",")
}

struct Range {
    numbers: RangeInclusive<u64>,
    /// Every number is padded to the width of the first.
    width: usize,
}

impl Range {
    fn parse(text: &str) -> Option<Range> {
        let (first, last) = text.split_once('-').unwrap_or((text, text));
        let numbers = first.trim().parse().ok()?..=last.trim().parse().ok()?;
        let width = first.trim().len();
        (!numbers.is_empty() && width <= 20).then_some(Range { numbers, width })
    }

    fn name(&self, number: u64) -> String {
        format!("{number:0width$}", width = self.width)
    }

    fn names(&self) -> impl Iterator<Item = String> {
        self.numbers.clone().map(|number| self.name(number))
    }

    fn strip_from<'a>(&self, name: &'a str) -> impl Iterator<Item = &'a str> {
        (1..=20).filter_map(move |length| {
            let (digits, rest) = name.split_at_checked(length)?;
            let number = digits.parse().ok()?;
            (self.numbers.contains(&number) && self.name(number) == digits).then_some(rest)
        })
    }
}
