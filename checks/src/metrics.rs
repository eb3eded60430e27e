//! Exporting metrics to a file.

use std::path::Path;

use anyhow::{Context, Result, ensure};
use gpuwarden_host::record::State;
use gpuwarden_host::{node, store, trust};
use gpuwarden_policy::config::{Config, NodeField};
use gpuwarden_policy::metrics::{self, Point};

use crate::{published, stalled};

/// Writes `metrics.textfile` for the health check. It leaves out the GPUs' readings, which would be
/// stale long before the next run.
pub fn write_textfile(config: &Config, state: &State) -> Result<()> {
    let Some(path) = &config.settings.metrics.textfile else {
        return Ok(());
    };
    write(&path.0, &metrics::prometheus(&of_node(config, state)))
}

pub fn of_node(config: &Config, state: &State) -> Vec<Point> {
    let (record, now) = (&state.record, node::now());
    let stalled = stalled::warnings(record, config, now);
    let mut points = metrics::of_record(
        record,
        (&config.settings.drain, &config.settings.repair),
        &stalled,
        now,
    );
    points.extend(
        state
            .watch
            .leases
            .iter()
            .flat_map(|leases| metrics::of_leases(leases)),
    );
    if config.settings.status.field != NodeField::None {
        points.extend(published::read().iter().flat_map(metrics::of_summary));
    }
    points
}

/// Replaces the file atomically, so that a collector never reads half of it.
pub fn write(path: &Path, text: &str) -> Result<()> {
    let path = std::path::absolute(path).context("the file needs a name")?;
    // Replacing /dev/stdout or /dev/null would break the node.
    let is_special = path.symlink_metadata().is_ok_and(|found| !found.is_file());
    ensure!(
        !(is_special && trust::is_root()),
        "cannot write {}: it exists, and is not a plain file",
        path.display()
    );
    store::replace(&path, text.as_bytes())
}
