//! The installed programs, as a site would use them, on real Slurm with simulated GPUs.

mod bench;
mod budget;
mod built_in;
mod capability;
mod check;
mod commands;
mod config_files;
mod constraints;
mod crash;
mod dashboard;
mod doctor;
mod drain;
mod fleet;
mod gpu;
mod hardware;
mod hardware_suite;
mod health;
mod host;
mod import;
mod init;
mod install_page;
mod job_kinds;
mod job_submit;
mod jobs;
mod kernel_log;
mod lab;
mod metrics;
mod network;
mod nvperf;
mod packages;
mod plain_hooks;
mod preflight;
mod record;
mod recovery;
mod reload;
mod repair;
mod script_faults;
mod sidecars;
mod simulator;
mod site_settings;
mod stragglers;
mod submission;
mod sweep;
mod training;
mod undrain;

use gpuwarden_tests::lab::{Cluster, Machine, Node, Setup};
use gpuwarden_tests::sim::State;

const MARKER: &str = "/var/spool/slurmd/nvperfenabled";
const LEASE: &str = "/run/gpuwarden/leases.json";

/// A job script that prints [`OPEN`] or [`CLOSED`], and succeeds either way.
const PROFILE: &str = "ncu || true";
const OPEN: &str = "ncu: read the";
const CLOSED: &str = "ERR_NVGPUCTRPERM";

const IMPATIENT: &str = "[nvperf]\nbusy_timeout = '0s'\n";
const DRAINING: &str = "[drain]\ndry_run = false\n";

/// A config that drains, and confirms a failure without waiting. Keys of `[drain]` may follow it.
fn draining_for(checks: &str) -> String {
    format!("checks = [{checks}]\n{DRAINING}confirm_after = '0s'\n")
}

fn json_of(machine: &Machine, command: &str) -> serde_json::Value {
    let out = machine
        .sh(&format!("gpuwarden --format json {command} 2>/dev/null"))
        .out;
    serde_json::from_str(&out).expect(&out)
}

/// The findings of a command that are not passes, each as "verdict code subject".
fn troubles(node: &Node, command: &str) -> Vec<String> {
    let report = json_of(node, command);
    let brief = |finding: &serde_json::Value| {
        let text = |key: &str| finding[key].as_str().unwrap().to_owned();
        let needs_advice = ["warn", "fail", "error"].contains(&&*text("verdict"));
        assert!(!needs_advice || !text("advice").is_empty(), "{finding}");
        ["verdict", "code", "subject"]
            .map(text)
            .join(" ")
            .trim()
            .to_owned()
    };
    let all = report["findings"].as_array().unwrap().iter().map(brief);
    all.filter(|line| !line.starts_with("pass")).collect()
}

fn install_script(node: &Machine, name: &str, body: &str) {
    node.write("/run/script", format!("#!/bin/bash\n{body}\n"));
    node.ok(&format!("install /run/script /usr/sbin/{name}"));
}

fn cluster(gpu_nodes: usize, config: &str) -> Cluster {
    Cluster::start(Setup {
        gpu_nodes,
        config: config.into(),
        ..Setup::default()
    })
}

fn with_config_on_login_host(setup: Setup) -> Cluster {
    let config = setup.config.clone();
    let cluster = Cluster::start(setup);
    cluster
        .controller
        .write("/etc/gpuwarden/gpuwarden.toml", config);
    cluster
}

/// Its nodes have NVIDIA's libraries, and no nccl-tests.
fn cuda_cluster(gpu_nodes: usize, config: &str) -> Cluster {
    let cluster = cluster(gpu_nodes, config);
    for node in &cluster.nodes {
        node.install_cuda();
        node.remove_nccl_tests();
    }
    cluster
}

/// For a scenario that an earlier Slurm cannot run. The notice bypasses the capture of output.
fn slurm_has(feature: &str, release: &str) -> bool {
    use std::io::Write;
    let has_it = gpuwarden_tests::lab::slurm_is_at_least(release);
    if !has_it {
        let thread = std::thread::current();
        let name = thread.name().unwrap_or_default();
        let notice = format!("Not run: {name}, as {feature} needs Slurm {release}\n");
        std::io::stderr().write_all(notice.as_bytes()).unwrap();
    }
    has_it
}

fn has_workers(node: &Node) -> bool {
    node.sh("pgrep -f '^gpuwarden --child worker'").code == 0
}

/// Boots the node again as other hardware.
fn rebuild(cluster: &Cluster, number: usize, change: impl FnOnce(&mut State)) -> &Node {
    let node = cluster.node(number);
    node.sim(change);
    node.reboot();
    cluster
        .sbatch(&format!("-w {}", node.name), "true")
        .completes();
    node
}

/// An A100, whose counters DCGM competes for, with a driver that has the profiling capability.
fn with_capability(state: &mut State) {
    state.has_capability = true;
    state.model = "NVIDIA A100-SXM4-80GB".into();
}

/// A site's own program: `turbo on` and `turbo off`.
fn install_turbo(node: &Node) {
    let script = "#!/bin/sh\necho $1 >> /var/turbo.log\ncase $1 in on) touch /run/site-turbo;; off) rm -f /run/site-turbo;; *) exit 2;; esac\n";
    node.write("/usr/sbin/turbo", script);
    node.ok("chmod +x /usr/sbin/turbo");
}

#[track_caller]
fn has(text: impl AsRef<str>, part: &str) {
    let text = text.as_ref();
    assert!(text.contains(part), "{part:?} is not in:\n{text}");
}

#[track_caller]
fn lacks(text: impl AsRef<str>, part: &str) {
    let text = text.as_ref();
    assert!(!text.contains(part), "{part:?} is in:\n{text}");
}
