//! The lines around a table.
//!
//! Launchers put all sorts of text before a line, and people strip the `#`, so each kind is
//! found by its words, wherever in the line they stand.

use std::sync::{LazyLock, OnceLock};

use regex::{Captures, Regex, RegexSet};

use super::Outcome;
use super::row::Columns;

#[derive(Debug)]
pub(super) enum Line<'a> {
    Version,
    Starting(&'a str),
    /// The `nThread ... validation` line.
    Settings(&'a str),
    Devices,
    Rank(RankLine<'a>),
    Reduced(u64),
    /// The banner of a table that has no out-of-place half.
    InPlaceOnly,
    Columns(Columns),
    OutOfBounds {
        count: u64,
    },
    BitwiseFailed,
    Average {
        busbw: f64,
        failed: bool,
    },
    Concluded,
    Failure(Outcome, &'a str),
}

#[derive(Debug)]
pub(super) struct RankLine<'a> {
    pub rank: u32,
    pub group: u32,
    pub host: &'a str,
    pub device: u32,
    pub model: &'a str,
}

type Reader = for<'a> fn(&Captures<'a>, &'a str) -> Option<Line<'a>>;

fn text<'a>(found: &Captures<'a>, group: usize) -> &'a str {
    found.get(group).map_or("", |part| part.as_str().trim())
}

/// The first that matches wins.
const KINDS: &[(&str, Reader)] = &[
    (r"(\S*\s*(?:Test )?NCCL failure.*)", |c, _| {
        Some(Line::Failure(Outcome::NcclFailure, text(c, 1)))
    }),
    (r"(\S*\s*(?:Test CUDA|Cuda) failure.*)", |c, _| {
        Some(Line::Failure(Outcome::CudaFailure, text(c, 1)))
    }),
    (r"(\S*\s*Test timeout.*)", |c, _| {
        Some(Line::Failure(Outcome::Timeout, text(c, 1)))
    }),
    (r"(Test failure.*)", |c, _| {
        Some(Line::Failure(Outcome::TestFailure, text(c, 1)))
    }),
    (r"nccl-tests version \S+ nccl-headers", |_, _| {
        Some(Line::Version)
    }),
    (r"Collective test starting:\s*([A-Za-z0-9_.+-]+)", |c, _| {
        Some(Line::Starting(text(c, 1)))
    }),
    (r"((?:nThread|nGpus\S*) \d+ .*validation: \d+)", |c, _| {
        Some(Line::Settings(text(c, 1)))
    }),
    (r"Using devices\s*$", |_, _| Some(Line::Devices)),
    (
        r"Rank\s+(\d+)\s+(?:Group\s+(\d+)\s+)?(?:Pid\s+\d+\s+)?on\s+(\S+)\s+device\s+(\d+)\s+\[[^\]]*\]([^\x1b]*)",
        |c, _| {
            Some(Line::Rank(RankLine {
                rank: text(c, 1).parse().ok()?,
                group: text(c, 2).parse().unwrap_or(0),
                host: text(c, 3),
                device: text(c, 4).parse().ok()?,
                model: text(c, 5),
            }))
        },
    ),
    (r"Reducing maxBytes to (\d+)", |c, _| {
        text(c, 1).parse().ok().map(Line::Reduced)
    }),
    (r"in-place", |_, line| {
        (!line.contains("out-of-place")).then_some(Line::InPlaceOnly)
    }),
    (r"((?:size\s+count|bytes\s+N)\s+type\s.*busbw.*)", |c, _| {
        Columns::parse(text(c, 1)).map(Line::Columns)
    }),
    (r"Out of bounds values\s*:\s*(\d+)\s+(OK|FAILED)", |c, _| {
        let count: u64 = text(c, 1).parse().unwrap_or(u64::MAX);
        Some(Line::OutOfBounds {
            count: count.max((text(c, 2) == "FAILED").into()),
        })
    }),
    (r"Bitwise mismatches\s*:\s*\d+\s+FAILED", |_, _| {
        Some(Line::BitwiseFailed)
    }),
    (
        r"Avg bus bandwidth\s*:\s*(-?nan|inf|\d[\d.]*(?:e[+-]\d+)?)\s*(FAILED)?",
        |c, _| {
            Some(Line::Average {
                busbw: text(c, 1).parse().ok()?,
                failed: c.get(2).is_some(),
            })
        },
    ),
    (r"Collective test concluded", |_, _| Some(Line::Concluded)),
];

/// Restricts `\d` to ASCII. Other Unicode digits do not parse as numbers, and are slow to compile.
fn ascii_digits(pattern: &str) -> String {
    pattern.replace(r"\d", "[0-9]")
}

fn compile(pattern: &str) -> Regex {
    Regex::new(&ascii_digits(pattern)).expect("the pattern is valid")
}

static ANY: LazyLock<RegexSet> = LazyLock::new(|| {
    RegexSet::new(KINDS.iter().map(|(pattern, _)| ascii_digits(pattern)))
        .expect("the patterns are valid")
});
static EACH: [OnceLock<Regex>; KINDS.len()] = [const { OnceLock::new() }; KINDS.len()];

impl Line<'_> {
    pub fn read(line: &str) -> Option<Line<'_>> {
        if !ANY.is_match(line) {
            return None;
        }
        let kind = ANY.matches(line).iter().next()?;
        let (pattern, reader) = KINDS[kind];
        reader(
            &EACH[kind].get_or_init(|| compile(pattern)).captures(line)?,
            line,
        )
    }
}

/// The rank that a launcher tagged the line with: `3: `, `[1,3]<stdout>:` or `[3] `.
pub(super) fn label(line: &str) -> Option<u32> {
    static TAG: LazyLock<Regex> =
        LazyLock::new(|| compile(r"^\s*(\d+): |,(\d+)\]<stdout>|^\[(\d+)\]"));
    let found = TAG.captures(line)?;
    found.iter().skip(1).flatten().next()?.as_str().parse().ok()
}

/// What the NCCL library itself logs.
#[derive(Debug)]
pub(super) enum Library<'a> {
    Variable(&'a str, &'a str),
    Warning(&'a str),
    Chatter,
}

/// Splits a line where NCCL's own logging starts. A piece of a row may stand before it.
pub(super) fn split_library(line: &str) -> Option<(&str, Library<'_>)> {
    static LEVEL: LazyLock<Regex> = LazyLock::new(|| compile(r"NCCL (?:INFO|WARN|TRACE|CALL) "));
    let level = LEVEL.find(line)?;
    let message = line[level.end()..].trim();
    let library = if level.as_str() == "NCCL WARN " {
        Library::Warning(message)
    } else if let Some((name, value)) = gpuwarden_policy::nccl::env::announced(message) {
        Library::Variable(name, value)
    } else {
        Library::Chatter
    };
    Some((&line[..level.start()], library))
}
