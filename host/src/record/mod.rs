//! The node's record on disk, and the carrying out of what [`step`](gpuwarden_policy::record::step) decides.

mod effects;
mod files;
mod storage;

use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context as _, Result};
use effects::OnNode;
use files::Files;
pub use files::{State, Watch};
use gpuwarden_policy::config::DrainSettings;
use gpuwarden_policy::node_state::NodeState;
use gpuwarden_policy::record::{self, Context, Decision, Input, Record};
pub use storage::storage_findings;

use crate::command::poll;
use crate::slurm::Slurm;
use crate::{config, lock, log, node};

/// Longer than any run of the passive checks.
const PATIENCE: Duration = Duration::from_secs(180);

/// The node that an input is about, and the rules for it.
#[derive(Clone, Copy)]
pub struct Target<'a> {
    pub slurm: &'a Slurm,
    pub settings: &'a DrainSettings,
    /// See [`Context`] for these two.
    pub is_restored: bool,
    pub may_act: bool,
}

pub struct Outcome {
    pub decision: Decision,
    /// Why the last call to Slurm failed.
    pub error: Option<String>,
}

impl Target<'_> {
    fn with_context<T>(&self, work: impl FnOnce(&Context) -> T) -> T {
        work(&Context {
            node: &self.slurm.node,
            boot_id: &node::boot_id(),
            now: node::now(),
            settings: self.settings,
            is_restored: self.is_restored,
            may_act: self.may_act,
        })
    }

    /// What would come of `input`. Slurm may be asked, but nothing is changed or stored.
    pub fn preview(&self, record: Record, input: Input) -> Decision {
        let ask = |scope| effects::ask(self.slurm, scope);
        self.with_context(|context| record::preview(record, input, context, ask))
    }

    /// The record as it is once it has learnt what others have done with the node, and the node's
    /// state, which is `None` if it is in no partition. Nothing is changed or stored.
    pub fn refreshed(&self, record: Record) -> (Record, Result<Option<NodeState>>) {
        let nodes = self.slurm.this_node();
        let record = match &nodes {
            Ok(nodes) => self.with_context(|context| record::refreshed(record, nodes, context)),
            Err(_) => record,
        };
        (
            record,
            nodes.map(|mut nodes| nodes.remove(&self.slurm.node)),
        )
    }

    /// For a record that is not stored here, such as the one that a sweep keeps of another node.
    pub fn apply_unstored(&self, record: &mut Record, input: Input) -> Outcome {
        self.carry_out(record, input, None)
    }

    fn carry_out(&self, record: &mut Record, input: Input, files: Option<&mut Files>) -> Outcome {
        let mut effects = OnNode {
            slurm: self.slurm,
            files,
            error: None,
        };
        let decision =
            self.with_context(|context| record::apply(record, input, context, &mut effects));
        Outcome {
            decision,
            error: effects.error,
        }
    }
}

/// What cannot be read is as good as absent, and is logged. Any user may call it.
pub fn read() -> State {
    let (state, errors) = read_with_errors();
    errors.iter().for_each(log::warning);
    state
}

pub fn read_with_errors() -> (State, Vec<anyhow::Error>) {
    let (_, state, errors) = Files::read(false);
    (state, errors)
}

/// The record, with the right to change it.
pub struct Locked {
    pub state: State,
    files: Files,
    _lock: Option<lock::Lock>,
}

impl Locked {
    fn with(_lock: Option<lock::Lock>) -> Locked {
        let (files, state, errors) = Files::read(true);
        errors.iter().for_each(log::warning);
        Locked {
            state,
            files,
            _lock,
        }
    }

    pub fn try_take() -> Result<Option<Locked>> {
        Ok(lock::try_named("watch.lock")?.map(|lock| Locked::with(Some(lock))))
    }

    pub fn try_take_within(patience: Duration) -> Result<Option<Locked>> {
        poll(patience, || Locked::try_take().transpose()).transpose()
    }

    pub fn take() -> Result<Locked> {
        Locked::take_within(PATIENCE)
    }

    pub fn take_within(patience: Duration) -> Result<Locked> {
        Locked::try_take_within(patience)?.context("another health check does not end")
    }

    /// For a fault that has been found, which must not be lost over a lock.
    pub fn take_in_any_case() -> Locked {
        Locked::take().unwrap_or_else(|error| {
            log::error(error);
            Locked::with(None)
        })
    }

    pub fn apply(&mut self, input: Input, target: Target) -> Outcome {
        target.carry_out(&mut self.state.record, input, Some(&mut self.files))
    }

    /// Stores an administrator's snooze or note. That calls nothing, and works with a broken config.
    pub fn note(mut self, input: Input) -> Result<()> {
        let settings = config::settings_or_defaults(&node::name());
        let target = Target {
            slurm: &Slurm::new(&node::name(), &settings.paths),
            settings: &settings.drain,
            is_restored: false,
            may_act: false,
        };
        self.apply(input, target);
        self.save()
    }

    /// The record goes first. A kernel log line may then be counted again, but is never lost.
    pub fn save(&mut self) -> Result<()> {
        self.files.write_record(&self.state.record)?;
        self.files.write_watch(&self.state)
    }
}

/// When the passive checks last stored their results, in seconds since 1970.
pub fn last_health_check() -> Option<u64> {
    if let Some(time) = read_with_errors().0.watch.last_health_check {
        return Some(time).filter(|time| *time > 0);
    }
    let places = files::Places::of_watch();
    let stored_at = |path: &PathBuf| std::fs::metadata(path).ok()?.mtime().try_into().ok();
    [places.usual, places.spare]
        .iter()
        .filter_map(stored_at)
        .max()
}
