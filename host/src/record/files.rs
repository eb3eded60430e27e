//! The two files of a node's state.
//!
//! health.json has the record, and is written only when that changes. watch.json is in /run and has
//! what every run changes, so a healthy run writes nothing to a disk. While the usual place of
//! either is full, a spare copy beside the other takes over.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::{Path, PathBuf};

use anyhow::{Error, Result};
use gpuwarden_policy::paths::{ALL_CLEAR, HISTORY_DIR, PUBLIC_DIR};
use gpuwarden_policy::record::version_1::{self, Boot};
use gpuwarden_policy::record::{Latest, Record};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::{log, node, store};

#[derive(Clone, Debug, Default)]
pub struct State {
    pub record: Record,
    pub watch: Watch,
}

/// What lasts until the node reboots.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Watch {
    boot_id: String,
    /// In memory these are the record's `passive`.
    latest: BTreeMap<String, Latest>,
    /// What each passive check leaves for its next run, such as its place in the kernel log.
    pub memory: serde_json::Value,
    /// The names of the constraints and sidecars of each lease, for readers who are not root.
    pub leases: Option<Vec<Vec<String>>>,
    /// Set when a job's hook has written this file since the last health check, whose time is
    /// otherwise the file's. It is 0 if there has been none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_health_check: Option<u64>,
    /// The open faults for which Slurm has been asked which jobs are on the node.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub jobs_listed_for: Vec<String>,
}

const WATCH_FORMAT: u32 = 1;

/// Of two copies, the one with the higher generation is the newer.
#[derive(Serialize, Deserialize)]
struct Copy<T> {
    #[serde(default)]
    generation: u64,
    #[serde(flatten)]
    value: T,
}

pub(super) struct Places {
    pub usual: PathBuf,
    pub spare: PathBuf,
    generation: u64,
}

impl Places {
    fn new(name: &str, usual: &str, spare: &str) -> Places {
        Places {
            usual: Path::new(usual).join(format!("{name}.json")),
            spare: Path::new(spare).join(format!("{name}.spare.json")),
            generation: 0,
        }
    }

    pub fn of_record() -> Places {
        Places::new("health", HISTORY_DIR, PUBLIC_DIR)
    }

    pub fn of_watch() -> Places {
        Places::new("watch", PUBLIC_DIR, HISTORY_DIR)
    }

    fn read<T>(
        &mut self,
        parse: impl Fn(&[u8]) -> Result<Option<Copy<T>>>,
        may_set_aside: bool,
        errors: &mut Vec<Error>,
    ) -> Option<T> {
        let copies = [&self.usual, &self.spare].into_iter().filter_map(|path| {
            let found = store::read_with(path, &parse).map_err(|error| match may_set_aside {
                true => errors.push(store::set_aside(path, error)),
                false => errors.push(error),
            });
            found.ok()?.flatten()
        });
        let newest = copies.max_by_key(|copy| copy.generation)?;
        self.generation = newest.generation;
        Some(newest.value)
    }

    fn write(&mut self, format: u32, value: &impl Serialize) -> Result<()> {
        self.generation += 1;
        let copy = Copy {
            generation: self.generation,
            value,
        };
        match store::write(&self.usual, format, &copy) {
            Ok(()) => _ = store::remove(&self.spare),
            Err(error) => store::write(&self.spare, format, &copy).map_err(|spare| {
                log::error(spare);
                error
            })?,
        }
        Ok(())
    }
}

enum StoredRecord {
    Present(Box<Record>),
    Version1(version_1::History),
}

fn parse_as<T: DeserializeOwned, U>(
    bytes: &[u8],
    format: u32,
    wrap: fn(T) -> U,
) -> Result<Option<Copy<U>>> {
    let Copy { generation, value } = store::parse(bytes, format)?;
    Ok(Some(Copy {
        generation,
        value: wrap(value),
    }))
}

fn parse_record(bytes: &[u8]) -> Result<Option<Copy<StoredRecord>>> {
    match store::format_of(bytes)? {
        1 => parse_as(bytes, 1, StoredRecord::Version1),
        _ => parse_as(bytes, Record::FORMAT, StoredRecord::Present),
    }
}

pub(super) struct Files {
    record: Places,
    watch: Places,
    /// The record as it was last read or written.
    stored: Option<String>,
}

impl Files {
    /// With `may_set_aside`, a file that cannot be read is renamed, so that it is not overwritten.
    pub fn read(may_set_aside: bool) -> (Files, State, Vec<Error>) {
        let (mut record, mut watch) = (Places::of_record(), Places::of_watch());
        let (boot_id, mut errors) = (node::boot_id(), Vec::new());
        let of_this_boot = |bytes: &[u8]| {
            let copy: Copy<Watch> = store::parse(bytes, WATCH_FORMAT)?;
            Ok(Some(copy).filter(|copy| copy.value.boot_id == boot_id))
        };
        let mut in_run = watch
            .read(of_this_boot, may_set_aside, &mut errors)
            .unwrap_or_default();
        let mut stored = None;
        let mut found = match record.read(parse_record, may_set_aside, &mut errors) {
            Some(StoredRecord::Present(record)) => {
                stored = serde_json::to_string(&record).ok();
                *record
            }
            Some(StoredRecord::Version1(history)) => migrate(Some(history), &watch.usual, &boot_id),
            None => migrate(None, &watch.usual, &boot_id),
        };
        found.passive = std::mem::take(&mut in_run.latest);
        let state = State {
            record: found,
            watch: in_run,
        };
        (
            Files {
                record,
                watch,
                stored,
            },
            state,
            errors,
        )
    }

    pub fn write_record(&mut self, record: &Record) -> Result<()> {
        if !is_clear(record) {
            _ = store::remove(Path::new(ALL_CLEAR));
        }
        let text = Some(serde_json::to_string(record)?);
        // A spare copy in /run would not outlast a reboot, so it moves back as soon as it can.
        if text != self.stored || self.record.spare.exists() {
            self.record.write(Record::FORMAT, record)?;
            self.stored = text;
        }
        Ok(())
    }

    pub fn write_watch(&mut self, state: &State) -> Result<()> {
        let watch = Watch {
            boot_id: node::boot_id(),
            latest: state.record.passive.clone(),
            ..state.watch.clone()
        };
        self.watch.write(WATCH_FORMAT, &watch)?;
        // Without the file, a job's hooks read the record itself.
        if is_clear(&state.record) {
            _ = File::create(ALL_CLEAR);
        }
        Ok(())
    }
}

fn is_clear(record: &Record) -> bool {
    record.confirmed_faults().next().is_none()
}

/// Format 1 kept the faults that had not drained the node in watch.json, and made health.json only when it had to.
fn migrate(history: Option<version_1::History>, watch: &Path, id: &str) -> Record {
    let watch = store::read(watch, WATCH_FORMAT)
        .ok()
        .flatten()
        .unwrap_or_default();
    let uptime = rustix::system::sysinfo().uptime.unsigned_abs();
    let started_at = node::now().saturating_sub(uptime);
    version_1::migrate(history, watch, Boot { id, started_at })
}
