//! The firmware's description of the machine, as dmidecode prints it.

use std::collections::BTreeMap;

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};

use super::{Patterns, cannot_tell, finding};

/// The key of `host.dmi` that stands for every record.
pub const ANY: &str = "any";

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Record {
    /// Such as `0x1100`.
    pub handle: String,
    /// Such as `17`.
    pub kind: String,
    /// Such as `Memory Device`.
    pub title: String,
    /// Each line behind the headings above it: `Memory Device: Speed: 4800 MT/s`.
    pub lines: Vec<String>,
}

pub fn parse(dmidecode: &str) -> Vec<Record> {
    let (mut records, mut headings) = (Vec::<Record>::new(), Vec::<&str>::new());
    for line in dmidecode.lines().filter(|line| !line.trim().is_empty()) {
        let start = line.strip_prefix("Handle ");
        if let Some((handle, rest)) = start.and_then(|rest| rest.split_once(", DMI type ")) {
            records.push(Record {
                handle: handle.to_owned(),
                kind: rest.split(',').next().unwrap_or_default().to_owned(),
                ..Record::default()
            });
            headings.clear();
        } else if let Some(record) = records.last_mut() {
            let text = line.trim_start_matches(['\t', ' ']);
            let depth = line.len() - text.len();
            headings.truncate(depth);
            match depth {
                0 => record.title = text.trim().to_owned(),
                _ => record
                    .lines
                    .push(format!("{}: {text}", headings.join(": "))),
            }
            headings.push(text.strip_suffix(':').unwrap_or(text));
        }
    }
    records
}

/// A key of `wanted` chooses records by their title, type or handle.
pub fn judge(wanted: &BTreeMap<String, Patterns>, records: &[Record]) -> Vec<Finding> {
    const ADVICE: Advice = Advice::hardware(
        Remedy::None,
        "See dmidecode. Update the firmware or fit the right part, or correct host.dmi.",
    );
    if records.is_empty() {
        let advice = Advice::config("This machine has no DMI data, so remove host.dmi for it.");
        return vec![cannot_tell("dmidecode printed no records", advice).about("DMI data")];
    }
    let judge = |(key, patterns): (&String, &Patterns)| {
        let is_chosen = |record: &&Record| {
            let names = [ANY, &record.title, &record.kind, &record.handle];
            names.iter().any(|name| name.eq_ignore_ascii_case(key))
        };
        let lines = records.iter().filter(is_chosen).flat_map(|r| &r.lines);
        let found = match patterns.complaint(lines.map(String::as_str)) {
            Some(what) => {
                finding(Verdict::Fail, "dmi-wrong", format!("has {what}")).diagnose(ADVICE)
            }
            None => finding(Verdict::Pass, "dmi-ok", "is as expected"),
        };
        found.about(match &**key {
            ANY => "DMI data".to_owned(),
            _ => format!("DMI {key}"),
        })
    };
    let listed = wanted.iter().filter(|(_, patterns)| !patterns.is_empty());
    listed.map(judge).collect()
}
