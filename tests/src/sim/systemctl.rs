//! systemctl. A running service is a real process, which holds the driver open if the real one does.

use std::fs::{self, File};
use std::os::unix::fs::symlink;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result, bail, ensure};
use rustix::process::{Pid, Signal, kill_process};

use super::{NvmlFiles, State, modprobe, with_state};

/// systemd's default: five starts in ten seconds.
const START_LIMIT: (usize, Duration) = (5, Duration::from_secs(10));

const INVOCATIONS: &str = "/run/systemd/units";

/// While a unit runs, this is a link to the id of its invocation.
fn invocation(unit: &str) -> String {
    format!("{INVOCATIONS}/invocation:{unit}")
}

pub fn main(args: &[&str]) -> Result<u8> {
    let full = |unit: &str| format!("{}.service", unit.trim_end_matches(".service"));
    with_state(|state| {
        match args {
            ["is-active", units @ ..] => {
                let words: Vec<&str> = units.iter().map(|unit| word(state, &full(unit))).collect();
                println!("{}", words.join("\n"));
                return Ok(if words.contains(&"active") { 0 } else { 3 });
            }
            ["show", properties, unit] => {
                for name in properties.trim_start_matches("--property=").split(',') {
                    println!("{name}={}", property(state, &full(unit), name));
                }
            }
            ["start", unit] => start(state, &full(unit))?,
            ["stop", unit] => stop(state, &full(unit))?,
            ["restart", unit] => {
                stop(state, &full(unit)).and_then(|()| start(state, &full(unit)))?
            }
            ["reset-failed", unit] => {
                position(state, &full(unit)).map(|at| state.services[at].starts.clear())?
            }
            _ => bail!("that is not simulated"),
        }
        Ok(0)
    })
}

/// A unit's pid stands for the id of its invocation.
pub fn journalctl(args: &[&str]) -> Result<u8> {
    let pid = args
        .iter()
        .find_map(|arg| arg.strip_prefix("_SYSTEMD_INVOCATION_ID=")?.parse().ok());
    let logged = with_state(|state| {
        let service = state
            .services
            .iter()
            .find(|service| pid.is_some() && service.pid == pid)?;
        let (text, delay) = service.logs.clone()?;
        (service.starts.last()?.elapsed().ok()? >= Duration::from_millis(delay)).then_some(text)
    });
    println!("starting\n{}", logged.unwrap_or_default());
    Ok(0)
}

fn word(state: &State, unit: &str) -> &'static str {
    match state.services.iter().find(|service| service.name == unit) {
        Some(service) if service.pid.is_some() && service.crash_loops => "activating",
        Some(service) if service.pid.is_some() => "active",
        _ => "inactive",
    }
}

fn property(state: &State, unit: &str, name: &str) -> String {
    let service = state.services.iter().find(|service| service.name == unit);
    match name {
        "RequiredBy" => dependants(state, unit).join(" "),
        "LoadState" => service.map_or("not-found", |_| "loaded").to_owned(),
        "InvocationID" => service
            .and_then(|service| service.pid)
            .map(|pid| pid.to_string())
            .unwrap_or_default(),
        _ => String::new(),
    }
}

pub fn boot(state: &mut State) -> Result<()> {
    for index in 0..state.services.len() {
        let service = &mut state.services[index];
        (service.pid, service.starts) = (None, Vec::new());
        if service.enabled {
            let name = service.name.clone();
            start(state, &name)?;
        }
    }
    Ok(())
}

fn position(state: &State, unit: &str) -> Result<usize> {
    let found = state
        .services
        .iter()
        .position(|service| service.name == unit);
    found.with_context(|| format!("Unit {unit} not found."))
}

fn dependants(state: &State, unit: &str) -> Vec<String> {
    let requiring = state
        .services
        .iter()
        .filter(|s| s.requires.as_deref() == Some(unit));
    requiring.map(|service| service.name.clone()).collect()
}

fn start(state: &mut State, unit: &str) -> Result<()> {
    let at = position(state, unit)?;
    if let Some(required) = state.services[at].requires.clone() {
        start(state, &required)?;
    }
    if state.services[at].pid.is_some() {
        return Ok(());
    }
    let starts = &mut state.services[at].starts;
    starts.retain(|start| start.elapsed().is_ok_and(|age| age < START_LIMIT.1));
    ensure!(
        starts.len() < START_LIMIT.0,
        "{unit}: Start request repeated too quickly."
    );
    starts.push(SystemTime::now());

    let mut daemon = Command::new("/bin/sleep");
    daemon.arg("infinity").process_group(0).current_dir("/");
    daemon
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    if state.services[at].holds_driver {
        modprobe::load(state, "nvidia", &[])?;
        daemon.stdin(File::open("/dev/nvidiactl")?);
    }
    // Unlike the files themselves, their duplicates stay open in the daemon.
    let mut inherited = Vec::new();
    if state.services[at].holds_nvml {
        for file in NvmlFiles::open(state)?.open {
            inherited.push(rustix::io::dup(file)?);
        }
    }
    if unit == "nvidia-persistenced.service" {
        for file in (0..state.gpus.len()).flat_map(|gpu| File::open(format!("/dev/nvidia{gpu}"))) {
            inherited.push(rustix::io::dup(file)?);
        }
    }
    let pid = daemon.spawn()?.id();
    drop(inherited);
    state.services[at].pid = Some(pid);
    fs::create_dir_all(INVOCATIONS)?;
    _ = fs::remove_file(invocation(unit));
    symlink(pid.to_string(), invocation(unit))?;
    take_effect(state, unit, true);
    ensure!(
        !state.services[at].crash_loops,
        "Job for {unit} failed because the control process exited."
    );
    Ok(())
}

/// The units that require this one stop with it.
fn stop(state: &mut State, unit: &str) -> Result<()> {
    for dependant in dependants(state, unit) {
        stop(state, &dependant)?;
    }
    let at = position(state, unit)?;
    if let Some(pid) = state.services[at].pid.take() {
        kill_process(
            Pid::from_raw(pid as i32).context("a pid is above zero")?,
            Signal::KILL,
        )?;
        while Path::new(&format!("/proc/{pid}/fd/0")).exists() {
            std::thread::sleep(Duration::from_millis(1));
        }
        _ = fs::remove_file(invocation(unit));
        take_effect(state, unit, false);
    }
    Ok(())
}

fn take_effect(state: &mut State, unit: &str, running: bool) {
    match unit {
        "nvidia-persistenced.service" => state
            .gpus
            .iter_mut()
            .for_each(|gpu| gpu.persistence = running),
        "nvidia-dcgm.service" => state.dcgm_paused = false,
        "nvidia-fabricmanager.service" => {
            let ready = SystemTime::now() + Duration::from_millis(state.fabric_delay_ms);
            state.fabric_ready = running.then_some(ready);
        }
        _ => {}
    }
}
