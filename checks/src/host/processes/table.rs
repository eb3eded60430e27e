//! The node's processes. Each fact is read when it is first needed, since most checks need few.

use std::fs::{self, File};
use std::io::{self, Read};
use std::os::unix::fs::MetadataExt;
use std::sync::{LazyLock, OnceLock};

use gpuwarden_host::{child, node};
use rustix::fs::{AtFlags, statat};

use crate::host::first_user_id;

pub struct Table {
    /// In the order of their pids.
    pub processes: Vec<Process>,
    /// The uids below this one belong to the system.
    pub first_user: u32,
}

#[derive(Debug, Default)]
pub struct Process {
    pub pid: u32,
    /// The effective uid. It is `None` once the process has ended.
    pub uid: OnceLock<Option<u32>>,
    pub name: OnceLock<String>,
    pub command: OnceLock<String>,
    pub status: OnceLock<Option<Status>>,
    /// The status, read a second time.
    pub later_status: OnceLock<Option<Status>>,
    pub program: OnceLock<Program>,
    /// The text of /proc/PID/cgroup.
    pub cgroups: OnceLock<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status {
    pub parent: u32,
    pub real_uid: u32,
    /// It has ended, and only waits for its parent to notice.
    pub is_zombie: bool,
}

/// The file that a process runs, which its owner cannot misname.
#[derive(Clone, Debug, Default)]
pub struct Program {
    pub path: String,
    pub is_setuid: bool,
}

impl Status {
    /// The kernel escapes a newline in the process's name here, so the name cannot forge a line.
    pub fn parse(status: &str) -> Option<Status> {
        let field = |key: &str| {
            let line = status.lines().find_map(|line| line.strip_prefix(key))?;
            line.split_whitespace().next()
        };
        Some(Status {
            parent: field("PPid:")?.parse().ok()?,
            real_uid: field("Uid:")?.parse().ok()?,
            // A process whose first thread has ended is shown as a zombie, though the others run.
            is_zombie: field("State:")? == "Z" && field("Threads:").is_none_or(|n| n == "1"),
        })
    }
}

impl Table {
    pub fn read() -> io::Result<Table> {
        let mut processes = Vec::new();
        for entry in fs::read_dir("/proc")? {
            if let Some(Ok(pid)) = entry?.file_name().to_str().map(str::parse) {
                processes.push(Process {
                    pid,
                    ..Process::default()
                });
            }
        }
        processes.sort_by_key(|process| process.pid);
        Ok(Table {
            processes,
            first_user: first_user_id(&node::attribute("/etc/login.defs")),
        })
    }

    pub fn parent_of(&self, process: &Process) -> Option<&Process> {
        let parent = process.status()?.parent;
        let at = self.processes.binary_search_by_key(&parent, |own| own.pid);
        at.ok().map(|at| &self.processes[at])
    }
}

impl Process {
    /// The start of one of its files, which the kernel gives in one read.
    fn read(&self, file: &str) -> String {
        let mut bytes = [0; 4096];
        let file = File::open(format!("/proc/{}/{file}", self.pid));
        let length = file.and_then(|mut file| file.read(&mut bytes));
        String::from_utf8_lossy(&bytes[..length.unwrap_or(0)]).into_owned()
    }

    pub fn uid(&self) -> Option<u32> {
        // This is asked of every process, so the way to /proc is walked only once.
        static PROC: LazyLock<io::Result<File>> = LazyLock::new(|| File::open("/proc"));
        let folder = || match &*PROC {
            Ok(proc) => statat(proc, self.pid.to_string(), AtFlags::empty()),
            Err(_) => rustix::fs::stat(format!("/proc/{}", self.pid)),
        };
        *self.uid.get_or_init(|| Some(folder().ok()?.st_uid))
    }

    /// The kernel keeps 15 bytes of it.
    pub fn name(&self) -> &str {
        let name = self.name.get_or_init(|| self.read("comm"));
        name.strip_suffix('\n').unwrap_or(name)
    }

    /// The command line as `ps` shows it. Reading it hangs if the process is stuck in a driver.
    pub fn command(&self) -> &str {
        self.command.get_or_init(
            || match self.read("cmdline").replace('\0', " ").trim_end() {
                "" => format!("[{}]", self.name()),
                command => command.to_owned(),
            },
        )
    }

    pub fn first_word(&self) -> &str {
        self.command().split(' ').next().unwrap_or_default()
    }

    pub fn status(&self) -> Option<Status> {
        *self
            .status
            .get_or_init(|| Status::parse(&self.read("status")))
    }

    pub fn is_alive(&self) -> bool {
        self.status().is_some_and(|status| !status.is_zombie)
    }

    /// Whether it is still as [`status`](Self::status) found it: alive, say, with the same parent.
    pub fn is_unchanged(&self) -> bool {
        let read = || Status::parse(&self.read("status"));
        self.status() == *self.later_status.get_or_init(read)
    }

    /// By its real uid, since root's daemons take a user's effective uid for a moment.
    pub fn is_roots(&self) -> bool {
        self.status().is_some_and(|status| status.real_uid == 0)
    }

    pub fn program(&self) -> &Program {
        self.program.get_or_init(|| {
            let link = format!("/proc/{}/exe", self.pid);
            let path = fs::read_link(&link).unwrap_or_default();
            let path = path.to_string_lossy();
            Program {
                path: path.trim_end_matches(" (deleted)").to_owned(),
                is_setuid: fs::metadata(&link).is_ok_and(|file| file.mode() & 0o4000 != 0),
            }
        })
    }

    pub fn cgroups(&self) -> impl Iterator<Item = &str> {
        let lines = self.cgroups.get_or_init(|| self.read("cgroup")).lines();
        lines.filter_map(|line| line.splitn(3, ':').nth(2))
    }

    /// Whether it is a child of gpuwarden, whose command line holds the very patterns that it seeks.
    pub fn is_our_child(&self) -> bool {
        let rest = || self.command().strip_prefix("gpuwarden ");
        self.uid() == Some(0) && rest().is_some_and(|rest| rest.starts_with(child::FLAG))
    }
}

impl Program {
    pub fn name(&self) -> &str {
        self.path.rsplit('/').next().unwrap_or_default()
    }
}
