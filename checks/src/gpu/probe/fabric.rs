//! The fabric manager, and whether the NVLink fabric may still be coming up.

use std::fs;
use std::os::unix::fs::MetadataExt;

use gpuwarden_host::node;
use gpuwarden_policy::config::Config;

use super::{brief, system};
use crate::gpu;
use crate::gpu::Settings;

/// systemd makes this link when it starts the unit, and points it at that start's id.
const INVOCATION: &str = "/run/systemd/units/invocation:nvidia-fabricmanager.service";
/// The daemon writes this itself, so it also shows a start that was not systemd's.
const PID_FILE: &str = "/var/run/nvidia-fabricmanager/nv-fabricmanager.pid";

/// When each of those files was made, in seconds and nanoseconds.
fn starts() -> impl Iterator<Item = (i64, i64)> {
    let files = [INVOCATION, PID_FILE].into_iter();
    let files = files.flat_map(fs::symlink_metadata);
    files.map(|file| (file.mtime(), file.mtime_nsec()))
}

/// An id that changes whenever the fabric manager stops or starts. `None` while it is not running.
pub fn manager_instance() -> Option<String> {
    let starts = Vec::from_iter(starts());
    let id = fs::read_link(INVOCATION).unwrap_or_default();
    (!starts.is_empty()).then(|| format!("{} {starts:?}", id.display()))
}

/// Whether the fabric may still be starting, so that CUDA's error 802 is not yet a fault.
pub fn may_be_starting(config: &Config) -> bool {
    let starts = starts().flat_map(|(seconds, _)| u64::try_from(seconds));
    let started = starts.fold(system::load().at, u64::max);
    config.get::<Settings>().is_settling(started, node::now())
        && !gpu::have_all_joined(&brief(config, &|| false).gpus)
}
