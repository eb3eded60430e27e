//! The programs of nccl-tests. They move no data: their figures are worked out from the state.

mod figures;
mod flags;
mod job;
mod table;

use std::fs::File;
use std::time::Duration;

use anyhow::Result;
use figures::{TESTS, Test};
use flags::Flags;
use job::Job;
use serde::{Deserialize, Serialize};

use super::nccl_env::{Log, hostname};
use super::routes::{Endpoint, log_connection, refusal, ring_connections};
use super::{Client, Compute, NVLS_SOURCE, PciAddress, State, with_state};

/// What a run does on one node. In a job of several tasks, the node's first task takes it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Benchmark {
    /// In GB/s, with NVLS on and the NVLink rates at their default. It scales those rates.
    Busbw(f64),
    WrongValues,
    CudaFailure(String),
    /// It stops after the header until a test has replaced this entry.
    Stall,
    Crash,
    /// An older build's answer to a flag that it does not know.
    Usage,
}

#[derive(Serialize, Deserialize)]
struct Process {
    host: String,
    pid: u32,
    gpus: Vec<Rank>,
}

#[derive(Serialize, Deserialize)]
struct Rank {
    device: usize,
    model: String,
    address: PciAddress,
    memory_bytes: u64,
    corrupts: bool,
    endpoint: Endpoint,
}

/// A run that ends early has said why, and this is its exit code.
type Run<T = ()> = Result<T, u8>;

pub fn paths() -> impl Iterator<Item = String> {
    let builds = |test| ["", "_mpi"].map(|end| format!("/opt/nccl-tests/build/{test}_perf{end}"));
    TESTS.into_iter().flat_map(builds)
}

fn next(job: &Job) -> Benchmark {
    with_state(|state| match state.benchmarks.len() {
        _ if !state.fabric_is_ready() => {
            Benchmark::CudaFailure("system not yet initialized".into())
        }
        _ if !state.driver_supports(state.software.nccl_cuda) => Benchmark::CudaFailure(
            "CUDA driver version is insufficient for CUDA runtime version".into(),
        ),
        _ if job.local_task > 0 => Benchmark::Busbw(Compute::HEALTHY_NVLINK),
        1 => state.benchmarks[0].clone(),
        _ => state.benchmarks.remove(0),
    })
}

fn nccl_failure(text: &str) -> u8 {
    println!("{}: Test NCCL failure common.cu:401 '{text}'", hostname());
    3
}

fn peer_has_gone(_: anyhow::Error) -> u8 {
    nccl_failure("remote process exited or there was a network error / ")
}

pub fn main(program: &str, args: &[&str]) -> Result<u8> {
    let state = with_state(|state| state.clone());
    let flags = match Flags::parse(program, args) {
        Ok(flags) => flags,
        Err(code) => return Ok(code),
    };
    let has_mpi = program.ends_with("_mpi") || state.software.nccl_tests_have_mpi;
    let job = if has_mpi {
        Job::join()?
    } else {
        Job::default()
    };
    let _driver = File::open("/dev/nvidia-uvm")?;
    Ok(run(program, flags, job, &state).err().unwrap_or(0))
}

fn own_process(state: &State, flags: &Flags, job: &Job) -> Run<Process> {
    let (visible, each) = (state.cuda_devices(), flags.gpus_per_process());
    let devices = job.local_task * each..(job.local_task + 1) * each;
    if each == 0 || devices.end > visible.len() {
        let (wanted, found) = (devices.end, visible.len());
        eprintln!("Invalid number of GPUs: {wanted} requested but only {found} were found.");
        return Err(5);
    }
    let rank = |device: usize| {
        let (gpu, compute) = (visible[device], &state.compute[visible[device]]);
        Rank {
            device,
            model: state.model_of(gpu).into(),
            address: state.identity(gpu).address,
            memory_bytes: compute.memory_bytes,
            corrupts: compute.corrupts_sends || compute.corrupts_memory,
            endpoint: Endpoint::new(state, gpu),
        }
    };
    let (host, pid) = (hostname(), std::process::id());
    Ok(Process {
        host,
        pid,
        gpus: devices.map(rank).collect(),
    })
}

