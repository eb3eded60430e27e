//! The GPUs as a CUDA program meets them: which it sees, and what it does to their PCIe links.

use std::fs::{self, File};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::time::{ClockId, clock_gettime};

use super::{HOME, PcieLink, Presence, State};

/// How long a link stays awake after a copy.
const LINGER_SECONDS: f64 = 0.5;

/// In seconds, and the same for every node of the lab.
pub fn now() -> f64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as f64 + time.tv_nsec as f64 / 1e9
}

/// Outside the state's file, which is too slow to rewrite for every copy.
fn copy_marker(gpu: usize) -> PathBuf {
    Path::new(HOME).join(format!("sim/copying-{gpu}"))
}

fn copies_end(gpu: usize) -> f64 {
    let bytes = fs::read(copy_marker(gpu)).unwrap_or_default();
    bytes.try_into().map_or(f64::MIN, f64::from_ne_bytes)
}

pub fn note_host_copy(gpu: usize, until: f64) {
    let mut options = File::options();
    let file = options.write(true).create(true).open(copy_marker(gpu));
    if let Ok(file) = file {
        _ = file.set_permissions(PermissionsExt::from_mode(0o666));
        _ = file.write_at(&until.max(copies_end(gpu)).to_ne_bytes(), 0);
    }
}

impl State {
    /// nvidia-smi's manual lets an idle link drop. No recorded GPU does that, so only invented cards do.
    pub fn current_pcie(&self, gpu: usize) -> PcieLink {
        let loaded = self.compute[gpu].pcie;
        let idle = PcieLink {
            generation: 1,
            width: (loaded.width / 2).max(1),
        };
        let is_awake = now() < copies_end(gpu) + LINGER_SECONDS;
        let may_drop = self.is_card(gpu) && self.recorded.is_empty();
        if is_awake || !may_drop { loaded } else { idle }
    }

    /// The GPU behind each of this process's device numbers.
    pub fn cuda_devices(&self) -> Vec<usize> {
        let is_usable = |at: &usize| {
            self.health[*at].presence == Presence::Working
                && !self.gpus[*at].mig
                && File::open(format!("/dev/nvidia{at}")).is_ok()
        };
        let usable: Vec<usize> = (0..self.gpus.len()).filter(is_usable).collect();
        let Ok(list) = std::env::var("CUDA_VISIBLE_DEVICES") else {
            return usable;
        };
        let find = |word: &str| match word.trim().parse::<usize>() {
            Ok(number) => usable.get(number).copied(),
            Err(_) => usable
                .iter()
                .copied()
                .find(|at| self.identity(*at).uuid == word),
        };
        // The list ends at its first bad entry.
        list.split(',').map_while(find).collect()
    }

    /// Whether the driver can run programs built with this CUDA.
    pub fn driver_supports(&self, cuda: i32) -> bool {
        self.software.driver_cuda / 1000 >= cuda / 1000
    }
}
