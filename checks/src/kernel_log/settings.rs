//! The `[kernel_log]` section of the config.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use gpuwarden_policy::config::Section;
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::text::nearest;
use gpuwarden_policy::units::Span;
use serde::{Deserialize, Serialize};

use super::event::{Class, Event};
use super::{host, mlx5, nvrm, pcie};

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    #[serde(skip_serializing)]
    codes: BTreeMap<Code, Treatment>,
    /// A fault that is older than this when first read may have been repaired, and only warns.
    pub max_age: Span,
}

impl Default for Settings {
    fn default() -> Self {
        Settings {
            codes: BTreeMap::new(),
            max_age: Span::secs(3600),
        }
    }
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Treatment {
    Fail,
    Warn,
    Ignore,
}

impl Settings {
    pub(super) fn verdict(&self, event: &Event) -> Verdict {
        let treatment = self.codes.get(&Code(event.code.clone()));
        match treatment.filter(|_| event.class != Class::Relief) {
            Some(Treatment::Fail) => Verdict::Fail,
            Some(Treatment::Warn) => Verdict::Warn,
            Some(Treatment::Ignore) => Verdict::Pass,
            None => event.class.verdict(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
struct Code(String);

/// The ranges are wider than the catalogs, so that a site can give a verdict to a newer driver's code.
const NUMBERED: [(&str, RangeInclusive<u32>); 2] = [("xid", 1..=255), ("sxid", 10_000..=39_999)];

impl TryFrom<String> for Code {
    type Error = String;

    fn try_from(code: String) -> Result<Code, String> {
        let closest = closest_code(&code);
        if closest == code {
            return Ok(Code(code));
        }
        Err(format!(
            "{code:?} is not a kernel-log code; did you mean {closest:?}?"
        ))
    }
}

fn closest_code(word: &str) -> String {
    let number = word
        .trim_start_matches(|c: char| !c.is_ascii_digit())
        .parse()
        .ok();
    let mut candidates = Vec::new();
    for (family, numbers) in NUMBERED {
        match number {
            Some(number) if numbers.contains(&number) => return format!("{family}-{number}"),
            // The likeliest slip is a digit too many or too few.
            Some(number) => {
                let near = [number / 10, number.saturating_mul(10)];
                let valid = near.into_iter().find(|near| numbers.contains(near));
                let near = valid.unwrap_or(number.clamp(*numbers.start(), *numbers.end()));
                candidates.push(format!("{family}-{near}"));
            }
            None => candidates.push(format!("{family}-{}", numbers.start())),
        }
    }
    let named = [&nvrm::KINDS[..], &pcie::KINDS, &mlx5::KINDS, &host::KINDS].concat();
    candidates.extend(named.iter().map(|kind| kind.code.to_owned()));
    let closest = nearest(word, candidates.iter().map(String::as_str));
    closest.unwrap_or_default().to_owned()
}

impl Section for Settings {
    const KEY: &str = "kernel_log";
}
