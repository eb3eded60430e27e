//! The facts about a host that [`crate::examine`] collects for `doctor`.

use std::collections::BTreeMap;
use std::path::PathBuf;

use gpuwarden_bench::ffi::presence::Part;
use gpuwarden_bench::workload::Cause;
use gpuwarden_fleet::scheduling::partition::Partition;
use gpuwarden_host::slurm::conf::gres::Gres;
use gpuwarden_host::slurm::conf::plugstack::{Entry, Flaw};
use gpuwarden_host::slurm::conf::{Node, Release, Settings};
use gpuwarden_host::trust::WriteAccess;
use gpuwarden_policy::machine::Hardware;
use serde::{Deserialize, Serialize};

pub type Seen<T> = Result<T, Unseen>;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Unseen {
    /// Root could see it.
    Denied(String),
    /// It is not on this host.
    Elsewhere(String),
    Failed(String),
}

#[derive(Clone, Debug)]
pub struct Facts {
    /// The host's name in Slurm, if it has one.
    pub host: String,
    /// Seconds since 1970.
    pub now: u64,
    pub config: ConfigState,
    pub slurm: Result<Slurm, NoSlurm>,
    /// `None` on a host with no NVIDIA GPU.
    pub gpus: Option<Seen<Gpus>>,
    /// The config, the state folders and whatever else root relies on, where they exist.
    pub own_files: Vec<File>,
    /// The programs and units that this host needs and lacks, each with what needs it.
    pub lacking: Vec<(String, String)>,
    /// When the health check last ran in this boot.
    pub last_check: Option<u64>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ConfigState {
    Loaded,
    Invalid(String),
    /// A user other than root can change the config. One of [`Facts::own_files`] says how.
    Untrusted,
    Unseen(Unseen),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum NoSlurm {
    /// Slurm's commands were not found. The field is a folder of the caller's `PATH` that has them.
    NoCommands(Option<PathBuf>),
    /// Neither the controller nor a file gave the settings.
    NoSettings(String),
}

#[derive(Clone, Debug)]
pub struct Slurm {
    /// The release of this host's Slurm commands.
    pub release: Option<Release>,
    /// The controller's settings, or those of this host's slurm.conf if the controller does not answer.
    pub settings: Settings,
    /// Why the controller gave no settings.
    pub silence: Option<String>,
    /// `SLURM_CONF`, if Slurm's commands do not work without that variable.
    pub needed_variable: Option<PathBuf>,
    /// This host is one of Slurm's nodes.
    pub is_node: bool,
    pub slurmd: Slurmd,
    pub nodes: Seen<BTreeMap<String, Node>>,
    pub partitions: Seen<Vec<Partition>>,
    pub plugstack: Seen<Plugstack>,
    pub gres: Seen<Gres>,
    pub cgroup: Seen<Settings>,
    /// What `Prolog` and `Epilog` run on this node, directly or not.
    pub prologs: Vec<Script>,
    pub epilogs: Vec<Script>,
    /// The same for `HealthCheckProgram`.
    pub health_checks: Vec<Script>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Slurmd {
    /// The caller is not root, and so cannot see what slurmd has loaded.
    Hidden,
    Down,
    WithoutPlugin,
    WithPlugin,
}

#[derive(Clone, Debug)]
pub struct Plugstack {
    pub path: PathBuf,
    /// The lines that name gpuwarden's plugin.
    pub plugins: Vec<Plugin>,
    /// Those of plugstack.conf and its includes that users cannot read.
    pub closed: Vec<File>,
}

#[derive(Clone, Debug)]
pub struct Plugin {
    /// Such as `/etc/slurm/plugstack.conf:3`.
    pub place: String,
    pub entry: Entry,
    /// A syntax error in this line or in an `include` that leads to it, with that line's place.
    pub flaw: Option<(Flaw, String)>,
    pub file: File,
    /// The Slurm release that the file was built for, or why it is not a plugin.
    pub built_for: Result<Release, String>,
    /// The prolog and the epilog that it would run.
    pub programs: Vec<File>,
}

#[derive(Clone, Debug)]
pub struct Script {
    pub file: File,
    /// Empty for a compiled program.
    pub text: Seen<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct File {
    pub path: PathBuf,
    /// `None` if it does not exist.
    pub found: Seen<Option<Access>>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Access {
    pub mode: u32,
    /// The file, or a folder above it, that keeps users out.
    pub closed_at: Option<PathBuf>,
    /// How somebody other than root can change it.
    pub opening: Option<WriteAccess>,
}

#[derive(Clone, Debug, Default)]
pub struct Gpus {
    pub hardware: Hardware,
    /// Every user may profile already.
    pub counters_open: bool,
    pub has_capability: bool,
    pub is_on_grace: bool,
    /// The loaded driver's version and the installed one's, where they differ.
    pub other_driver: Option<(String, String)>,
    /// The processes that have the driver open. Only root sees them.
    pub holders: Option<Vec<Holder>>,
    pub libraries: Vec<Library>,
    /// The program that the bandwidth check would run in place of its own benchmark.
    pub nccl_tests: Option<File>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Holder {
    pub name: String,
    /// The systemd service that it runs in.
    pub unit: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Library {
    pub part: Part,
    pub trouble: Option<Cause>,
}
