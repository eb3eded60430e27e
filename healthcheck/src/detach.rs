//! Starting the copy of the health check that does the slow part, outside slurmd's limits.

use std::os::unix::process::CommandExt;
use std::process::{Command, Stdio};

use anyhow::{Context, Result};
use gpuwarden_host::command::Programs;
use gpuwarden_host::{config, limits, node};
use gpuwarden_policy::units::Span;

/// How long systemd-run may take: what is left of slurmd's 60 s after the passive checks.
const PATIENCE: Span = Span::secs(8);

/// The limits are those of slurmd's own unit, which NCCL needs to register memory with a network
/// adapter. Exit codes 1 to 3 are verdicts, so systemd must not mark the unit as failed.
const PROPERTIES: [&str; 4] = [
    "LimitMEMLOCK=infinity",
    "LimitNOFILE=131072",
    "TasksMax=infinity",
    "SuccessExitStatus=1 2 3",
];

pub fn start() -> Result<()> {
    if !limits::has_systemd() {
        return as_child(&[]);
    }
    as_service().or_else(|error| {
        // Stale leases and unconfirmed faults must be handled even if systemd-run fails.
        as_child(&["--no-active-checks"])?;
        Err(error.context("no active check runs, as it would be held to slurmd's limits"))
    })
}

fn as_service() -> Result<()> {
    let own = std::env::current_exe()?;
    let mut args = Vec::from(["--quiet", "--collect", "--no-block"].map(String::from));
    args.push(format!("--unit=gpuwarden-check-{}", std::process::id()));
    args.push("--description=gpuwarden's active checks".to_owned());
    args.extend(PROPERTIES.map(|property| format!("--property={property}")));
    // The copy writes to syslog itself.
    args.extend(["Output", "Error"].map(|stream| format!("--property=Standard{stream}=null")));
    for name in ["SLURMD_NODENAME", "SLURM_CONF", "SLURM_CONF_SERVER"] {
        args.extend(std::env::var(name).map(|value| format!("--setenv={name}={value}")));
    }
    args.extend([own.display().to_string(), "--detached".to_owned()]);
    let paths = config::settings_or_defaults(&node::name()).paths;
    let args: Vec<&str> = args.iter().map(String::as_str).collect();
    Programs::new(&paths, PATIENCE)
        .run("systemd-run", &args)
        .map(drop)
}

fn as_child(flags: &[&str]) -> Result<()> {
    // slurmd kills our process group when we exit, and waits for whoever keeps our output open.
    let mut copy = Command::new(std::env::current_exe()?);
    copy.arg("--detached").args(flags).process_group(0);
    copy.stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    copy.spawn()
        .map(drop)
        .context("cannot start the detached check")
}
