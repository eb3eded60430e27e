//! Running other programs: from an argument list, in a clean environment, with a deadline.

use std::fmt;
use std::fs::File;
use std::os::unix::fs::FileExt;
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use gpuwarden_policy::text::one_line;
use gpuwarden_policy::units::Span;
use gpuwarden_policy::values::{Argv, Paths};
use rustix::event::{PollFd, PollFlags};
use rustix::fs::{MemfdFlags, memfd_create};
use rustix::process::{Pid, PidfdFlags, Signal, kill_process_group, pidfd_open};

use crate::{sys, trust};

/// Slurm gives its hooks no `PATH`.
const STANDARD_PATH: &str = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin";
const MOST_OUTPUT: u64 = 64 << 20;

/// Where programs are found, and how long each may take.
#[derive(Clone, Debug)]
pub struct Programs {
    paths: Paths,
    pub timeout: Span,
    /// The time by which all programs must have finished.
    deadline: Option<Instant>,
    has_plain_times: bool,
}

impl Programs {
    pub fn new(paths: &Paths, timeout: Span) -> Programs {
        let paths = paths.clone();
        Programs {
            paths,
            timeout,
            deadline: None,
            has_plain_times: false,
        }
    }

    /// Has Slurm's commands print times as seconds since 1970.
    pub fn with_plain_times(self) -> Programs {
        Programs {
            has_plain_times: true,
            ..self
        }
    }

    pub fn finish_by(&mut self, deadline: Instant) {
        self.deadline = Some(deadline);
    }

    pub fn has_time_for(&self, work: Duration) -> bool {
        self.deadline.is_none_or(|end| Instant::now() + work < end)
    }

    fn allowance(&self) -> Span {
        let left = |end: Instant| Span::secs(end.duration_since(Instant::now()).as_secs());
        self.deadline
            .map_or(self.timeout, |end| left(end).min(self.timeout))
    }

    pub fn find(&self, name: &str) -> Option<PathBuf> {
        let configured = self.paths.programs.iter().map(|folder| folder.0.as_path());
        let folders = configured.chain(STANDARD_PATH.split(':').map(Path::new));
        folders.map(|f| f.join(name)).find(|path| path.is_file())
    }

    /// The command for a program's name or absolute path.
    pub fn command(&self, program: &str) -> Result<Command> {
        let is_path = program.starts_with('/');
        let path = self.find(program).with_context(|| match is_path {
            true => format!("{program} does not exist"),
            false => format!("{program} is not installed, or its folder is not in paths.programs"),
        })?;
        if is_path || self.paths.programs.iter().any(|f| path.starts_with(&f.0)) {
            trust::require(&path)?;
        }
        let mut command = Command::new(path);
        command.env_clear().current_dir("/").stdin(Stdio::null());
        command.env("PATH", STANDARD_PATH).env("LC_ALL", "C");
        let configured = self.paths.slurm_conf.clone().map(|path| path.0.into());
        let slurm_conf = configured.or_else(|| std::env::var_os("SLURM_CONF"));
        command.envs(slurm_conf.map(|path| ("SLURM_CONF", path)));
        // A configless site without DNS records tells its commands this way.
        let server = std::env::var_os("SLURM_CONF_SERVER");
        command.envs(server.map(|server| ("SLURM_CONF_SERVER", server)));
        command.envs(self.has_plain_times.then_some(("SLURM_TIME_FORMAT", "%s")));
        Ok(command)
    }

    /// Runs a program and returns its output, whatever its exit code. It is an error if the program
    /// cannot start, times out or is killed.
    pub fn ask(&self, program: &str, args: &[&str]) -> Result<Output> {
        let mut command = self.command(program)?;
        command.args(args);
        let output = Process::start(command)?.finish(self.allowance(), || false)?;
        match output.end {
            End::Exited(status) if status.code().is_some() => Ok(output),
            _ => bail!("`{program} {}` {}", args.join(" "), output.complaint()),
        }
    }

    /// Runs a program that must succeed, and returns what it printed.
    pub fn run(&self, program: &str, args: &[&str]) -> Result<String> {
        let output = self.ask(program, args)?;
        if !output.succeeded() {
            bail!("`{program} {}` {}", args.join(" "), output.complaint());
        }
        Ok(output.stdout)
    }

    /// The name of whoever runs this, for a note or a request. Under sudo it is the person's own.
    pub fn user_name(&self) -> String {
        let by_sudo = std::env::var("SUDO_USER").ok().filter(|_| trust::is_root());
        let name = by_sudo.or_else(|| self.run("id", &["--user", "--name"]).ok());
        one_line(&name.unwrap_or_default(), 40)
    }

    /// Runs a command from the config, which must succeed.
    pub fn run_configured(&self, command: &Argv) -> Result<()> {
        self.run(command.program(), &command.args()).map(drop)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Exited(ExitStatus),
    TimedOut(Span),
    Interrupted,
    TooMuchOutput,
}

impl fmt::Display for End {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            End::Exited(status) => match status.code() {
                Some(code) => write!(f, "exited with {code}"),
                None => write!(f, "died of signal {}", status.signal().unwrap_or(0)),
            },
            End::TimedOut(limit) => write!(f, "did not finish in {limit}"),
            End::Interrupted => write!(f, "was interrupted"),
            End::TooMuchOutput => write!(f, "printed more than {} MiB", MOST_OUTPUT >> 20),
        }
    }
}

