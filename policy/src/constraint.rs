//! Slurm's `--constraint` grammar.
//!
//! `&` (or `,`) and `|` have equal precedence and apply strictly from left to right, as
//! sbatch(1) says under "Parentheses": `a|b&c` is `(a|b)&c`, and `a&b|c` is `(a&b)|c`.

use std::iter::Peekable;
use std::str::Chars;

use anyhow::{Result, bail, ensure};

/// The feature that opens the GPU profiling counters.
pub const NVPERF: &str = "nvperf";
/// The feature that opens the CPU's performance counters.
pub const PERF: &str = "perf";
/// The feature that tests a job's nodes before it starts. It changes no setting.
pub const PREFLIGHT: &str = "preflight";
/// The features that change a node's settings.
pub const BUILT_IN: [&str; 2] = [NVPERF, PERF];

/// Slurm itself allows one level of parentheses inside one of brackets.
const DEEPEST: usize = 32;

/// Whether every way to satisfy `expression` names `feature`.
pub fn requests(expression: &str, feature: &str) -> Result<bool> {
    // slurmctld accepts a few malformed expressions. Those must not be an error for a job that does
    // not name this feature.
    if !names(expression).any(|name| name == feature) {
        return Ok(false);
    }
    let mut parser = Parser {
        rest: expression.chars().peekable(),
        feature,
    };
    let required = parser.sequence(0)?;
    match parser.rest.next() {
        None => Ok(required),
        Some(stray) => bail!("unexpected {stray:?}"),
    }
}

/// Every word of an expression, required or not.
pub fn names(expression: &str) -> impl Iterator<Item = &str> {
    expression
        .split(is_punctuation)
        .filter(|name| !name.is_empty())
}

fn is_punctuation(c: char) -> bool {
    "&,|()[]*".contains(c)
}

/// Each rule returns whether the part that it read requires the feature.
struct Parser<'a> {
    rest: Peekable<Chars<'a>>,
    feature: &'a str,
}

impl Parser<'_> {
    fn sequence(&mut self, depth: usize) -> Result<bool> {
        let mut required = self.term(depth)?;
        while let Some(operator) = self.rest.next_if(|c| "&,|".contains(*c)) {
            // slurmctld ignores an operator at the very end.
            if self.rest.peek().is_none() {
                break;
            }
            let next = self.term(depth)?;
            required = match operator {
                '|' => required && next,
                _ => required || next,
            };
        }
        Ok(required)
    }

    fn term(&mut self, depth: usize) -> Result<bool> {
        ensure!(depth <= DEEPEST, "nested more than {DEEPEST} deep");
        let required = match self.rest.next_if(|c| "([".contains(*c)) {
            Some(open) => {
                let close = if open == '(' { ')' } else { ']' };
                let required = self.sequence(depth + 1)?;
                ensure!(self.rest.next() == Some(close), "{open:?} is not closed");
                required
            }
            None => {
                let name = self.word();
                ensure!(!name.is_empty(), "a feature name is missing");
                name == self.feature
            }
        };
        if self.rest.next_if_eq(&'*').is_some() {
            let count = self.word().parse::<u32>();
            ensure!(count.is_ok_and(|n| n > 0), "'*' needs a count above zero");
        }
        Ok(required)
    }

    fn word(&mut self) -> String {
        std::iter::from_fn(|| self.rest.next_if(|c| !is_punctuation(*c))).collect()
    }
}