/// As far as NCCL's log and its objections go.
fn connect(state: &State, all: &[Endpoint], job: &Job, each: usize) -> Run {
    for at in 0..each {
        let (rank, log) = (job.task * each + at, Log(job.local_task * each + at));
        log.introduce(&state.software);
        if let Some(reason) = refusal(all, rank) {
            log.warn("init.cc:1", &reason);
            let text = "invalid usage (run with NCCL_DEBUG=WARN for details)";
            return Err(nccl_failure(&format!("{text} / {reason}")));
        }
        if let Err(warning) = all[rank].arrive(log, state, all) {
            log.warn(NVLS_SOURCE, &warning);
            return Err(nccl_failure(
                "unhandled cuda error (run with NCCL_DEBUG=INFO for details) / ",
            ));
        }
        for connection in ring_connections(all, rank) {
            log_connection(log, all, rank, connection, 0);
        }
    }
    Ok(())
}

/// Returns what scales this node's NVLink, and whether its results are wrong.
fn undergo(mut benchmark: Benchmark, job: &Job) -> Run<(f64, bool)> {
    while benchmark == Benchmark::Stall {
        std::thread::sleep(Duration::from_millis(50));
        benchmark = next(job);
    }
    match benchmark {
        Benchmark::Busbw(busbw) => Ok((busbw / Compute::HEALTHY_NVLINK, false)),
        Benchmark::WrongValues => Ok((1.0, true)),
        Benchmark::CudaFailure(text) => {
            println!("{}: Test CUDA failure common.cu:1030 '{text}'", hostname());
            Err(2)
        }
        _ => std::process::abort(),
    }
}

fn run(program: &str, mut flags: Flags, mut job: Job, state: &State) -> Run {
    let test = Test(program.split("_perf").next().unwrap_or_default());
    let benchmark = next(&job);
    if benchmark == Benchmark::Usage {
        return Err(flags::usage(program));
    }
    let own = own_process(state, &flags, &job)?;
    let open = |rank: &Rank| Client::Direct.attach(rank.endpoint.gpu);
    let _devices: Vec<_> = own.gpus.iter().map(open).collect();
    let processes = job.share(own).map_err(peer_has_gone)?;
    let ranks = || processes.iter().flat_map(|process| &process.gpus);
    let mut all: Vec<Endpoint> = ranks().map(|rank| rank.endpoint.clone()).collect();
    let prints = job.task == 0;
    if prints {
        table::print_devices(program, &flags, &processes);
        let memory = ranks().map(|rank| rank.memory_bytes).min().unwrap_or(0);
        let room = (memory - memory / 64) / if flags.checks() { 3 } else { 2 };
        if flags.max > room {
            println!("#\n# Reducing maxBytes to {room} due to memory limitation");
            flags.max = room;
        }
    }
    connect(state, &all, &job, flags.gpus_per_process())?;
    if prints {
        table::print_columns();
    }

    let outcomes = job
        .share(undergo(benchmark, &job)?)
        .map_err(peer_has_gone)?;
    for (process, (scale, _)) in processes.iter().zip(&outcomes) {
        let host = &process.gpus[0].endpoint.host;
        let on_node = all.iter_mut().filter(|rank| rank.host == *host);
        on_node.for_each(|rank| rank.nvlink *= scale);
    }
    let corrupt = outcomes.iter().any(|(_, wrong)| *wrong) || ranks().any(|rank| rank.corrupts);
    let (count, root) = (all.len(), flags.number('r', 0));
    if test.has_root() && !(-1..count as i64).contains(&root) {
        return Err(nccl_failure(
            "invalid argument (run with NCCL_DEBUG=WARN for details) / ",
        ));
    }
    if test.0 == "bisection" && count % 2 == 1 {
        println!("Bisection test should run on an even number of ranks.");
        return Err(3);
    }
    let skips = test.0 == "hypercube" && !count.is_power_of_two();
    let failed = corrupt && flags.checks() && !skips;
    if prints {
        let busbws = if skips {
            println!("nRanks {count} is not a power of 2, skipping");
            Vec::new()
        } else {
            table::print_rows(test, &flags, &all, corrupt)
        };
        table::print_footer(program, test, &busbws, failed);
    }
    // A task that failed sooner could have srun end the one that prints.
    _ = job.share(());
    if failed { Err(7) } else { Ok(()) }
}
