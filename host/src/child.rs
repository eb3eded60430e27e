//! Work that may hang forever runs in a child copy of this program, which the parent can abandon.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Result, ensure};
use gpuwarden_policy::units::Span;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::command::{End, Process};
use crate::lock::{self, Lock};

pub const FLAG: &str = "--child";

/// A name, and the work that a child of that name does with its arguments.
pub type Service = (&'static str, fn(&[String]) -> Result<()>);

pub fn command(service: &str, args: &[String]) -> Command {
    // This path still works while an upgrade replaces the program.
    let mut command = Command::new("/proc/self/exe");
    command.arg0("gpuwarden").args([FLAG, service]).args(args);
    command.env_clear().current_dir("/");
    command
}

/// The same for a service that runs Slurm's commands as `node`.
pub fn command_as_node(service: &str, args: &[String], node: &str) -> Command {
    let mut command = command(service, args);
    for name in ["SLURM_CONF", "SLURM_CONF_SERVER"] {
        command.envs(std::env::var_os(name).map(|value| (name, value)));
    }
    command.env("SLURMD_NODENAME", node);
    command
}

/// Starts a service. The child itself holds `lock`, so no second child starts while an unkillable
/// one remains.
pub fn start(service: &str, args: &[String], lock: Option<Lock>) -> Result<Process> {
    let mut command = command(service, args);
    command.stdin(lock.map_or(Stdio::null(), Stdio::from));
    Ok(Process::start(command)?.abandon_after(Duration::from_secs(1)))
}

/// Does the service's work, if this process was started as one.
pub fn serve(services: &[Service]) -> Option<ExitCode> {
    let mut args = std::env::args_os().skip(1);
    let name = args.next().filter(|first| first == FLAG).and(args.next())?;
    let (_, service) = services.iter().find(|(own, _)| name == *own)?;
    let args: Vec<String> = args.map(|arg| arg.to_string_lossy().into_owned()).collect();
    Some(match service(&args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("{error:#}");
            ExitCode::FAILURE
        }
    })
}

/// Sends the parent one result. Those sent before a hang or a crash still arrive.
pub fn tell(result: &impl Serialize) {
    println!(
        "{}",
        serde_json::to_string(result).expect("results are plain data")
    );
}

/// The results in a child's output. A library may have printed lines of its own between them.
pub fn parse_results<T: DeserializeOwned>(stdout: &str) -> impl Iterator<Item = T> {
    stdout.lines().flat_map(serde_json::from_str)
}

/// Has one child answer all the questions in parallel. The answer is `None` for those that hung.
pub fn ask_each<A: DeserializeOwned>(
    service: &str,
    questions: &[impl Serialize],
    timeout: Span,
) -> Result<Vec<Option<A>>> {
    let mut answers: Vec<Option<A>> = questions.iter().map(|_| None).collect();
    if questions.is_empty() {
        return Ok(answers);
    }
    let args: Result<Vec<String>, _> = questions.iter().map(serde_json::to_string).collect();
    let output = start(service, &args?, None)?.finish(timeout, || false)?;
    ensure!(
        output.succeeded() || matches!(output.end, End::TimedOut(_)),
        "the process that looks at the {service} {}",
        output.complaint()
    );
    for (index, answer) in parse_results::<(usize, A)>(&output.stdout) {
        answers[index] = Some(answer);
    }
    Ok(answers)
}

/// The child's side of [`ask_each`].
///
/// Each question has a lock. If an earlier child is stuck on a question, this one blocks on the
/// lock, where it can still be killed, and answers the other questions meanwhile.
pub fn answer_each<Q: DeserializeOwned, A: Serialize>(
    args: &[String],
    answer: impl Fn(&Q) -> A + Sync,
) -> Result<()> {
    let one = |index: usize, question: &str| {
        let hash = BuildHasherDefault::<DefaultHasher>::default().hash_one(question);
        let _lock = lock::wait_for_named(&format!("probe-{hash:x}.lock"))?;
        tell(&(index, answer(&serde_json::from_str(question)?)));
        anyhow::Ok(())
    };
    let (next, main) = (AtomicUsize::new(0), std::thread::current());
    let work = || {
        let claim = || Some(next.fetch_add(1, Ordering::Relaxed)).filter(|at| *at < args.len());
        let outcome = std::iter::from_fn(claim).try_for_each(|index| one(index, &args[index]));
        main.unpark();
        outcome
    };
    // A thread costs more than most answers. So a second starts only if the first has much to do,
    // and more only if these take long or hang.
    std::thread::scope(|scope| {
        let mut threads = Vec::new();
        while next.load(Ordering::Relaxed) < args.len() {
            threads.push(scope.spawn(work));
            let pause = if threads.len() == 1 { 200 } else { 5000 };
            std::thread::park_timeout(Duration::from_micros(pause));
        }
        threads.into_iter().try_for_each(result_of)
    })
}

/// Joins the thread, and passes on its panic if it had one.
pub fn result_of<T>(thread: std::thread::ScopedJoinHandle<T>) -> T {
    thread
        .join()
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}
