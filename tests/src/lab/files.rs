//! The files that all machines of a cluster share: its config, gpuwarden and the simulator.

use std::fs;
use std::os::unix::fs::{PermissionsExt, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::LazyLock;

use super::{Setup, slurm_conf};
use crate::sim;

const WORKSPACE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/..");

/// The folder of the programs under test. `cargo test` alone would not build them all.
pub static BUILD: LazyLock<PathBuf> = LazyLock::new(|| {
    std::env::var_os("GPUWARDEN_BUILD")
        .map(PathBuf::from)
        .unwrap_or_else(|| {
            run(Command::new(env!("CARGO")).args(["build", "--workspace"]));
            let target = std::env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into());
            Path::new(WORKSPACE).join(target).join("debug")
        })
});

/// The root of the system whose Slurm the machines run. The plugin must be built for it.
pub(super) static SYSTEM: LazyLock<PathBuf> =
    LazyLock::new(|| std::env::var_os("GPUWARDEN_SYSTEM").map_or("/".into(), PathBuf::from));

/// One copy of the programs for all clusters to link to, as debug builds are large. No machine
/// can change it through its overlay.
static STAGE: LazyLock<Folder> = LazyLock::new(|| {
    let stage = Folder::create();
    let destdir = format!("DESTDIR={}/gpuwarden", stage.path.display());
    make(&[
        "install-programs",
        "install-plugin",
        "PREFIX=/usr",
        &destdir,
    ]);
    for (built, installed) in [
        ("gpu-sim", "/usr/libexec/gpu-sim".into()),
        ("libsim_nvml.so", library_path("libnvidia-ml.so.1")),
    ] {
        let installed = format!("{}/simulator{}", stage.path.display(), installed.display());
        // A file that this process wrote could be inherited, still open, by another test's child.
        run(Command::new("install")
            .arg("-D")
            .arg(BUILD.join(built))
            .arg(installed));
    }
    stage
});

/// Runs the project's Makefile on the programs under test.
pub fn make(arguments: &[&str]) {
    run(Command::new("make")
        .env_remove("MAKEFLAGS")
        .arg(format!("BUILD={}", BUILD.display()))
        .args(arguments));
}

pub(super) fn run(command: &mut Command) -> String {
    let output = command.current_dir(WORKSPACE).output();
    let output = output.unwrap_or_else(|error| panic!("{command:?}: {error}; run `make deps`"));
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).into_owned()
}

/// A temporary folder. A process of its own removes it, so that it goes after Ctrl-C too.
pub struct Folder {
    pub path: PathBuf,
    sweeper: Child,
}

impl Folder {
    pub fn create() -> Folder {
        // Socket paths must be short.
        let folder = tempfile::Builder::new()
            .prefix("gpuwarden-lab.")
            .tempdir_in("/tmp");
        let path = folder.expect("/tmp is writable").keep();
        let script =
            r#"read -r; for _ in {1..20}; do rm -rf -- "$0" 2>/dev/null && break; sleep 0.1; done"#;
        let mut sweeper = Command::new("bash");
        sweeper
            .args(["-c", script])
            .arg(&path)
            .stdin(Stdio::piped())
            .process_group(0);
        Folder {
            sweeper: sweeper.spawn().unwrap(),
            path,
        }
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        drop(self.sweeper.stdin.take());
        _ = self.sweeper.wait();
    }
}

/// What any machine needs to start, with no Slurm config and no programs of ours.
pub(super) fn write_bare(lab: &Path) {
    rustix::process::umask(0o022.into());
    let root = lab.join("root");
    for folder in [
        "etc/slurm",
        "var",
        "opt/nccl-tests/build",
        "usr/bin",
        "usr/sbin",
        "usr/libexec",
        "../work",
        "../state",
    ] {
        fs::create_dir_all(root.join(folder)).unwrap();
    }
    fs::set_permissions(lab, PermissionsExt::from_mode(0o755)).unwrap();
    fs::set_permissions(lab.join("work"), PermissionsExt::from_mode(0o1777)).unwrap();
    fs::write(lab.join("init.sh"), include_str!("init.sh")).unwrap();
    symlink(&*SYSTEM, lab.join("system")).unwrap();
}

pub fn write(lab: &Path, setup: &Setup) {
    write_bare(lab);
    let root = lab.join("root");
    let parts = ["simulator", "gpuwarden"];
    for part in &parts[..if setup.installed { 2 } else { 1 }] {
        let files = STAGE.path.join(part).join("usr");
        run(Command::new("cp").arg("-al").arg(files).arg(&root));
    }
    for tool in sim::tool_paths() {
        symlink(
            "/usr/libexec/gpu-sim",
            root.join(tool.trim_start_matches('/')),
        )
        .unwrap();
    }

    let names = Vec::from_iter((1..=setup.gpu_nodes + setup.cpu_nodes).map(|i| format!("n{i}")));
    let hosts = format!("127.0.0.1 localhost ctl {}\n", names.join(" "));
    fs::write(root.join("etc/hosts"), hosts).unwrap();
    fs::write(root.join("etc/nccl.conf"), "\n").unwrap();
    for (name, text) in slurm_conf::files(lab, &names, setup) {
        fs::write(root.join("etc/slurm").join(name), text + "\n").unwrap();
    }
}

/// Where NVIDIA's packages put a library. A simulated one thus covers a real one in the host.
pub fn library_path(name: &str) -> PathBuf {
    let debian = PathBuf::from(format!("/usr/lib/{}-linux-gnu", std::env::consts::ARCH));
    let folder = if debian.exists() {
        debian
    } else {
        "/usr/lib64".into()
    };
    folder.join(name)
}
