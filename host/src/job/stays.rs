//! The file of each job's stay on this node.

use std::path::{Path, PathBuf};

use gpuwarden_policy::paths::{RUN_DIR, STAYS};
use gpuwarden_policy::stay::Stay;

use crate::{log, node, store};

/// Seconds. A job that has ended is forgotten after this, even if no health check has passed.
pub const LONGEST_MEMORY: u64 = 3600;

fn path(job_id: u32) -> PathBuf {
    Path::new(STAYS).join(format!("{job_id}.json"))
}

/// A file that cannot be read is as good as absent: Slurm can be asked for the job instead.
pub fn read(job_id: u32) -> Option<Stay> {
    store::read(&path(job_id), Stay::FORMAT).ok()?
}

pub fn all() -> Vec<Stay> {
    let files = node::entries(STAYS).into_iter();
    let ids = files.filter_map(|file| file.file_stem()?.to_str()?.parse().ok());
    ids.filter_map(read).collect()
}

pub fn write(stay: &Stay) {
    _ = store::make_folder(Path::new(RUN_DIR));
    store::write(&path(stay.job.id), Stay::FORMAT, stay).unwrap_or_else(log::warning);
}

pub fn remove(job_id: u32) {
    _ = store::remove(&path(job_id));
}

/// Notes a job's end. Its stay is kept, since the next health check may find what ended it.
pub fn end(mut stay: Stay, has_failed: bool, was_checked: bool) {
    let now = node::now();
    (stay.ended_at, stay.has_failed, stay.was_checked) = (Some(now), has_failed, was_checked);
    write(&stay);
    // The health check usually forgets them, but it may not be running.
    if fastrand::u32(..1000) == 0 {
        forget_ended_before(now.saturating_sub(LONGEST_MEMORY));
    }
}

pub fn forget_ended_before(time: u64) {
    let is_old = |stay: &Stay| stay.ended_at.is_some_and(|end| end < time);
    (all().into_iter().filter(is_old)).for_each(|stay| remove(stay.job.id));
}
