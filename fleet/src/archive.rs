//! Where the results of sweeps and straggler tests are kept, on the machine that ran the command.

use std::path::{Path, PathBuf};

use anyhow::Result;
use gpuwarden_host::{node, store};
use gpuwarden_policy::paths::HISTORY_DIR;
use gpuwarden_policy::text::timestamp;
use gpuwarden_policy::units::Span;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::stragglers::Stragglers;
use crate::sweep::Sweep;

/// How many of the latest sweeps are read and always kept: a month's worth with a daily timer.
pub const SWEEPS_RECALLED: usize = 31;

pub trait SavedResult: Serialize + DeserializeOwned {
    /// What the names of its files begin with.
    const KIND: &str;
    const FORMAT: u32;
}

impl SavedResult for Sweep {
    const KIND: &str = "sweep";
    const FORMAT: u32 = Sweep::FORMAT;
}

impl SavedResult for Stragglers {
    const KIND: &str = "stragglers";
    const FORMAT: u32 = Stragglers::FORMAT;
}

#[derive(clap::Args)]
pub struct Archive {
    /// The folder of saved results
    #[arg(long = "results", value_name = "DIR", default_value_os_t = usual_folder())]
    pub folder: PathBuf,
}

fn usual_folder() -> PathBuf {
    Path::new(HISTORY_DIR).join("fleet")
}

/// Such as `sweep-20260131T120000Z-4711`. Ids sort by time.
pub fn new_id<T: SavedResult>() -> String {
    format!("{}-{}", id_at::<T>(node::now()), std::process::id())
}

fn id_at<T: SavedResult>(time: u64) -> String {
    format!("{}-{}", T::KIND, timestamp(time).replace(['-', ':'], ""))
}

pub fn read<T: SavedResult>(path: &Path) -> Result<T> {
    let found = store::read(path, T::FORMAT)?;
    found.ok_or_else(|| anyhow::anyhow!("{} does not exist", path.display()))
}

impl Archive {
    /// Saves a result, and deletes those of the same kind that are older than `keep`, except the
    /// newest [`SWEEPS_RECALLED`].
    pub fn save<T: SavedResult>(&self, id: &str, result: &T, keep: Span) -> Result<PathBuf> {
        let path = self.folder.join(format!("{id}.json"));
        store::write(&path, T::FORMAT, result)?;
        let oldest = id_at::<T>(node::now().saturating_sub(keep.0.as_secs()));
        // Only files with a generated name are deleted, so renaming a file keeps it.
        let is_old = |file: &&PathBuf| {
            let name = node::last_name(file);
            let shape = |name: &str| name.replace(|c: char| c.is_ascii_digit(), "");
            name < oldest && shape(&name) == shape(&oldest) + "-.json"
        };
        for old in self
            .files::<T>()
            .iter()
            .skip(SWEEPS_RECALLED)
            .filter(is_old)
        {
            store::remove(old).unwrap_or_else(|error| eprintln!("gpuwarden: {error:#}"));
        }
        Ok(path)
    }

    /// Tells where a result is, and how to see it.
    pub fn receipt(&self, path: &Path) -> String {
        let flag = (self.folder != usual_folder())
            .then(|| format!(" --results {}", self.folder.display()));
        format!(
            "Saved as {}; `gpuwarden report -o report.html{}` draws it.",
            path.display(),
            flag.unwrap_or_default()
        )
    }

    /// The files of finished results, the newest first.
    pub fn files<T: SavedResult>(&self) -> Vec<PathBuf> {
        let mut files = node::entries(&self.folder);
        files.retain(|path| {
            node::last_name(path).starts_with(T::KIND)
                && path.extension().is_some_and(|end| end == "json")
        });
        files.reverse();
        files
    }
}
