//! One machine of the cluster: its namespaces, its files and its syslog.

use std::fs;
use std::io::{BufRead, BufReader, Read, Seek};
use std::os::unix::net::UnixDatagram;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex};

const PATH: &str = "/usr/sbin:/usr/bin:/sbin:/bin";

pub struct Machine {
    pub name: String,
    /// Its folder on the host.
    pub folder: PathBuf,
    unshare: Child,
    /// Its first process, as the host numbers it.
    init: String,
    socket: UnixDatagram,
    syslog: Arc<Mutex<Vec<String>>>,
}

/// A finished command.
#[derive(Debug)]
pub struct Ran {
    pub code: i32,
    /// Standard output and error together.
    pub out: String,
}

impl Machine {
    /// Without a `neighbour` to share one with, it gets a network of its own.
    pub(super) fn start(lab: &Path, name: &str, neighbour: Option<&Machine>) -> Machine {
        let folder = lab.join(name);
        fs::create_dir(&folder).unwrap();
        let socket = UnixDatagram::bind(folder.join("syslog")).unwrap();
        let syslog = Arc::new(Mutex::new(Vec::new()));
        let (listener, lines) = (socket.try_clone().unwrap(), syslog.clone());
        std::thread::spawn(move || {
            let mut buffer = [0; 8192];
            while let Ok(length @ 1..) = listener.recv(&mut buffer) {
                lines
                    .lock()
                    .unwrap()
                    .push(String::from_utf8_lossy(&buffer[..length]).into_owned());
            }
        });

        let mut command = Command::new("env");
        command.env_clear().env("PATH", PATH).current_dir("/");
        match neighbour {
            Some(other) => command.args(["nsenter", "--net", "--target", &other.init, "unshare"]),
            None => command.args(["unshare", "--net"]),
        };
        command.args([
            "--mount",
            "--uts",
            "--ipc",
            "--pid",
            "--fork",
            "--kill-child",
            "--mount-proc",
            "bash",
        ]);
        command.arg(lab.join("init.sh")).arg(lab).arg(name);
        let mut unshare = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut line = String::new();
        BufReader::new(unshare.stdout.take().unwrap())
            .read_line(&mut line)
            .unwrap();
        assert_eq!(
            line, "ready\n",
            "{name} needs namespaces and overlayfs (in Docker, --privileged)"
        );
        let init = Command::new("pgrep")
            .args(["--parent", &unshare.id().to_string()])
            .output();
        Machine {
            name: name.to_owned(),
            folder,
            init: String::from_utf8_lossy(&init.unwrap().stdout)
                .trim()
                .to_owned(),
            unshare,
            socket,
            syslog,
        }
    }

    /// Runs a command line as root.
    pub fn sh(&self, script: &str) -> Ran {
        self.run(&[], script)
    }

    pub fn sh_as(&self, user: &str, script: &str) -> Ran {
        self.run(
            &["setpriv", "--init-groups", "--reuid", user, "--regid", user],
            script,
        )
    }

    /// Runs a command line as root that must succeed, and returns its output.
    #[track_caller]
    pub fn ok(&self, script: &str) -> String {
        let ran = self.sh(&format!("set -e\n{script}"));
        assert_eq!(ran.code, 0, "on {}: {script}\n{}", self.name, ran.out);
        ran.out.trim().to_owned()
    }

    fn run(&self, wrapper: &[&str], script: &str) -> Ran {
        // A pipe would stay open for as long as any daemon that the command starts.
        let mut output = tempfile::tempfile().unwrap();
        let mut command = Command::new("nsenter");
        command.env_clear().env("PATH", PATH).env("LC_ALL", "C");
        command.args([
            "--target", &self.init, "--mount", "--uts", "--ipc", "--net", "--pid", "env", "--chdir",
        ]);
        command
            .arg(self.folder.with_file_name("work"))
            .args(wrapper);
        command.args([
            "timeout",
            "--foreground",
            "-s",
            "KILL",
            "180",
            "bash",
            "-c",
            script,
        ]);
        command
            .stdin(Stdio::null())
            .stdout(output.try_clone().unwrap())
            .stderr(output.try_clone().unwrap());
        let code = command.status().unwrap().code().unwrap_or(-1);
        let mut bytes = Vec::new();
        output
            .rewind()
            .and_then(|()| output.read_to_end(&mut bytes))
            .unwrap();
        let out = String::from_utf8_lossy(&bytes).into_owned();
        Ran { code, out }
    }

    /// Whether a daemon of the cluster listens on it.
    pub(super) fn is_port_open(&self, port: u16) -> bool {
        let table = fs::read_to_string(format!("/proc/{}/net/tcp", self.init)).unwrap();
        table.contains(&format!(":{port:04X} 00000000:0000 0A"))
    }

    #[track_caller]
    pub(super) fn wait_for_port(&self, port: u16) {
        super::wait_closely(&format!("a daemon on port {port}"), || {
            self.is_port_open(port)
        });
    }

    /// A command line that opens a root shell on this machine.
    pub fn entrance(&self) -> String {
        format!(
            "nsenter --all --target {} env -i PATH={PATH} TERM=xterm bash --norc",
            self.init
        )
    }

    /// Where the host finds one of this machine's files.
    pub fn path(&self, inside: &str) -> PathBuf {
        format!("/proc/{}/root{inside}", self.init).into()
    }

    pub fn has(&self, inside: &str) -> bool {
        self.path(inside).exists()
    }

    pub fn write(&self, inside: &str, text: impl AsRef<[u8]>) {
        let path = self.path(inside);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text).unwrap();
    }

    /// gpuwarden's messages, without their headers.
    pub fn syslog(&self) -> Vec<String> {
        let lines = self.syslog.lock().unwrap();
        let ours = lines
            .iter()
            .filter_map(|line| line.split_once(" gpuwarden[")?.1.split_once("]: "));
        ours.map(|(_, message)| message.to_owned()).collect()
    }

    #[track_caller]
    pub fn wait_for_syslog(&self, text: &str) {
        let logged = || self.syslog().iter().any(|line| line.contains(text));
        super::wait_closely(&format!("{text:?} in the syslog of {}", self.name), logged);
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        drop(self.unshare.stdin.take());
        _ = self.unshare.wait();
        _ = self.socket.shutdown(std::net::Shutdown::Both);
    }
}
