//! NCCL's settings and its debug log, for both the library and nccl-tests.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::Write;
use std::sync::{LazyLock, Once};

use super::Software;

const NUMBERS: &str = "NCCL_P2P_DISABLE NCCL_SHM_DISABLE NCCL_IB_DISABLE NCCL_NVLS_ENABLE \
                       NCCL_MIN_NCHANNELS NCCL_MAX_NCHANNELS NCCL_MAX_CTAS NCCL_BUFFSIZE \
                       NCCL_CROSS_NIC NCCL_CUMEM_ENABLE NCCL_MNNVL_ENABLE";
const WORDS: &str = "NCCL_HOSTID NCCL_SOCKET_IFNAME NCCL_ALGO NCCL_PROTO NCCL_P2P_LEVEL \
                     NCCL_NET_GDR_LEVEL NCCL_TOPO_FILE";

/// The environment wins over the files, and a file's first line over its later ones.
static SETTINGS: LazyLock<BTreeMap<String, String>> = LazyLock::new(|| {
    let as_text = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        name.into_string().ok().zip(value.into_string().ok())
    };
    let mut all: BTreeMap<_, _> = std::env::vars_os().filter_map(as_text).collect();
    let own = all.get("NCCL_CONF_FILE").cloned();
    for path in own.into_iter().chain(["/etc/nccl.conf".into()]) {
        let text = fs::read_to_string(path).unwrap_or_default();
        for (name, value) in text.lines().filter_map(|line| line.split_once('=')) {
            all.entry(name.into()).or_insert(value.into());
        }
    }
    all
});

pub fn setting(name: &str) -> Option<&'static str> {
    let value = SETTINGS.get(name).map(String::as_str);
    value.filter(|value| !value.is_empty())
}

/// As with `strtoll`, a word such as `true` is 0.
pub fn number(name: &str) -> Option<i64> {
    setting(name).map(|value| value.trim().parse().unwrap_or(0))
}

/// Whether a variable such as `A,B` or `^A,B` takes in any of `names`.
pub fn selects(variable: &str, default: &str, names: &[&str]) -> bool {
    let value = setting(variable).unwrap_or(default);
    let (list, wanted) = value
        .strip_prefix('^')
        .map_or((value, true), |rest| (rest, false));
    let is_listed = |name: &str| {
        let matches = |word: &str| [name, "ALL"].iter().any(|n| n.eq_ignore_ascii_case(word));
        list.split(',').any(matches)
    };
    names.iter().any(|name| is_listed(name) == wanted)
}

pub fn hostname() -> String {
    let system = rustix::system::uname();
    system.nodename().to_string_lossy().into_owned()
}

#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Silent,
    Version,
    Warn,
    Info,
}

fn level() -> Level {
    match &*setting("NCCL_DEBUG").unwrap_or_default().to_uppercase() {
        "VERSION" => Level::Version,
        "WARN" => Level::Warn,
        "INFO" | "ABORT" | "TRACE" => Level::Info,
        _ => Level::Silent,
    }
}

/// NCCL opens the file anew and truncates it, whatever it is and whoever else writes to it.
static FILE: LazyLock<Option<File>> = LazyLock::new(|| {
    let pattern = setting("NCCL_DEBUG_FILE").filter(|_| level() > Level::Version)?;
    let path = pattern.replace("%h", &hostname());
    File::create(path.replace("%p", &std::process::id().to_string())).ok()
});

fn print(line: String) {
    _ = match FILE.as_ref() {
        Some(mut file) => file.write_all((line + "\n").as_bytes()),
        None => std::io::stdout().write_all((line + "\n").as_bytes()),
    };
}

/// The log, as written on behalf of one CUDA device.
#[derive(Clone, Copy)]
pub struct Log(pub usize);

impl Log {
    fn origin(self) -> String {
        let pid = std::process::id();
        format!("{}:{pid}:{pid} [{}]", hostname(), self.0)
    }

    pub fn info(self, subsystems: &[&str], text: &str) {
        let wanted = || selects("NCCL_DEBUG_SUBSYS", "INIT,BOOTSTRAP,ENV", subsystems);
        if level() == Level::Info && wanted() {
            print(format!("{} NCCL INFO {text}", self.origin()));
        }
    }

    /// `source` is a file of NCCL's, and a line in it.
    pub fn warn(self, source: &str, text: &str) {
        if level() >= Level::Warn {
            print(format!("\n{} {source} NCCL WARN {text}", self.origin()));
        }
    }

    /// What a process logs once, however many communicators it makes.
    pub fn introduce(self, software: &Software) {
        let (nccl, cuda) = (software.nccl, software.nccl_cuda);
        static ONCE: Once = Once::new();
        ONCE.call_once(|| {
            let (major, minor) = (cuda / 1000, cuda % 1000 / 10);
            let release = format!("{}.{}.{}", nccl / 10_000, nccl / 100 % 100, nccl % 100);
            let version = format!("NCCL version {release}+cuda{major}.{minor}");
            match level() {
                Level::Silent => {}
                Level::Version | Level::Warn => print(version),
                Level::Info if nccl < 22_200 && FILE.is_none() => print(version),
                Level::Info => print(format!("{} NCCL INFO {version}", self.origin())),
            }
            let is_set = setting("NCCL_PROTO").is_some();
            if let Some(words) = software.ofi_plugin.and_then(|it| it.announcement(is_set)) {
                self.info(&["INIT"], &format!("NET/OFI {words}"));
                if !is_set {
                    self.info(&["ENV"], "NCCL_PROTO set by environment to simple");
                }
            }
            let numbers = NUMBERS.split(' ');
            let numbers = numbers.map(|name| (name, number(name).map(|n| format!("{n}."))));
            let words = WORDS.split(' ');
            let words = words.map(|name| (name, setting(name).map(str::to_owned)));
            for (name, value) in numbers.chain(words) {
                if let Some(value) = value {
                    self.info(&["ENV"], &format!("{name} set by environment to {value}"));
                }
            }
        });
    }
}
