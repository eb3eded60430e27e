//! The worker processes of one task.

use std::io::{BufRead, BufReader, PipeReader, Write};
use std::path::PathBuf;
use std::process::{Child, ChildStdin, Stdio};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::Result;
use gpuwarden_host::child;
use gpuwarden_host::command::{End, poll};
use gpuwarden_host::sys::die_with_parent;
use gpuwarden_policy::nccl::env::Env;
use gpuwarden_policy::text::one_line;
use serde::{Deserialize, Serialize};

use crate::nccl_tests::{NodeFault, Remarks};
use crate::protocol::{Message, Order};
use crate::workload::{Cause, Log};

/// How to start workers. Each task derives this from its own arguments and config.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct WorkerSetup {
    pub library_dirs: Vec<PathBuf>,
    /// The workers' whole environment, for each case.
    pub envs: Vec<Env>,
    /// The GPUs to use instead of the task's share. One that is named twice gets two ranks.
    pub devices: Vec<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Command {
    /// Start one more worker.
    StartWorker {
        case: usize,
    },
    Order {
        slot: usize,
        order: Order,
    },
    StopWorkers,
    /// The benchmark is over: stop the workers and exit.
    Finish,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct WorkerEvent {
    pub case: usize,
    pub slot: usize,
    pub message: Message,
}

pub type Sink = Arc<dyn Fn(WorkerEvent) + Send + Sync>;

pub struct Workers {
    setup: WorkerSetup,
    sink: Sink,
    workers: Vec<(Arc<Mutex<Child>>, ChildStdin)>,
}

impl Workers {
    pub fn new(setup: WorkerSetup, sink: Sink) -> Workers {
        let workers = Vec::new();
        Workers {
            setup,
            sink,
            workers,
        }
    }

    /// Carries out a command. A failure is reported through the sink, as [`WorkerEvent`].
    pub fn obey(&mut self, command: Command) {
        match command {
            Command::StartWorker { case } => {
                let slot = self.workers.len();
                if let Err(error) = self.hire(case, slot) {
                    let message =
                        Message::Failed(Cause::Crash(format!("could not be started ({error:#})")));
                    (self.sink)(WorkerEvent {
                        case,
                        slot,
                        message,
                    });
                }
            }
            Command::Order { slot, order } => {
                if let Some((_, orders)) = self.workers.get_mut(slot) {
                    _ = orders.write_all(format!("{}\n", serde_json::json!(order)).as_bytes());
                }
            }
            Command::StopWorkers | Command::Finish => self.dismiss(),
        }
    }

    fn env(&self, case: usize, slot: usize) -> Env {
        let mut env = self.setup.envs.get(case).cloned().unwrap_or_default();
        let mut default =
            |name: &str, value: &str| _ = env.entry(name.into()).or_insert(value.into());
        default("CUDA_DEVICE_ORDER", "PCI_BUS_ID");
        let devices = &self.setup.devices;
        if (1..devices.len()).any(|at| devices[..at].contains(&devices[at])) {
            // NCCL refuses two ranks on one GPU, unless it takes them for two hosts.
            default(
                "NCCL_HOSTID",
                &format!("gpuwarden-{}-{slot}", std::process::id()),
            );
            default("NCCL_SOCKET_IFNAME", "lo");
            default("NCCL_IB_DISABLE", "1");
        }
        default("NCCL_DEBUG_SUBSYS", "INIT");
        let subsystems = &env["NCCL_DEBUG_SUBSYS"];
        if !subsystems.starts_with('^') {
            env.insert("NCCL_DEBUG_SUBSYS".into(), format!("{subsystems},INIT,ENV"));
        }
        env.insert("NCCL_DEBUG".into(), "INFO".into());
        env.insert("NCCL_DEBUG_FILE".into(), "/dev/stderr".into());
        env
    }

    fn hire(&mut self, case: usize, slot: usize) -> Result<()> {
        let folders = self.setup.library_dirs.iter();
        let folders: Vec<String> = folders.map(|path| path.display().to_string()).collect();
        let (output, writer) = std::io::pipe()?;
        let mut command = child::command("worker", &folders);
        command.envs(self.env(case, slot)).stdin(Stdio::piped());
        die_with_parent(command.stdout(writer.try_clone()?).stderr(writer));
        let mut child = command.spawn()?;
        let orders = child.stdin.take().expect("it was piped");
        let child = Arc::new(Mutex::new(child));
        self.workers.push((child.clone(), orders));
        let level = self
            .setup
            .envs
            .get(case)
            .and_then(|env| env.get("NCCL_DEBUG"));
        // Echo NCCL's log only if the user set NCCL_DEBUG=INFO, and not if a profile did.
        let echo = level.is_some()
            && std::env::var("NCCL_DEBUG").is_ok_and(|level| level.eq_ignore_ascii_case("info"));
        let sink = self.sink.clone();
        std::thread::spawn(move || {
            listen(output, &child, echo, |message| {
                sink(WorkerEvent {
                    case,
                    slot,
                    message,
                })
            })
        });
        Ok(())
    }

    /// Kills the workers. One that is stuck in the driver may never die, and is left behind.
    fn dismiss(&mut self) {
        for (child, _) in &self.workers {
            _ = child.lock().expect("it is held only for a call").kill();
        }
        poll(Duration::from_secs(10), || {
            self.workers.retain(|(child, _)| end_of(child).is_none());
            self.workers.is_empty().then_some(())
        });
        self.workers.clear();
    }
}

impl Drop for Workers {
    fn drop(&mut self) {
        self.dismiss();
    }
}

fn end_of(child: &Mutex<Child>) -> Option<End> {
    child.lock().ok()?.try_wait().ok()?.map(End::Exited)
}

/// Forwards a worker's messages, the useful lines of NCCL's log, and finally how the worker ended.
fn listen(output: PipeReader, child: &Mutex<Child>, echo: bool, tell: impl Fn(Message)) {
    let (mut log, mut warning, mut last_words) = (Log::default(), None, String::new());
    for line in BufReader::new(output).split(b'\n').map_while(Result::ok) {
        let line = String::from_utf8_lossy(&line);
        match serde_json::from_str(&line) {
            Ok(Message::Failed(Cause::Refused {
                call,
                code,
                mut text,
            })) if call.starts_with("nccl") => {
                // NCCL's error string only says to turn on its log, so add the warning from the log.
                if let Some(warning) = &warning {
                    text = format!("{}: {warning}", text.split(" (").next().unwrap_or_default());
                }
                tell(Message::Failed(Cause::Refused { call, code, text }));
            }
            Ok(message) => {
                (warning, last_words) = (
                    warning.filter(|_| matches!(message, Message::Heartbeat(_))),
                    String::new(),
                );
                tell(message);
            }
            Err(_) if line.is_empty() => {}
            Err(_) => {
                if echo {
                    eprintln!("{line}");
                }
                if log.note(&line) {
                    tell(Message::Logged(one_line(&line, 1000)));
                }
                if let Some((_, text)) = line.split_once("NCCL WARN ") {
                    if NodeFault::reported_in(&line) == Some(NodeFault::NvlsBroken) {
                        warning = Some(Remarks::failure_in(&line));
                    }
                    warning.get_or_insert(one_line(text, 250));
                } else if !line.contains("NCCL ") && last_words.len() < 200 {
                    last_words += &format!(" {line}");
                }
            }
        }
    }
    let end = poll(Duration::from_secs(5), || end_of(child));
    let end = end.map_or("closed its output".into(), |end| end.to_string());
    tell(Message::Failed(Cause::Crash(
        match one_line(&last_words, 200) {
            words if words.is_empty() => end,
            words => format!("{end} ({words})"),
        },
    )));
}
