//! The kernel's side of the driver: the modules' files in /sys and /proc, and who pins them.

use std::collections::BTreeMap;
use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{CWD, FileType, makedev, mknodat};

use super::{State, profiling};

const PARAMS: &str = "/proc/driver/nvidia/params";

pub struct Module {
    pub name: &'static str,
    pub needs: Option<&'static str>,
    /// Its options and their defaults.
    options: &'static [(&'static str, &'static str)],
    /// The beginning of the device files that pin it while they are open.
    devices: Option<&'static str>,
}

const fn plain(name: &'static str, needs: &'static str) -> Module {
    Module {
        name,
        needs: Some(needs),
        options: &[],
        devices: None,
    }
}

const MODULES: &[Module] = &[
    Module {
        name: "nvidia",
        needs: None,
        options: &[
            ("NVreg_ModifyDeviceFiles", "1"),
            ("NVreg_DeviceFileMode", "438"),
            ("NVreg_EnableStreamMemOPs", "0"),
            ("NVreg_RestrictProfilingToAdminUsers", "1"),
            ("NVreg_EnableGpuFirmware", "18"),
            ("NVreg_RegistryDwords", ""),
        ],
        devices: Some("/dev/nvidia"),
    },
    Module {
        options: &[("uvm_disable_hmm", "N")],
        devices: Some("/dev/nvidia-uvm"),
        ..plain("nvidia_uvm", "nvidia")
    },
    plain("nvidia_modeset", "nvidia"),
    Module {
        options: &[("modeset", "N")],
        ..plain("nvidia_drm", "nvidia_modeset")
    },
    plain("nvidia_peermem", "nvidia"),
    plain("nvidia_fs", "nvidia"),
    plain("gdrdrv", "nvidia"),
    plain("site_module", "nvidia_uvm"),
    Module {
        needs: None,
        options: &[("fast", "N")],
        ..plain("site_nic", "")
    },
];

pub fn find(name: &str) -> Result<&'static Module> {
    let found = MODULES
        .iter()
        .find(|module| module.name == name.replace('-', "_"));
    found.with_context(|| format!("FATAL: Module {name} not found"))
}

fn bus_id(state: &State, index: usize) -> String {
    format!("{}.0", state.identity(index).address)
}

fn slot(state: &State, index: usize) -> PathBuf {
    Path::new("/sys/bus/pci/devices").join(bus_id(state, index))
}

pub fn write(path: impl AsRef<Path>, text: impl AsRef<[u8]>) -> Result<()> {
    fs::create_dir_all(path.as_ref().parent().unwrap())?;
    Ok(fs::write(path, text)?)
}

/// Each device file is another /dev/null, so that a real GPU in the host is never reached.
pub fn add_device(path: &str, mode: u32) -> Result<()> {
    if !Path::new(path).exists() {
        mknodat(
            CWD,
            path,
            FileType::CharacterDevice,
            mode.into(),
            makedev(1, 3),
        )?;
    }
    Ok(fs::set_permissions(path, PermissionsExt::from_mode(mode))?)
}

pub fn boot(state: &mut State) -> Result<()> {
    state.reset_gpus();
    state.dcgm_paused = false;
    for health in &mut state.health {
        health.uncorrectable.add(health.has_bad_memory.into());
    }
    // A test may have taken some out.
    (0..state.health.len()).for_each(|index| _ = fs::remove_dir_all(slot(state, index)));
    for (path, value) in [
        (
            "/proc/sys/kernel/random/boot_id",
            &*format!("{:?}", std::time::SystemTime::now()),
        ),
        ("/proc/sys/kernel/perf_event_paranoid", "4"),
        ("/proc/sys/vm/swappiness", "60"),
        ("/proc/sys/net/ipv4/tcp_rmem", "4096\t131072\t6291456"),
        (
            "/sys/kernel/mm/transparent_hugepage/enabled",
            "always [madvise] never",
        ),
        ("/sys/kernel/cpu0/governor", "powersave"),
        ("/sys/kernel/cpu1/governor", "schedutil"),
        (
            "/proc/devices",
            "Character devices:\n  1 mem\n\nBlock devices:\n  8 sd",
        ),
    ] {
        write(path, format!("{value}\n"))?;
    }
    Ok(())
}

/// nvidia_uvm gets another major number with each load, and an old file keeps the old one.
/// That file is only ever looked at, as no real driver has the number.
fn renumber_uvm() -> Result<()> {
    const TOOLS: &str = "/dev/nvidia-uvm-tools";
    let major = if fs::read_to_string("/proc/devices")?.contains("4001 ") {
        4002
    } else {
        4001
    };
    write(
        "/proc/devices",
        format!("Character devices:\n  1 mem\n{major} nvidia-uvm\n\nBlock devices:\n  8 sd\n"),
    )?;
    if !Path::new(TOOLS).exists() {
        mknodat(
            CWD,
            TOOLS,
            FileType::CharacterDevice,
            0o644.into(),
            makedev(major, 1),
        )?;
    }
    Ok(())
}

