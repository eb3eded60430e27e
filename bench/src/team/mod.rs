//! All the ranks of a run, on this node or on those of an srun, as task 0 commands them.

mod ask;
pub mod peers;
pub mod workers;

use std::net::TcpStream;
use std::sync::{Arc, mpsc};
use std::time::Instant;

use anyhow::Result;
use gpuwarden_policy::units::Span;
use peers::Hello;
pub use peers::follow;
use serde::de::DeserializeOwned;
pub use workers::WorkerSetup;
use workers::{Command, WorkerEvent, Workers};

use crate::protocol::{GpuList, Order};
use crate::workload::{Cause, Device, Log, Task, Trouble, Versions};

pub type RankResult<T = ()> = Result<T, Box<Trouble>>;

pub struct Team {
    workers: Workers,
    /// Every task, with the connection to it unless it is this one.
    tasks: Vec<(Hello, Option<TcpStream>)>,
    /// The workers' messages, each with its task's index. `None` means that the task has disconnected.
    inbox: mpsc::Receiver<(usize, Option<WorkerEvent>)>,
    named_devices: Vec<u32>,
    /// How long one phase may take.
    patience: Span,
    /// The time by which all phases must be done.
    pub deadline: Option<Instant>,
    /// Whether to abort the run when a job's prolog waits for the node.
    pub yields: bool,
    case: usize,
    /// Each rank's task, and its slot there.
    seats: Vec<(usize, usize)>,
    gone: Option<usize>,
    pub devices: Vec<Device>,
    pub versions: Versions,
    pub log: Log,
}

impl Team {
    pub fn new(task: &Task, setup: WorkerSetup, patience: Span) -> Result<Team> {
        let (sender, inbox) = mpsc::channel();
        let mut tasks = vec![(Hello::of(task), None)];
        for (hello, mut input) in peers::gather(task, patience)? {
            let (index, sender) = (tasks.len(), sender.clone());
            tasks.push((hello, Some(input.get_ref().try_clone()?)));
            std::thread::spawn(move || {
                while let Some(news) = peers::receive(&mut input) {
                    _ = sender.send((index, Some(news)));
                }
                _ = sender.send((index, None));
            });
        }
        Ok(Team {
            named_devices: setup.devices.clone(),
            workers: Workers::new(
                setup,
                Arc::new(move |news| _ = sender.send((0, Some(news)))),
            ),
            tasks,
            inbox,
            patience,
            deadline: None,
            yields: false,
            case: 0,
            seats: Vec::new(),
            gone: None,
            devices: Vec::new(),
            versions: Versions::new(),
            log: Log::default(),
        })
    }

    fn tell(&mut self, task: usize, command: Command) {
        match &self.tasks[task].1 {
            Some(stream) => _ = peers::send(stream, &command),
            None => self.workers.obey(command),
        }
    }

    /// Sends a command to every task. This task comes last, because it blocks until its workers exit.
    fn tell_all(&mut self, command: Command) {
        (0..self.tasks.len())
            .rev()
            .for_each(|task| self.tell(task, command.clone()));
    }

    /// Replaces the workers with one for each GPU, in the environment of `case`. A case runs once.
    pub fn start_workers(&mut self, case: usize, gpus: Option<u32>, with_nccl: bool) -> RankResult {
        const PHASE: &str = "starting CUDA";
        self.tell_all(Command::StopWorkers);
        (self.case, self.devices, self.log) = (case, Vec::new(), Log::default());
        self.seats = (0..self.tasks.len()).map(|task| (task, 0)).collect();
        self.tell_all(Command::StartWorker { case });
        let surveys: Vec<GpuList> = self.ask_all(PHASE, Order::GpuList { with_nccl })?;
        self.versions = surveys[0].versions.clone();
        let (mut seats, mut opening) = (Vec::new(), Vec::new());
        for (task, survey) in surveys.iter().enumerate() {
            let share = self
                .share(task, survey, gpus)
                .map_err(|cause| self.blame(task, PHASE, cause))?;
            for (slot, gpu) in share.into_iter().enumerate() {
                if slot > 0 {
                    self.tell(task, Command::StartWorker { case });
                }
                opening.push((seats.len(), Order::Open { gpu }));
                seats.push((task, slot));
            }
        }
        self.seats = seats;
        self.devices = self.ask("opening its GPU", opening)?;
        Ok(())
    }

    fn share(&self, task: usize, survey: &GpuList, asked: Option<u32>) -> Result<Vec<u32>, Cause> {
        let (first, own) = (self.versions.get("nccl"), survey.versions.get("nccl"));
        if let Some((first, own)) = first.zip(own).filter(|(first, own)| first != own) {
            let message = format!(
                "it has NCCL {own}, and {} has {first}",
                self.tasks[0].0.node
            );
            return Err(Cause::set_up(
                "version-mismatch",
                message,
                "Install the same NCCL on every node.",
            ));
        }
        let advice = "Ask for fewer GPUs, or give the job more of them.";
        if let Some(gpu) = self.named_devices.iter().find(|gpu| **gpu >= survey.gpus) {
            return Err(Cause::set_up(
                "no-device",
                format!("there is no GPU {gpu} among {}", survey.gpus),
                advice,
            ));
        }
        if !self.named_devices.is_empty() {
            return Ok(self.named_devices.clone());
        }
        let Hello {
            local_id,
            local_count,
            ..
        } = self.tasks[task].0;
        let place = Task {
            local_id,
            local_count,
            ..Task::default()
        };
        let share = place.gpus(survey.gpus, asked).map(Vec::from_iter);
        share.map_err(|error| Cause::set_up("no-device", error.to_string(), advice))
    }

    /// Makes these ranks a communicator, numbered in this order.
    pub fn join(&mut self, ranks: &[usize]) -> RankResult {
        const PHASE: &str = "starting NCCL";
        let id: Vec<u8> = self.ask(PHASE, vec![(ranks[0], Order::NewId)])?.remove(0);
        let order = |(rank, place): (&usize, u32)| {
            (
                *rank,
                Order::Join {
                    id: id.clone(),
                    rank: place,
                    ranks: ranks.len() as u32,
                },
            )
        };
        self.ask::<()>(PHASE, ranks.iter().zip(0..).map(order).collect())
            .map(drop)
    }

    pub fn everyone(&self) -> Vec<usize> {
        (0..self.seats.len()).collect()
    }

    pub fn ask_all<T: DeserializeOwned>(
        &mut self,
        phase: &str,
        order: Order,
    ) -> RankResult<Vec<T>> {
        self.ask_these(&self.everyone(), phase, order)
    }

    pub fn ask_these<T: DeserializeOwned>(
        &mut self,
        ranks: &[usize],
        phase: &str,
        order: Order,
    ) -> RankResult<Vec<T>> {
        self.ask(
            phase,
            ranks.iter().map(|rank| (*rank, order.clone())).collect(),
        )
    }
}

impl Drop for Team {
    fn drop(&mut self) {
        self.tell_all(Command::Finish);
    }
}
