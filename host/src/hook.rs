//! What the prolog and the epilog have in common as programs.

use std::process::ExitCode;

use anyhow::Result;
use gpuwarden_policy::job::Job;
use gpuwarden_policy::notice::FROM_PLUGIN;
use gpuwarden_policy::units::Span;

use crate::log;

/// Long enough for another job's reload or restore, with every step slow.
pub const RELOAD_PATIENCE: Span = Span::secs(20 * 60);

/// Who started the hook.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Plugin,
    /// Through `Prolog=` or `Epilog=`.
    Slurmd,
}

/// Runs a prolog or epilog. If `hook` fails, the exit code is 1, and Slurm drains the node.
pub fn main(name: &str, purpose: &str, hook: impl FnOnce(&Job, Caller) -> Result<()>) -> ExitCode {
    let usage = format!("{purpose}\nSlurm runs {name} for each job; it takes no arguments.");
    let first = std::env::args_os().nth(1);
    let caller = match first.as_ref().map(|arg| arg.to_str().unwrap_or_default()) {
        None => Caller::Slurmd,
        Some(FROM_PLUGIN) => Caller::Plugin,
        Some("-V" | "--version") => return say(&format!("{name} {}", env!("CARGO_PKG_VERSION"))),
        Some("-h" | "--help") => return say(&usage),
        Some(_) => return complain(&usage, 3),
    };
    let variable = |name: &str| Some(std::env::var_os(name)?.to_string_lossy().into_owned());
    let job = match Job::from_env(variable) {
        Ok(job) => job,
        Err(error) => return complain(&format!("{name}: {error:#}"), 3),
    };
    match hook(&job, caller) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log::error(format!("job {}: {error:#}", job.run.id));
            complain(&format!("{name}: {error:#}"), 1)
        }
    }
}

fn say(text: &str) -> ExitCode {
    println!("{text}");
    ExitCode::SUCCESS
}

fn complain(text: &str, code: u8) -> ExitCode {
    eprintln!("{text}");
    ExitCode::from(code)
}
