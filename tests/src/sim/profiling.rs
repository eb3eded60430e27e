//! Who may use the counters: the driver's capability, DCGM's share, and the profiler itself.

use std::fs::{self, File};

use anyhow::{Context, Result, bail, ensure};

use super::kernel::{self, write};
use super::{State, with_state};

const CONTROLS: &str = "/proc/driver/nvidia/capabilities";
const DEVICE: &str = "/dev/nvidia-caps/nvidia-cap4324";
const MINORS: [(&str, u32); 4] = [
    ("fabric-imex-mgmt", 4323),
    ("profiler-device", 4324),
    ("profiler-context", 4325),
    ("trace-device", 4326),
];

/// Unlike the driver's, a control file is a plain one: a write replaces all its lines.
pub fn publish_capability() -> Result<()> {
    let mut list = String::new();
    for (name, minor) in MINORS {
        list += &format!("{name} {minor}\n");
        let control =
            format!("DeviceFileMinor: {minor}\nDeviceFileMode: 256\nDeviceFileModify: 1\n");
        write(format!("{CONTROLS}/{name}"), control)?;
    }
    write("/proc/driver/nvidia-caps/sys-minors", list)
}

/// `nvidia-modprobe -f`: makes the file or resets its mode, unless the driver says to keep off.
pub fn make_device(control: &str) -> Result<()> {
    let known = MINORS
        .iter()
        .find(|(name, _)| control == format!("{CONTROLS}/{name}"));
    let (_, minor) = known.context("there is no such capability")?;
    if fs::read_to_string(control)?.contains("DeviceFileModify: 1") {
        fs::create_dir_all("/dev/nvidia-caps")?;
        kernel::add_device(&format!("/dev/nvidia-caps/nvidia-cap{minor}"), 0o400)?;
    }
    Ok(())
}

/// From Hopper on, DCGM has counters of its own.
fn dcgm_uses_counters(state: &State) -> bool {
    state.model.contains("A100")
}

fn dcgm_runs(state: &State) -> bool {
    state
        .active_units()
        .iter()
        .any(|unit| unit == "nvidia-dcgm.service")
}

pub fn dcgmi(args: &[&str]) -> Result<u8> {
    let ["profile", flag @ ("--pause" | "--resume")] = args else {
        bail!("only `profile --pause` and `profile --resume` are simulated");
    };
    with_state(|state| {
        ensure!(
            dcgm_runs(state),
            "Error: unable to establish a connection to the specified host: localhost"
        );
        ensure!(dcgm_uses_counters(state), "Error: Feature not supported.");
        state.dcgm_paused = *flag == "--pause";
        Ok(0)
    })
}

/// NVIDIA's profiler, as far as getting hold of the counters.
pub fn ncu(_: &[&str]) -> Result<u8> {
    ensure!(
        kernel::counters_are_open()
            || File::open(DEVICE).is_ok()
            || rustix::process::geteuid().is_root(),
        "ERR_NVGPUCTRPERM: this user may not read the GPU performance counters"
    );
    let taken =
        with_state(|state| dcgm_runs(state) && dcgm_uses_counters(state) && !state.dcgm_paused);
    ensure!(
        !taken,
        "profiling failed because DCGM is using the counters"
    );
    println!("ncu: read the (simulated) GPU performance counters");
    Ok(0)
}
