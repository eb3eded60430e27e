//! A worker: the process of one rank. It carries out one order at a time, until it is killed.

mod alone;
mod collective;
mod pipeline;
mod training;

use std::io::Write;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::Result;
use collective::Rank;
use gpuwarden_host::node;
use serde_json::{Value, json};
use training::Model;

use crate::ffi::{self, CallResult, Collectives, Comm, Driver, Gpu, Memory};
use crate::protocol::{GpuList, Message, Order};
use crate::workload::Device;

pub const HEARTBEAT: Duration = Duration::from_millis(400);

#[derive(Default)]
struct Worker {
    folders: Vec<PathBuf>,
    driver: Option<Driver>,
    nccl: Option<Collectives>,
    gpu: Option<(Gpu, Device)>,
    comm: Option<Comm>,
    /// For input and for output, and a few bytes for barriers.
    buffers: Option<[Memory; 3]>,
    model: Option<Model>,
}

/// Sends a message in a single write and on its own line, because NCCL logs to the same pipe.
fn say(message: &Message) {
    let line = format!("\n{}\n", json!(message));
    _ = std::io::stdout().write_all(line.as_bytes());
}

/// The arguments are the folders to search for libraries.
pub fn serve(args: &[String]) -> Result<()> {
    static IS_BUSY: AtomicBool = AtomicBool::new(false);
    std::thread::spawn(|| {
        loop {
            std::thread::sleep(HEARTBEAT);
            if IS_BUSY.load(Ordering::Relaxed) {
                say(&Message::Heartbeat(ffi::last_call().to_owned()));
            }
        }
    });
    let mut worker = Worker {
        folders: args.iter().map(PathBuf::from).collect(),
        ..Worker::default()
    };
    for line in std::io::stdin().lines() {
        let order = serde_json::from_str(&line?)?;
        IS_BUSY.store(true, Ordering::Relaxed);
        let outcome = worker.obey(order);
        IS_BUSY.store(false, Ordering::Relaxed);
        say(&outcome.map_or_else(Message::Failed, Message::Done));
    }
    Ok(())
}

fn earlier<T>(made: Option<T>) -> T {
    made.expect("the orders come in their order")
}

impl Worker {
    fn driver(&mut self) -> CallResult<Driver> {
        let driver = self
            .driver
            .map_or_else(|| Driver::start(&self.folders), Ok)?;
        Ok(*self.driver.insert(driver))
    }

    fn nccl(&mut self) -> CallResult<Collectives> {
        let nccl = self
            .nccl
            .map_or_else(|| Collectives::load(&self.folders), Ok)?;
        Ok(*self.nccl.insert(nccl))
    }

    fn gpu(&self) -> &Gpu {
        &earlier(self.gpu.as_ref()).0
    }

    fn rank(&mut self) -> Rank<'_> {
        Rank {
            gpu: &mut earlier(self.gpu.as_mut()).0,
            comm: earlier(self.comm.as_ref()),
            buffers: earlier(self.buffers),
        }
    }

    fn obey(&mut self, order: Order) -> CallResult<Value> {
        Ok(match order {
            Order::GpuList { with_nccl } => {
                let (version, gpus) = self.driver()?.survey()?;
                let mut versions = std::collections::BTreeMap::from([("cuda".to_owned(), version)]);
                if with_nccl {
                    versions.insert("nccl".to_owned(), self.nccl()?.version()?);
                }
                json!(GpuList { gpus, versions })
            }
            Order::Open { gpu } => {
                let (gpu, mut device) = self.driver()?.open(gpu)?;
                device.host = node::name();
                json!(self.gpu.insert((gpu, device)).1)
            }
            Order::NewId => json!(self.nccl()?.new_id()?),
            Order::Join { id, rank, ranks } => {
                self.comm = Some(self.nccl()?.join(self.gpu(), &id, rank, ranks)?);
                Value::Null
            }
            Order::Leave => json!(earlier(self.comm.take()).leave()?),
            Order::Allocate { bytes } => {
                let nccl = self.nccl()?;
                let allocate = || nccl.allocate(self.gpu(), bytes);
                self.buffers = Some([allocate()?, allocate()?, self.gpu().allocate(16)?]);
                Value::Null
            }
            Order::WarmUp { step, times } => json!(self.rank().warm_up(&step, times)?),
            Order::Time {
                step,
                in_place,
                pace,
            } => json!(self.rank().time(&step, in_place, pace)?),
            Order::TimeOnGpu { step } => json!(self.rank().time_on_gpu(&step)?),
            Order::Check {
                step,
                in_place,
                round,
            } => json!(self.rank().check(&step, in_place, round)?),
            Order::Relay {
                bytes,
                direction,
                times,
            } => json!(self.rank().relay(bytes, direction, times)?),
            Order::TestAlone { bytes } => {
                let (gpu, device) = earlier(self.gpu.as_mut());
                json!(alone::test(gpu, device, bytes)?)
            }
            Order::BuildModel { width } => {
                let (cuda, _) = self.driver()?.survey()?;
                let major = cuda.split('.').next().and_then(|major| major.parse().ok());
                let gpu = &mut earlier(self.gpu.as_mut()).0;
                let (blas, version) = ffi::Blas::start(&self.folders, gpu, major.unwrap_or(0))?;
                let rank = earlier(self.comm.as_ref()).rank;
                self.model = Some(Model::new(gpu, blas, width, rank)?);
                json!(version)
            }
            Order::Train => {
                let gpu = &mut earlier(self.gpu.as_mut()).0;
                json!(earlier(self.model.as_ref()).step(gpu, earlier(self.comm.as_ref()))?)
            }
        })
    }
}
