//! What the simulated machine remembers outside its /proc and /sys, and the faults planted in it.

use std::fs::{self, File};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};

use super::{Benchmark, Compute, CudaFault, Health, Identity, Network, NvmlFault, Software};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct State {
    pub model: String,
    pub gpus: Vec<Gpu>,
    /// Of each GPU.
    pub health: Vec<Health>,
    /// Of each GPU, on a node that was loaded from a recording.
    pub recorded: Vec<Identity>,
    pub nvml_faults: Vec<NvmlFault>,
    /// Of each GPU.
    pub compute: Vec<Compute>,
    pub cuda_faults: Vec<CudaFault>,
    pub software: Software,
    pub network: Network,
    pub installed_driver: String,
    /// The driver is R610 or later.
    pub has_capability: bool,
    pub dcgm_paused: bool,
    pub services: Vec<Service>,
    /// When the GPUs will have joined the fabric.
    pub fabric_ready: Option<SystemTime>,
    pub fabric_delay_ms: u64,
    /// How long a GPU takes to join the fabric after a client has started it.
    pub fabric_probe_ms: u64,
    /// The NVSwitches refuse multicast memory, though the fabric reads as complete.
    pub nvls_is_broken: bool,
    /// A CUDA program starts whenever the driver has just been unloaded.
    pub eager_client: bool,
    /// What the next runs of nccl-tests do. The last entry repeats.
    pub benchmarks: Vec<Benchmark>,
    pub faults: Vec<Fault>,
    pub calls: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Gpu {
    pub mig: bool,
    pub persistence: bool,
    pub compute_mode: String,
    pub power_limit: f64,
    pub application_clocks: (u32, u32),
    pub locked_clocks: Option<String>,
}

impl Default for Gpu {
    fn default() -> Self {
        Gpu {
            mig: false,
            persistence: false,
            compute_mode: "Default".into(),
            power_limit: 700.0,
            application_clocks: (2619, 1980),
            locked_clocks: None,
        }
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Service {
    pub name: String,
    /// It starts at boot.
    pub enabled: bool,
    pub holds_driver: bool,
    /// It is a monitor, and holds every file that NVML opens.
    pub holds_nvml: bool,
    pub requires: Option<String>,
    /// It crashes as it starts, and systemd keeps trying.
    pub crash_loops: bool,
    /// What it logs, and how many milliseconds after its start.
    pub logs: Option<(String, u64)>,
    pub pid: Option<u32>,
    pub starts: Vec<SystemTime>,
}

impl Service {
    pub fn new(name: &str) -> Service {
        Service {
            name: format!("{name}.service"),
            enabled: true,
            holds_driver: true,
            ..Service::default()
        }
    }

    pub fn monitor(name: &str) -> Service {
        Service {
            holds_nvml: true,
            ..Service::new(name)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Effect {
    Fail,
    /// Exits with 0 all the same.
    DoNothing,
    /// Until the faults are cleared.
    Hang,
    KillCallerAfter,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Fault {
    /// The beginning of the command lines that it applies to.
    pub call: String,
    pub effect: Effect,
    /// How many such calls go well first.
    pub after: usize,
    pub times: usize,
}

impl Fault {
    pub fn once(call: &str, effect: Effect) -> Fault {
        Fault {
            call: call.into(),
            effect,
            after: 0,
            times: 1,
        }
    }

    pub fn always(call: &str, effect: Effect) -> Fault {
        Fault {
            times: usize::MAX,
            ..Fault::once(call, effect)
        }
    }
}

impl State {
    /// In a node's folder. It is replaced whole, so reading it takes no lock.
    pub const FILE: &str = "sim/state.json";

    pub fn new(gpus: usize) -> State {
        let services = [
            Service::new("nvidia-persistenced"),
            Service::new("nvidia-fabricmanager"),
            Service::monitor("nvidia-dcgm"),
            Service::monitor("telegraf"),
        ];
        State {
            model: "NVIDIA H100 80GB HBM3".into(),
            gpus: vec![Gpu::default(); gpus],
            health: vec![Health::default(); gpus],
            recorded: Vec::new(),
            nvml_faults: Vec::new(),
            compute: vec![Compute::default(); gpus],
            cuda_faults: Vec::new(),
            software: Software::default(),
            network: Network::default(),
            services: services.into_iter().filter(|_| gpus > 0).collect(),
            installed_driver: "580.95.05".into(),
            has_capability: false,
            dcgm_paused: false,
            fabric_ready: None,
            fabric_delay_ms: 0,
            fabric_probe_ms: 0,
            nvls_is_broken: false,
            eager_client: false,
            benchmarks: vec![Benchmark::Busbw(476.0)],
            faults: Vec::new(),
            calls: Vec::new(),
        }
    }

    /// Jobs run the tools too, so everybody may write.
    pub fn save(&self, folder: &Path) {
        let home = folder.join("sim");
        if fs::create_dir(&home).is_ok() {
            fs::set_permissions(&home, PermissionsExt::from_mode(0o777)).unwrap();
        }
        let draft = tempfile::NamedTempFile::new_in(&home).unwrap();
        fs::write(draft.path(), serde_json::to_vec(self).unwrap()).unwrap();
        fs::set_permissions(draft.path(), PermissionsExt::from_mode(0o644)).unwrap();
        draft.persist(folder.join(State::FILE)).unwrap();
    }

    pub fn update<T>(folder: &Path, change: impl FnOnce(&mut State) -> T) -> T {
        let lock = File::open(folder).unwrap();
        lock.lock().unwrap();
        let stored = fs::read(folder.join(State::FILE)).unwrap();
        let mut state: State = serde_json::from_slice(&stored).unwrap();
        let outcome = change(&mut state);
        state.save(folder);
        lock.unlock().unwrap();
        outcome
    }

    /// What goes with the driver.
    pub(super) fn reset_gpus(&mut self) {
        self.gpus.fill(Gpu::default());
        self.health.iter_mut().for_each(Health::restart_counters);
    }

    pub fn active_units(&self) -> Vec<String> {
        let active = self.services.iter().filter(|service| service.pid.is_some());
        active.map(|service| service.name.clone()).collect()
    }

    pub(super) fn note_call(&mut self, line: &str) -> Option<Effect> {
        self.calls.push(line.to_owned());
        let fault = self
            .faults
            .iter_mut()
            .find(|f| f.times > 0 && line.starts_with(&f.call))?;
        if fault.after > 0 {
            fault.after -= 1;
            return None;
        }
        fault.times -= 1;
        Some(fault.effect)
    }
}
