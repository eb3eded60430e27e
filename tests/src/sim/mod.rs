//! A simulated GPU machine: one program that stands in for each of the node's tools.
//!
//! It follows what the real tools document, the unkind parts included. It proves logic, and says
//! nothing about speed.

pub mod abi;
mod abyss;
mod bug_report;
mod clients;
mod compute;
mod devices;
mod events;
mod hardware;
mod identity;
mod kernel;
mod modprobe;
pub mod nccl_env;
mod nccl_release;
mod nccl_tests;
mod nvidia_smi;
mod profiling;
mod recording;
mod reset;
pub mod routes;
mod state;
mod systemctl;

use std::path::Path;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail};
pub use clients::{Client, NvmlFiles, loaded_driver};
pub use compute::{Compute, CudaEffect, CudaFault, Delay, Flips, Network, PcieLink, Software};
pub use devices::{note_host_copy, now};
pub use hardware::{
    Architecture, EccCount, Health, NvmlEffect, NvmlFault, Presence, gpu_uuid, pci_bus,
};
pub use identity::{Identity, PciAddress};
pub use nccl_release::{NVLS_SOURCE, OfiPlugin};
pub use nccl_tests::Benchmark;
pub use recording::Recording;
use rustix::process::{Signal, getppid, kill_process};
pub use state::{Effect, Fault, Gpu, Service, State};

type Tool = fn(&[&str]) -> Result<u8>;

const TOOLS: &[(&str, Tool)] = &[
    ("/usr/sbin/modprobe", modprobe::main),
    ("/usr/sbin/rmmod", modprobe::rmmod),
    ("/usr/sbin/modinfo", modprobe::modinfo),
    ("/usr/bin/nvidia-modprobe", modprobe::nvidia_modprobe),
    ("/usr/bin/systemctl", systemctl::main),
    ("/usr/bin/nvidia-smi", nvidia_smi::main),
    ("/usr/bin/nvidia-bug-report.sh", bug_report::main),
    ("/usr/bin/journalctl", systemctl::journalctl),
    ("/usr/bin/dcgmi", profiling::dcgmi),
    ("/usr/bin/ncu", profiling::ncu),
    ("/usr/libexec/abyss", abyss::main),
    ("/usr/libexec/gpu-event", events::main),
];

/// Every place where a node has the program.
pub fn tool_paths() -> impl Iterator<Item = String> {
    let tools = TOOLS.iter().map(|(path, _)| path.to_string());
    tools.chain(nccl_tests::paths())
}

/// Inside a node, a link to the folder of its state.
pub const HOME: &str = "/etc/gpu-sim";

fn with_state<T>(change: impl FnOnce(&mut State) -> T) -> T {
    State::update(Path::new(HOME), change)
}

/// Under its own name the program boots the machine.
pub fn main() -> ExitCode {
    let words: Vec<String> = std::env::args().collect();
    let name = words[0].rsplit('/').next().unwrap_or_default();
    let args: Vec<&str> = words[1..].iter().map(String::as_str).collect();
    let line = [&[name], &args[..]].concat().join(" ");
    let is_called = |path: &str| path.ends_with(&format!("/{name}"));
    let outcome = match TOOLS.iter().find(|(path, _)| is_called(path)) {
        Some((_, tool)) => call(&line, || tool(&args)),
        None if nccl_tests::paths().any(|path| is_called(&path)) => {
            call(&line, || nccl_tests::main(name, &args))
        }
        None => with_state(boot).map(|()| 0),
    };
    ExitCode::from(outcome.unwrap_or_else(|error| {
        eprintln!("{name}: {error:#}");
        1
    }))
}

fn call(line: &str, tool: impl FnOnce() -> Result<u8>) -> Result<u8> {
    let caller = getppid();
    let kill_caller = || caller.map(|pid| kill_process(pid, Signal::KILL));
    match with_state(|state| state.note_call(line)) {
        None => tool(),
        Some(Effect::Fail) => bail!("a planted failure"),
        Some(Effect::DoNothing) => Ok(0),
        Some(Effect::Hang) => {
            while with_state(|state| state.faults.iter().any(|f| f.effect == Effect::Hang)) {
                std::thread::sleep(Duration::from_millis(50));
            }
            tool()
        }
        Some(Effect::KillCallerAfter) => tool().inspect(|_| _ = kill_caller()),
    }
}

fn boot(state: &mut State) -> Result<()> {
    kernel::boot(state)?;
    if !state.gpus.is_empty() {
        kernel::add_devices(state)?;
        for module in ["nvidia_uvm", "nvidia_drm", "nvidia_peermem"] {
            modprobe::load(state, module, &[])?;
        }
    }
    systemctl::boot(state)
}
