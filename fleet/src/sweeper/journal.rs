//! A sweep that is under way: a folder with its plan, and a file for each finished job.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::os::unix::fs::OpenOptionsExt;
use std::path::PathBuf;

use anyhow::{Context, Result, anyhow};
use gpuwarden_bench::workload::Engine;
use gpuwarden_host::lock::Lock;
use gpuwarden_host::{node, store};
use gpuwarden_policy::units::Span;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::archive::{Archive, SavedResult, new_id};
use crate::scope::Scope;
use crate::sweep::{Planned, Selection, Sweep, Trial};

const FORMAT: u32 = 1;

/// The options of a sweep. An unfinished sweep is resumed only by an equal request.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Request {
    pub scope: Scope,
    pub engine: Engine,
    pub due: bool,
    pub retest: bool,
    pub group: Option<usize>,
    /// For an acceptance test, how long each node is under load first.
    #[serde(default)]
    pub burn_in: Option<Span>,
}

#[derive(Serialize, Deserialize)]
pub struct SweepPlan {
    pub started_at: u64,
    pub request: Request,
    #[serde(rename = "field")]
    pub selection: Selection,
    /// The drain reason of each node that is being retested.
    pub drained: BTreeMap<String, String>,
    /// Since when they have been drained.
    #[serde(default)]
    pub drained_since: BTreeMap<String, u64>,
    /// For those that a sweep drained, the code of its finding.
    #[serde(default)]
    pub drained_for: BTreeMap<String, String>,
    /// The nodes of an acceptance test. They are in the sweep's reservation, drained before or not.
    #[serde(default)]
    pub accepted: Vec<String>,
    /// The retested nodes may be undrained at present, inside the sweep's reservation.
    pub is_holding: bool,
    /// The partitions that refused `srun --test-only` at the start, each with Slurm's message.
    #[serde(default)]
    pub refused: BTreeMap<String, String>,
    pub rounds: Vec<Vec<Planned>>,
}

pub struct Journal {
    pub id: String,
    pub head: SweepPlan,
    folder: PathBuf,
    _lock: Lock,
}

/// Locks a sweep's folder. `None` if a running sweep holds the lock.
fn lock(folder: &std::path::Path) -> Result<Option<Lock>> {
    let mut options = File::options();
    let file = options
        .create(true)
        .append(true)
        .mode(0o600)
        .open(folder.join("lock"))?;
    Ok(Lock::try_on(file).ok().flatten())
}

impl Journal {
    pub fn begin(archive: &Archive, head: SweepPlan) -> Result<Journal> {
        let id = new_id::<Sweep>();
        let folder = archive.folder.join(&id);
        let lock = fs::create_dir_all(&folder)
            .map_err(anyhow::Error::from)
            .and_then(|()| lock(&folder)?.context("it is in use"));
        let _lock = lock.map_err(|error| {
            anyhow!(
                "cannot write in {}: {error:#}; name another folder with --results",
                archive.folder.display()
            )
        })?;
        let journal = Journal {
            id,
            head,
            folder,
            _lock,
        };
        journal.save().map(|()| journal)
    }

    /// The journals of sweeps that were killed or interrupted, the newest first.
    pub fn abandoned(archive: &Archive) -> Vec<Journal> {
        let open = |folder: PathBuf| {
            let id = Some(node::last_name(&folder)).filter(|name| {
                name.starts_with(Sweep::KIND) && folder.join("head.json").exists()
            })?;
            let _lock = lock(&folder).ok()??;
            let head = store::read(&folder.join("head.json"), FORMAT)
                .inspect_err(|error| eprintln!("gpuwarden: {error:#}"));
            Some(Journal {
                id,
                head: head.ok()??,
                folder,
                _lock,
            })
        };
        node::entries(&archive.folder)
            .into_iter()
            .rev()
            .filter_map(open)
            .collect()
    }

    pub fn save(&self) -> Result<()> {
        store::write(&self.folder.join("head.json"), FORMAT, &self.head)
    }

    fn path(&self, round: u32, number: usize) -> PathBuf {
        self.folder.join(format!("{round}-{number}.json"))
    }

    /// A file that cannot be read only means that the job runs again.
    pub fn trial(&self, round: u32, number: usize) -> Option<Trial> {
        store::read(&self.path(round, number), FORMAT).ok()?
    }

    pub fn keep(&self, number: usize, trial: &Trial) -> Result<()> {
        store::write(&self.path(trial.round, number), FORMAT, trial)
    }

    /// A node's burn-in so far.
    pub fn part<T: DeserializeOwned>(&self, node: &str) -> Option<T> {
        store::read(&self.folder.join(format!("node-{node}.json")), FORMAT).ok()?
    }

    pub fn keep_part(&self, node: &str, part: &impl Serialize) -> Result<()> {
        store::write(&self.folder.join(format!("node-{node}.json")), FORMAT, part)
    }

    /// Deletes the failed trials, so that a resumed sweep measures them again: the nodes may have
    /// been repaired. Later rounds were planned from those failures, so they are deleted too.
    pub fn forget_failures(&mut self) -> Result<()> {
        let mut rounds_kept = None;
        for (round, plan) in (1..).zip(&self.head.rounds) {
            for number in 0..plan.len() {
                let is_later = rounds_kept.is_some_and(|kept| round > kept);
                if is_later
                    || self
                        .trial(round, number)
                        .is_some_and(|trial| trial.shows_trouble())
                {
                    rounds_kept.get_or_insert(round);
                    store::remove(&self.path(round, number))?;
                }
            }
        }
        self.head
            .rounds
            .truncate(rounds_kept.map_or(usize::MAX, |kept| kept as usize));
        self.save()
    }

    pub fn discard(self) -> Result<()> {
        fs::remove_dir_all(&self.folder)
            .with_context(|| format!("cannot remove {}", self.folder.display()))
    }
}