#[derive(Debug)]
pub struct Output {
    pub end: End,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    pub fn succeeded(&self) -> bool {
        matches!(self.end, End::Exited(status) if status.success())
    }

    /// How the program ended, with the start of its stderr or else its stdout, for an error message.
    pub fn complaint(&self) -> String {
        let said = [&self.stderr, &self.stdout].map(|text| one_line(text, 200));
        match said.iter().find(|text| !text.is_empty()) {
            Some(text) => format!("{}: {text}", self.end),
            None => self.end.to_string(),
        }
    }
}

/// A running program, leading a process group of its own.
pub struct Process {
    child: Child,
    /// stdout and stderr. They are files, because a pipe would stay open for as long as any daemon
    /// that the program started.
    outputs: [File; 2],
    /// How long to wait for the process to exit after SIGKILL.
    grace: Duration,
}

impl Process {
    pub fn start(mut command: Command) -> Result<Process> {
        let buffer = || memfd_create("output", MemfdFlags::CLOEXEC).map(File::from);
        let outputs = [buffer()?, buffer()?];
        command.stdout(outputs[0].try_clone()?);
        command.stderr(outputs[1].try_clone()?);
        sys::die_with_parent(command.process_group(0));
        let child = command.spawn();
        let child = child.with_context(|| format!("cannot run {:?}", command.get_program()))?;
        let grace = Duration::from_secs(10);
        Ok(Process {
            child,
            outputs,
            grace,
        })
    }

    /// Sets the wait after SIGKILL, for a caller that has little time itself.
    pub fn abandon_after(self, grace: Duration) -> Process {
        Process { grace, ..self }
    }

    pub fn group(&self) -> u32 {
        self.child.id()
    }

    /// Returns a function that yields the complete lines printed since its last call.
    pub fn follow(&self) -> Result<impl FnMut() -> String + use<>> {
        let (file, mut offset) = (self.outputs[0].try_clone()?, 0);
        Ok(move || {
            let text = contents(&file, offset).unwrap_or_default();
            let end = text.iter().rposition(|byte| *byte == b'\n');
            let lines = &text[..end.map_or(0, |at| at + 1)];
            offset += lines.len() as u64;
            String::from_utf8_lossy(lines).into_owned()
        })
    }

    /// Waits for the program to exit. Kills it at the timeout, or when `interrupt` returns true.
    pub fn finish(mut self, timeout: Span, mut interrupt: impl FnMut() -> bool) -> Result<Output> {
        let too_long = |file: &File| file.metadata().is_ok_and(|m| m.len() > MOST_OUTPUT);
        // From Linux 5.3 on, a pidfd wakes us as soon as the program exits.
        let ending = pidfd_open(Pid::from_child(&self.child), PidfdFlags::empty()).ok();
        let pause = |time: Duration| {
            let mut watched =
                Vec::from_iter(ending.iter().map(|fd| PollFd::new(fd, PollFlags::IN)));
            _ = rustix::event::poll(&mut watched, Some(&time.try_into().unwrap_or_default()));
        };
        let end = poll_with(timeout.0, pause, || match self.child.try_wait() {
            Ok(Some(status)) => Some(End::Exited(status)),
            _ if self.outputs.iter().any(too_long) => Some(End::TooMuchOutput),
            _ => interrupt().then_some(End::Interrupted),
        });
        let end = end.unwrap_or(End::TimedOut(timeout));
        if !matches!(end, End::Exited(_)) {
            _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            // A process that is stuck in the driver may never die, and is left behind.
            poll(self.grace, || self.child.try_wait().ok()?);
        }
        let [stdout, stderr] = self.outputs.each_ref().map(|file| {
            contents(file, 0).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
        });
        Ok(Output {
            end,
            stdout: stdout?,
            stderr: stderr?,
        })
    }
}

fn contents(file: &File, from: u64) -> Result<Vec<u8>> {
    let end = file.metadata()?.len().min(MOST_OUTPUT);
    let mut bytes = vec![0; end.saturating_sub(from) as usize];
    file.read_exact_at(&mut bytes, from)?;
    Ok(bytes)
}

/// Asks until there is an answer or the time is up: often at first, then 20 times a second.
pub fn poll<T>(limit: Duration, ask: impl FnMut() -> Option<T>) -> Option<T> {
    poll_with(limit, std::thread::sleep, ask)
}

fn poll_with<T>(
    limit: Duration,
    pause: impl Fn(Duration),
    mut ask: impl FnMut() -> Option<T>,
) -> Option<T> {
    let start = Instant::now();
    loop {
        let answer = ask();
        if answer.is_some() || start.elapsed() >= limit {
            return answer;
        }
        let (shortest, longest) = (Duration::from_micros(500), Duration::from_millis(50));
        pause((start.elapsed() / 4).clamp(shortest, longest));
    }
}

/// Tries twice a second until it works or the time is up. The error is the last one.
pub fn retry<T>(limit: Span, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
    let start = Instant::now();
    loop {
        match attempt() {
            Err(_) if start.elapsed() < limit.0 => std::thread::sleep(Duration::from_millis(500)),
            outcome => return outcome,
        }
    }
}
