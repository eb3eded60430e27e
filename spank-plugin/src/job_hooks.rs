//! On a compute node, before and after a job: running the prolog and epilog programs.

use std::fs::{self, DirBuilder};
use std::os::unix::fs::DirBuilderExt;
use std::path::Path;
use std::process::{Command, Stdio};

use gpuwarden_policy::constraint::{BUILT_IN, PREFLIGHT};
use gpuwarden_policy::job::Job;
use gpuwarden_policy::notice::{FROM_PLUGIN, Notice};
use gpuwarden_policy::paths;

use crate::ffi::{self, Spank};
use crate::{Failed, Outcome};

enum Trouble {
    /// The program found the node unfit for jobs, and has said why.
    Unfit,
    /// The program is missing, or it crashed.
    NoAnswer(String),
}

pub fn prolog(spank: &Spank) -> Outcome {
    let Ok(job) = Job::from_env(|name| std::env::var(name).ok()) else {
        return Ok(());
    };
    for word in &spank.args.unknown {
        ffi::error(&format!(
            "gpuwarden: ignoring {word:?} in plugstack.conf; the arguments are bindir=/FOLDER and whole_node=A,B"
        ));
    }
    // An earlier run of a requeued job may have left one.
    _ = fs::remove_file(paths::notice(job.run.id));
    let changes_node = |name: &str| {
        name != PREFLIGHT
            && (BUILT_IN.contains(&name) || spank.args.whole_node.iter().any(|own| own == name))
    };
    match run(spank, paths::PROLOG) {
        Ok(()) => Ok(()),
        Err(Trouble::Unfit) => Err(Failed),
        // Let ordinary jobs run: a wrong bindir= affects every node, and must not stop the cluster.
        Err(Trouble::NoAnswer(why)) if !has_ledger() && !job.features().any(changes_node) => {
            if job.features().any(|name| name == PREFLIGHT) {
                let warning = format!("warning: the pre-flight could not run: {why}");
                _ = leave(&job, &Notice::information(&[warning]));
            }
            Ok(())
        }
        Err(Trouble::NoAnswer(why)) => {
            let node = std::env::var("SLURMD_NODENAME").unwrap_or_default();
            let notice = Notice::refusal(&node, &format!("{why}; tell an administrator"));
            leave(&job, &notice).map_err(|_| Failed)
        }
    }
}

pub fn epilog(spank: &Spank) -> Outcome {
    // If the epilog program is killed, a second run finishes its restore.
    for _ in 0..2 {
        match run(spank, paths::EPILOG) {
            Err(Trouble::NoAnswer(_)) if has_ledger() => {}
            Err(Trouble::Unfit) => break,
            _ => return Ok(()),
        }
    }
    Err(Failed)
}

fn has_ledger() -> bool {
    Path::new(paths::LEDGER).exists()
}

fn leave(job: &Job, notice: &Notice) -> std::io::Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(paths::RUN_DIR)?;
    fs::write(paths::notice(job.run.id), notice.encode())
}

/// The program inherits the environment that slurmd made for the hook, none of it the user's.
fn run(spank: &Spank, program: &str) -> Result<(), Trouble> {
    let path = spank.args.bindir(ffi::own_path().as_deref()).join(program);
    let mut command = Command::new(&path);
    let status = command.arg(FROM_PLUGIN).stdin(Stdio::null()).status();
    let why = match status {
        Ok(status) if status.success() => return Ok(()),
        Ok(status) if status.code() == Some(1) => return Err(Trouble::Unfit),
        Ok(status) => format!("{} ended with {status}", path.display()),
        Err(error) => format!("cannot run {}: {error}", path.display()),
    };
    ffi::error(&format!("gpuwarden: {why}"));
    Err(Trouble::NoAnswer(why))
}
