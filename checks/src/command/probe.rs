//! The site's own programs.

use std::process;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use gpuwarden_host::command::{End, Output, Process, Programs, poll};
use gpuwarden_host::{child, lease, lock};
use gpuwarden_policy::config::Config;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::units::Span;

use super::{Command, Name, Settings, finding};
use crate::passive::Inputs;

pub fn check(inputs: &Inputs) -> Vec<Finding> {
    let commands = inputs
        .config
        .get::<Settings>()
        .enabled()
        .filter(|(_, command)| !command.active);
    std::thread::scope(|scope| {
        let start = |(name, command)| scope.spawn(move || run(inputs, name, command));
        let threads: Vec<_> = commands.map(start).collect();
        threads.into_iter().map(child::result_of).collect()
    })
}

fn run(inputs: &Inputs, name: &Name, command: &Command) -> Finding {
    let not_now = |why| finding(name, Verdict::Skip, "leased", format!("not judged: {why}"));
    let attempt = || {
        let start = Instant::now();
        // The program holds this lock itself, so no second copy starts while one is hung.
        let take = || lock::try_named(&format!("command-{name}.lock")).transpose();
        let only_one =
            poll(command.timeout().0 / 2, take).context("its last run has not ended")??;
        let mut process = prepare(inputs.config, &inputs.slurm.node, command)?;
        process.stdin(only_one);
        let process = Process::start(process)?.abandon_after(Duration::from_secs(1));
        let left = command.timeout().0 - Duration::from_secs(start.elapsed().as_secs());
        // End the program if a job's settings are being changed, since it may hold the driver open.
        process.finish(Span(left), lease::is_changing)
    };
    let output = (!lease::is_changing()).then(attempt);
    let found = match output {
        Some(output) if !output.as_ref().is_ok_and(|o| o.end == End::Interrupted) => {
            judge(name, command, output)
        }
        _ => return not_now("a job's settings are being changed"),
    };
    let is_excused = !command.during_leases && !inputs.leased().stop_units.is_empty();
    match found.verdict > Verdict::Pass && is_excused {
        true => not_now(&format!(
            "a job has units stopped, and it {}",
            found.message
        )),
        false => found,
    }
}

pub fn prepare(config: &Config, node: &str, command: &Command) -> Result<process::Command> {
    let run = command.run.as_ref().context("it has no `run`")?;
    let programs = Programs::new(&config.settings.paths, command.timeout());
    let mut process = programs.command(run.program())?;
    process
        .args(run.args())
        .env("SLURMD_NODENAME", node)
        .envs(&command.env);
    Ok(process)
}

pub fn judge(name: &Name, command: &Command, output: Result<Output>) -> Finding {
    match output {
        Ok(Output {
            end,
            stdout,
            stderr,
        }) => {
            let code = match end {
                End::Exited(status) => status.code(),
                _ => None,
            };
            command.judge(name, code.ok_or_else(|| end.to_string()), &stdout, &stderr)
        }
        Err(error) => finding(
            name,
            Verdict::Error,
            "command-error",
            format!("cannot run: {error:#}"),
        )
        .advise(format!(
            "Put that right, or correct commands.{name} in the config."
        )),
    }
}