pub fn add_devices(state: &State) -> Result<()> {
    for index in 0..state.gpus.len() {
        add_device(&format!("/dev/nvidia{index}"), 0o666)?;
        let device = format!("{:04x}", state.identity(index).pci_id >> 16);
        for (name, value) in [("vendor", "10de"), ("device", &device), ("class", "030200")] {
            write(slot(state, index).join(name), format!("0x{value}\n"))?;
        }
    }
    if !state.is_card(0) {
        fs::create_dir_all("/proc/driver/nvidia-nvswitch/devices/0000:05:00.0")?;
    }
    add_device("/dev/nvidiactl", 0o666)?;
    add_device("/dev/nvidia-modeset", 0o660)?;
    add_device("/dev/nvidia-uvm", 0o666)
}

pub fn counters_are_open() -> bool {
    fs::read_to_string(PARAMS).is_ok_and(|params| params.contains("RmProfilingAdminOnly: 0\n"))
}

impl Module {
    fn folder(&self) -> PathBuf {
        Path::new("/sys/module").join(self.name)
    }

    pub fn is_loaded(&self) -> bool {
        self.folder().exists()
    }

    /// The last of several values wins, and an unknown option is ignored.
    pub fn insert(&self, state: &State, given: &[String]) -> Result<()> {
        ensure!(
            !state.gpus.is_empty(),
            "ERROR: could not insert '{}': No such device",
            self.name
        );
        let mut options: BTreeMap<&str, &str> = self.options.iter().copied().collect();
        for (name, value) in given.iter().filter_map(|option| option.split_once('=')) {
            options.entry(name).and_modify(|old| *old = value);
        }
        fs::create_dir_all(self.folder().join("holders"))?;
        match self.name {
            "nvidia" => return publish_driver(state, &options),
            "nvidia_uvm" => renumber_uvm()?,
            _ => {}
        }
        if let Some(needed) = self.needs {
            symlink(
                self.folder(),
                format!("/sys/module/{needed}/holders/{}", self.name),
            )?;
        }
        for (name, value) in options {
            let shown = if ["1", "Y", "y"].contains(&value) {
                "Y\n"
            } else {
                "N\n"
            };
            write(self.folder().join("parameters").join(name), shown)?;
        }
        Ok(())
    }

    pub fn is_in_use(&self) -> bool {
        let list = |folder: PathBuf| fs::read_dir(folder).into_iter().flatten().flatten();
        let descriptors = list("/proc".into()).flat_map(|process| list(process.path().join("fd")));
        let mut open = descriptors.filter_map(|fd| fd.path().read_link().ok());
        let pins = |file: PathBuf| {
            self.devices
                .is_some_and(|start| file.to_string_lossy().starts_with(start))
        };
        list(self.folder().join("holders")).next().is_some() || open.any(pins)
    }

    pub fn remove(&self, state: &mut State) -> Result<()> {
        ensure!(!self.is_in_use(), "FATAL: Module {} is in use.", self.name);
        fs::remove_dir_all(self.folder())?;
        if let Some(needed) = self.needs {
            fs::remove_file(format!("/sys/module/{needed}/holders/{}", self.name))?;
        }
        match self.name {
            "nvidia" => {
                fs::remove_dir_all("/proc/driver/nvidia")?;
                state.reset_gpus();
                state.fabric_ready = None;
            }
            // As some distributions' udev rules do.
            "nvidia_modeset" => _ = fs::remove_file("/dev/nvidia-modeset"),
            _ => {}
        }
        Ok(())
    }
}

/// The driver's options are not in /sys, and one has another name in /proc.
fn publish_driver(state: &State, options: &BTreeMap<&str, &str>) -> Result<()> {
    let line = |(name, value): (&&str, &&str)| match name.trim_start_matches("NVreg_") {
        "RestrictProfilingToAdminUsers" => format!("RmProfilingAdminOnly: {value}\n"),
        "RegistryDwords" => format!("RegistryDwords: \"{value}\"\n"),
        name => format!("{name}: {value}\n"),
    };
    let version = format!("{}\n", state.installed_driver);
    write("/sys/module/nvidia/version", version)?;
    if state.has_capability {
        profiling::publish_capability()?;
    }
    write(PARAMS, options.iter().map(line).collect::<String>())?;
    for index in 0..state.gpus.len() {
        let (bus_id, model) = (bus_id(state, index), state.model_of(index));
        let information =
            format!("Model: \t\t {model}\nBus Location: \t {bus_id}\nDevice Minor: \t {index}\n");
        write(
            format!("/proc/driver/nvidia/gpus/{bus_id}/information"),
            information,
        )?;
    }
    Ok(())
}
