//! The driver's capabilities: whoever can read one's device file may do what it stands for.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use gpuwarden_policy::acl::{ATTRIBUTE, Acl};
use gpuwarden_policy::lease::{Capability, Counters};
use gpuwarden_policy::module::{DRIVER, RESTRICT_PROFILING};
use rustix::fs::{XattrFlags, getxattr, setxattr};
use rustix::io::Errno;

use crate::command::Programs;
use crate::node::attribute;
use crate::store;

const MINORS: &str = "/proc/driver/nvidia-caps/sys-minors";
/// The mode with which nvidia-modprobe makes the device file.
const ROOT_ONLY: u32 = 0o400;

/// A capability, by the driver's name for it.
#[derive(Clone, Copy)]
pub struct Kind(&'static str);

/// Reading the counters.
pub const PROFILER: Kind = Kind("profiler-device");
/// Tracing what the whole GPU does.
pub const TRACE: Kind = Kind("trace-device");

/// How the loaded driver gives access to the GPU profiling counters.
pub fn counters() -> Counters {
    let driver = super::modules::read(DRIVER);
    let restricted = driver.and_then(|mut driver| driver.options.remove(RESTRICT_PROFILING));
    Counters {
        open: restricted.as_deref() == Some("0"),
        grantable: PROFILER.is_offered(),
    }
}

fn field(file: impl AsRef<Path>, name: &str) -> Option<String> {
    let text = attribute(file);
    Some(
        text.lines()
            .find_map(|line| line.strip_prefix(name))?
            .trim()
            .to_owned(),
    )
}

impl Kind {
    fn control(self) -> PathBuf {
        Path::new("/proc/driver/nvidia/capabilities").join(self.0)
    }

    pub fn is_offered(self) -> bool {
        self.control().exists()
    }

    /// While this is 1, the setuid nvidia-modprobe makes the device file and resets its permissions.
    fn modify(self) -> Option<String> {
        field(self.control(), "DeviceFileModify:")
    }

    pub fn capture(self) -> Result<Capability> {
        let name = self.0;
        let minor = field(MINORS, &format!("{name} ")).and_then(|minor| minor.parse::<u32>().ok());
        let minor = minor.with_context(|| format!("{MINORS} does not list {name}"))?;
        let device = Path::new("/dev/nvidia-caps").join(format!("nvidia-cap{minor}"));
        let unshown = || {
            format!(
                "{} does not show DeviceFileModify",
                self.control().display()
            )
        };
        Ok(Capability {
            modify: self.modify().with_context(unshown)?,
            acl: device.exists().then(|| read_acl(&device)).transpose()?,
            device,
        })
    }

    pub fn bring_to(
        self,
        programs: &Programs,
        original: &Capability,
        users: &BTreeSet<u32>,
    ) -> Result<()> {
        let device = &original.device;
        let base = original.acl.clone().unwrap_or(Acl::of_mode(ROOT_ONLY));
        if users.is_empty() {
            if original.acl.is_none() {
                store::remove(device)?;
            } else if device.exists() {
                set_acl(device, &base)?;
            }
            return self.set_modify(&original.modify);
        }
        // A device file from before a reload can have a stale major number, which nvidia-modprobe
        // corrects.
        if original.modify == "1" && (self.modify().as_deref() != Some("0") || !device.exists()) {
            self.set_modify("1")?;
            programs.run(
                "nvidia-modprobe",
                &["-f", &self.control().to_string_lossy()],
            )?;
        }
        ensure!(
            device.exists(),
            "{} does not exist, and nvidia-modprobe did not make it",
            device.display()
        );
        self.set_modify("0")?;
        set_acl(device, &base.with_readers(users))
    }

    /// The driver ignores a write that it does not understand, without an error.
    fn set_modify(self, value: &str) -> Result<()> {
        let control = self.control();
        let shown = control.display();
        if self.modify().as_deref() != Some(value) {
            let written = fs::write(&control, format!("DeviceFileModify: {value}\n"));
            written.with_context(|| format!("cannot write {shown}"))?;
            ensure!(
                self.modify().as_deref() == Some(value),
                "{shown} did not take DeviceFileModify: {value}"
            );
        }
        Ok(())
    }
}

fn read_acl(device: &Path) -> Result<Acl> {
    let mut buffer = vec![0; 64 << 10];
    let acl = match getxattr(device, ATTRIBUTE, &mut buffer[..]) {
        Ok(length) => Acl::decode(&buffer[..length]).context("its format is unknown"),
        Err(Errno::NODATA | Errno::NOTSUP) => Ok(Acl::of_mode(device.metadata()?.mode())),
        Err(error) => Err(error.into()),
    };
    acl.with_context(|| format!("cannot read the access list of {}", device.display()))
}

fn set_acl(device: &Path, acl: &Acl) -> Result<()> {
    let shown = device.display();
    if read_acl(device)? != *acl {
        let set = setxattr(device, ATTRIBUTE, &acl.encode(), XattrFlags::empty());
        set.with_context(|| format!("cannot set the access list of {shown}"))?;
        ensure!(
            read_acl(device)? == *acl,
            "{shown} did not keep its access list"
        );
    }
    Ok(())
}
