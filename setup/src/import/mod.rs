//! Other tools' configs as ours. These are pure functions of a file's text.

pub mod chs;
pub mod cloudai;
pub mod nhc;
mod remainder;

use std::collections::HashSet;

use anyhow::{Result, bail, ensure};
use gpuwarden_fleet::{SECTIONS, stragglers};
use gpuwarden_host::config::LARGEST_FILE;
use gpuwarden_policy::config::{Section, Settings, Source};
use gpuwarden_policy::finding::{Finding, Verdict};
use toml::{Table, Value};

use crate::config::audit;

pub struct Imported {
    /// TOML that passes `config check`. It is empty if nothing had an equivalent.
    pub config: String,
    /// A note for everything that was changed or left out.
    pub notes: Vec<Finding>,
}

/// What became of a part of the input.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Fate {
    NotImported,
    Changed,
    /// gpuwarden does that without being told.
    BuiltIn,
}

#[derive(Default)]
struct Draft {
    table: Table,
    notes: Vec<Finding>,
    noted: HashSet<(String, String)>,
}

/// `value` under the tables that `key` names.
fn nested(key: &[&str], value: impl Into<Value>) -> Table {
    let mut table = Table::new();
    put(&mut table, key, value.into());
    table
}

fn put(table: &mut Table, key: &[&str], value: Value) {
    match key {
        [] => {}
        [last] => drop(table.insert(last.to_string(), value)),
        [first, rest @ ..] => {
            if let Value::Table(inner) = table.entry(*first).or_insert(Table::new().into()) {
                put(inner, rest, value);
            }
        }
    }
}

/// Checks every key of a config that is not complete yet, with the config's own parser.
fn check_keys(table: &Table) -> Result<()> {
    let core = table
        .clone()
        .try_into::<Settings>()
        .map_err(anyhow::Error::from);
    let checked = core.and_then(|_| SECTIONS.iter().try_for_each(|kind| kind.check_keys(table)));
    checked.or_else(|error| bail!("{}", error.downcast::<toml::de::Error>()?.message()))
}

/// Checks every key as [`check_keys`] does, and returns one section.
fn parsed<T: Section>(table: &Table) -> Result<T> {
    check_keys(table)?;
    Ok(table
        .get(T::KEY)
        .cloned()
        .map(Value::try_into)
        .transpose()?
        .unwrap_or_default())
}

impl Draft {
    fn note(&mut self, fate: Fate, subject: &str, why: &str) {
        let code = match fate {
            Fate::NotImported => "not-imported",
            Fate::Changed => "changed",
            Fate::BuiltIn => "built-in",
        };
        if self.noted.insert((subject.to_owned(), why.to_owned())) {
            self.notes
                .push(Finding::new("import", Verdict::Skip, code, why).about(subject));
        }
    }

    /// Sets a key. If the config would refuse the value, or the key already has another, it adds a
    /// note on `subject` instead.
    fn set(&mut self, subject: &str, key: &[&str], value: impl Into<Value>) {
        let value = value.into();
        let mut tables = key.iter().skip(1);
        let earlier = self
            .table
            .get(key[0])
            .and_then(|top| tables.try_fold(top, |table, name| table.get(*name)));
        // The straggler test's keys limit each other, so they are validated together.
        let siblings = self.table.get("stragglers").cloned();
        let mut trial = siblings.map_or_else(Table::new, |keys| nested(&["stragglers"], keys));
        put(&mut trial, key, value.clone());
        match parsed::<stragglers::Settings>(&trial).and_then(|settings| settings.require_sound()) {
            Ok(_) if earlier.is_some_and(|earlier| *earlier != value) => {
                let why = format!("the file has already set {} otherwise", key.join("."));
                self.note(Fate::NotImported, subject, &why);
            }
            Ok(_) => put(&mut self.table, key, value),
            Err(error) => self.note(Fate::NotImported, subject, &error.to_string()),
        }
    }

    /// Writes the config. One that can fail a node starts in dry run, since the imported file may
    /// not match every node.
    fn finish(mut self, tool: &str) -> Result<Imported> {
        if self.table.is_empty() {
            let nothing = "nothing in it has an equivalent, so there is no config";
            self.notes.push(Finding::new(
                "import",
                Verdict::Error,
                "nothing-imported",
                nothing,
            ));
            return Ok(Imported {
                config: String::new(),
                notes: self.notes,
            });
        }
        let mut text = format!("# Imported from {tool}.\n");
        if self.table.keys().any(|key| key != "bench") {
            text += "# Remove drain.dry_run once `gpuwarden check` passes on the healthy nodes.\n";
            put(&mut self.table, &["drain", "dry_run"], true.into());
        }
        if (self.table.get("drain")).is_some_and(|keys| keys.get("fail_on").is_some()) {
            text += "# drain.fail_on replaces any such list in an earlier file, so join the two.\n";
        }
        text += &format!("\n{}", toml::to_string(&self.table)?);
        ensure!(
            text.len() as u64 <= LARGEST_FILE,
            "the result is too large for one config file; import it in parts"
        );
        let source = Source {
            name: "the result".into(),
            text,
        };
        let findings = audit::audit(std::slice::from_ref(&source));
        if let Some(fault) = findings
            .iter()
            .find(|finding| finding.verdict > Verdict::Pass)
        {
            bail!("the result would not pass `config check`: {}", fault.fact());
        }
        Ok(Imported {
            config: source.text,
            notes: self.notes,
        })
    }
}
