//! How the config and `snooze` pick out findings.

use std::fmt;
use std::str::FromStr;

use anyhow::{Error, Result, ensure};
use serde::{Serialize, Serializer};

use crate::finding::{Check, Finding};
use crate::text::one_line;
use crate::units::deserialize_from_str;

/// `CHECK`, or `CHECK:WORD` for its findings with that code or subject.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Selector {
    pub check: Check,
    pub word: Option<String>,
}

impl Selector {
    pub fn matches(&self, finding: &Finding) -> bool {
        let names_it = |word: &String| {
            // "rdma3 (mlx5_3)" goes by either of its names.
            let parts = finding.subject.split(['(', ')']).map(str::trim);
            let mut names = parts.chain([&*finding.code, &*finding.subject]);
            names.any(|name| name.eq_ignore_ascii_case(word))
        };
        finding.check == self.check.name() && self.word.as_ref().is_none_or(names_it)
    }
}

impl FromStr for Selector {
    type Err = Error;

    fn from_str(text: &str) -> Result<Selector> {
        let (check, word) = match text.split_once(':') {
            Some((check, word)) => (check, Some(one_line(word, 300))),
            None => (text, None),
        };
        ensure!(
            word.as_deref() != Some(""),
            "{text:?} needs a code or a subject after the colon"
        );
        let check = check.parse()?;
        Ok(Selector { check, word })
    }
}

impl fmt::Display for Selector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.check.name())?;
        self.word.iter().try_for_each(|word| write!(f, ":{word}"))
    }
}

impl Serialize for Selector {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

deserialize_from_str!(Selector);
