//! The driver's clients: the files that a monitor holds, and who has a CUDA context.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::io::Errno;

use super::{HOME, State};

/// The version of the loaded module. A real kernel ends it with a newline.
pub fn loaded_driver() -> Option<String> {
    let version = fs::read_to_string("/sys/module/nvidia/version").ok()?;
    Some(version.trim().to_owned())
}

/// The device files that NVML opens as it starts, and keeps until it is shut down.
pub struct NvmlFiles {
    pub open: Vec<File>,
    /// The GPUs that a device cgroup denies. NVML does not list them.
    pub hidden: Vec<usize>,
    /// The GPUs that nothing was keeping running, and when their probes of the fabric end.
    started: (Vec<usize>, Instant),
}

impl NvmlFiles {
    pub fn open(state: &State) -> io::Result<NvmlFiles> {
        let probe = Duration::from_millis(state.fabric_probe_ms);
        let is_cold = |gpu: &usize| !state.gpus[*gpu].persistence && !is_held(*gpu);
        let cold = (0..state.gpus.len()).filter(|gpu| !probe.is_zero() && is_cold(gpu));
        let started = (cold.collect(), Instant::now() + probe);
        let (mut open, mut hidden) = (vec![File::open("/dev/nvidiactl")?], Vec::new());
        for gpu in 0..state.gpus.len() {
            match File::open(format!("/dev/nvidia{gpu}")) {
                Ok(file) => open.push(file),
                Err(error) if Errno::from_io_error(&error) == Some(Errno::PERM) => hidden.push(gpu),
                Err(_) => {}
            }
        }
        open.extend(File::open("/dev/nvidia-uvm"));
        Ok(NvmlFiles {
            open,
            hidden,
            started,
        })
    }

    /// The driver probes the fabric whenever it starts a GPU.
    pub fn is_probing(&self, gpu: usize) -> bool {
        self.started.0.contains(&gpu) && Instant::now() < self.started.1
    }
}

pub(super) fn is_held(gpu: usize) -> bool {
    let processes = fs::read_dir("/proc").into_iter().flatten().flatten();
    let mut pids = processes.filter_map(|process| process.file_name().to_str()?.parse().ok());
    pids.any(|pid| has_open(pid, gpu))
}

/// How a process computes on a GPU. NVML has a list for each way.
#[derive(Clone, Copy)]
pub enum Client {
    Direct,
    ThroughMps,
}

impl Client {
    /// The driver knows of a context from a call, which here is a file of this name and the pid.
    fn marker(self, gpu: usize) -> String {
        match self {
            Client::Direct => format!("context-{gpu}-"),
            Client::ThroughMps => format!("mps-client-{gpu}-"),
        }
    }

    /// Gives this process a context, which lasts while it has the returned file open.
    pub fn attach(self, gpu: usize) -> io::Result<File> {
        let device = File::open(format!("/dev/nvidia{gpu}"))?;
        let marker = markers().join(format!("{}{}", self.marker(gpu), std::process::id()));
        if !marker.exists() {
            File::create(marker)?;
        }
        Ok(device)
    }

    /// The same for a shell, and for the program that it then becomes.
    pub fn attach_in_shell(self, gpu: usize) -> String {
        let marker = markers().join(self.marker(gpu));
        let marker = marker.display();
        format!("exec 3< /dev/nvidia{gpu} 4< /dev/nvidia-uvm; : > {marker}$BASHPID")
    }

    /// The pids of this GPU's clients.
    pub fn all_on(self, gpu: usize) -> Vec<u32> {
        let start = self.marker(gpu);
        let client = |marker: fs::DirEntry| {
            let pid = marker.file_name().to_str()?.strip_prefix(&start)?.parse();
            let pid = pid.ok().filter(|pid| has_open(*pid, gpu));
            if pid.is_none() {
                _ = fs::remove_file(marker.path());
            }
            pid
        };
        let all = fs::read_dir(markers()).into_iter().flatten().flatten();
        all.filter_map(client).collect()
    }
}

fn markers() -> PathBuf {
    Path::new(HOME).join("sim")
}

/// Another user's descriptors are hidden, so there it is enough that the process exists.
fn has_open(pid: u32, gpu: usize) -> bool {
    let device = PathBuf::from(format!("/dev/nvidia{gpu}"));
    match fs::read_dir(format!("/proc/{pid}/fd")) {
        Ok(descriptors) => {
            let mut files = descriptors.flatten().flat_map(|fd| fd.path().read_link());
            files.any(|file| file == device)
        }
        Err(error) => error.kind() == io::ErrorKind::PermissionDenied,
    }
}
