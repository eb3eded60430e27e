//! Whether somebody else is using the GPUs.
//!
//! An open device file proves nothing: NVML opens the same files as CUDA, /dev/nvidia-uvm included,
//! so every monitor holds them. Only NVML's list of compute processes tells the two apart.

use gpuwarden_policy::text::one_line;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Process {
    pub pid: u32,
    /// Empty for one that /proc does not show, such as one outside this container.
    pub name: String,
    pub group: Option<u32>,
    /// Its path in each cgroup hierarchy.
    pub cgroups: Vec<String>,
}

/// The processes that may compute beside a benchmark.
#[derive(Clone, Debug, Default)]
pub struct Expected<'a> {
    /// The units that the config names, such as the MPS server's or a network sidecar's.
    pub units: Vec<&'a str>,
    /// The process group of the benchmark, while that runs.
    pub group: Option<u32>,
}

impl Expected<'_> {
    /// Only units under /system.slice count, because a user can give a unit of their own any name.
    pub fn includes(&self, process: &Process) -> bool {
        let paths = process.cgroups.iter();
        let paths = paths.filter_map(|path| path.strip_prefix("/system.slice/"));
        let mut units = paths.flat_map(|path| path.split('/'));
        units.any(|unit| self.units.contains(&unit))
            || self.group.is_some_and(|own| process.group == Some(own))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Usage {
    Idle,
    /// A phrase that says who uses them.
    InUse(String),
    /// A phrase that says why that cannot be found out.
    Unknown(String),
}

impl Usage {
    /// `computing` is NVML's list, or why it gave none. `holders` finds the processes that have a
    /// device file open: if all of those are expected, nobody else can be computing.
    pub fn of(
        computing: Result<Vec<Process>, String>,
        holders: impl FnOnce() -> Vec<Process>,
        expected: &Expected,
    ) -> Usage {
        let others = |mut all: Vec<Process>| {
            all.retain(|process| !expected.includes(process));
            (!all.is_empty()).then(|| describe(&all))
        };
        let usage = match computing {
            Ok(all) => others(all).map(|who| Usage::InUse(format!("the GPUs are in use by {who}"))),
            Err(why) => others(holders()).map(|who| {
                Usage::Unknown(format!(
                    "NVML does not say whether the GPUs are in use ({why}), and the driver is held by {who}"
                ))
            }),
        };
        usage.unwrap_or(Usage::Idle)
    }
}

/// "python3 (pid 4021), pid 977".
fn describe(processes: &[Process]) -> String {
    const SHOWN: usize = 4;
    let title = |process: &Process| match one_line(&process.name, 32) {
        name if name.is_empty() => format!("pid {}", process.pid),
        name => format!("{name} (pid {})", process.pid),
    };
    let mut parts: Vec<String> = processes.iter().take(SHOWN).map(title).collect();
    if processes.len() > SHOWN {
        parts.push(format!("{} more", processes.len() - SHOWN));
    }
    parts.join(", ")
}
