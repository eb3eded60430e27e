//! Kernel modules and their options.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

pub const DRIVER: &str = "nvidia";

/// The driver's option that keeps the profiling counters for root while it is not 0.
pub const RESTRICT_PROFILING: &str = "NVreg_RestrictProfilingToAdminUsers";

/// The path prefix of each module's device files. The first match counts.
const DEVICE_FILES: [(&str, &str); 5] = [
    ("/dev/nvidia-uvm", "nvidia_uvm"),
    ("/dev/nvidia-modeset", "nvidia_modeset"),
    ("/dev/nvidia-fs", "nvidia_fs"),
    ("/dev/gdrdrv", "gdrdrv"),
    ("/dev/nvidia", DRIVER),
];

/// The module that stays loaded while this file is open.
pub fn pinned_by(path: &str) -> Option<&'static str> {
    let mut all = DEVICE_FILES.into_iter();
    all.find_map(|(start, module)| path.starts_with(start).then_some(module))
}

pub fn has_device_files(module: &str) -> bool {
    DEVICE_FILES.iter().any(|(_, name)| *name == module)
}

/// The name of the driver's file, from the output of `modprobe --show-depends nvidia`, where an
/// `install` line loads it under another. Debian's is `nvidia-current`.
pub fn renamed_driver(steps: &str) -> Option<&str> {
    let command = steps.lines().last()?.strip_prefix("install ")?;
    let mut words = command.split([' ', ';']);
    words.find(|word| word.starts_with("nvidia-") || word.starts_with("nvidia_"))
}

/// Whether this GPU model is paired with a Grace CPU. Such GPUs add their memory to the kernel's,
/// and the kernel cannot always release it for a driver reload.
pub fn is_on_grace(model: &str) -> bool {
    let mut words = model.split_whitespace();
    words.any(|word| ["GH200", "GB10", "GB200", "GB300"].contains(&word))
}

pub type Options = BTreeMap<String, String>;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Module {
    pub name: String,
    pub options: Options,
}

impl Module {
    /// The driver's options from `/proc/driver/nvidia/params`, under the names modprobe takes.
    pub fn driver(params: &str) -> Module {
        let options = params.lines().filter_map(|line| {
            let (key, value) = line.split_once(':')?;
            let name = match key.trim() {
                "RmProfilingAdminOnly" => RESTRICT_PROFILING.to_owned(),
                key => format!("NVreg_{key}"),
            };
            Some((name, value.trim().trim_matches('"').to_owned()))
        });
        Module {
            name: DRIVER.to_owned(),
            options: options.collect(),
        }
    }

    /// The options whose value in `loaded` differs from ours, with our values.
    pub fn corrections(&self, loaded: &Module) -> Options {
        let mut wrong = self.options.clone();
        wrong.retain(|key, value| {
            loaded
                .options
                .get(key)
                .is_some_and(|now| plain(now) != plain(value))
        });
        wrong
    }
}

/// Normalises a value for comparison, since the kernel may show `1` as `Y`, or hex as decimal.
fn plain(value: &str) -> String {
    let hex = value
        .strip_prefix("0x")
        .map(|digits| u64::from_str_radix(digits, 16));
    match (value, hex) {
        ("Y" | "y", _) => "1".to_owned(),
        ("N" | "n", _) => "0".to_owned(),
        (_, Some(Ok(number))) => number.to_string(),
        _ => value.to_owned(),
    }
}
