//! NCCL: a communicator, and queueing collectives on it.

use std::ffi::{CStr, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;
use std::time::{Duration, Instant};

use gpuwarden_policy::nccl::Collective;

use super::declarations::*;
use super::{CallResult, Gpu, Memory, check, load};
use crate::workload::{Datatype, Step};

const ADVICE: &str = "Install NCCL 2.10 or later (the package libnccl2 or libnccl), or name its folder in \
    bench.library_dirs. PyTorch has a copy, in site-packages/nvidia/nccl/lib.";

#[derive(Clone, Copy)]
pub struct Collectives(Nccl, Option<NcclAllocator>);

pub struct Comm {
    library: Collectives,
    handle: ncclComm_t,
    stream: cudaStream_t,
    pub rank: u32,
    pub ranks: u32,
}

impl Collectives {
    pub fn load(folders: &[PathBuf]) -> CallResult<Collectives> {
        load(&["libnccl.so.2"], folders, ADVICE, |library| {
            Ok(Collectives(
                Nccl::of(library)?,
                NcclAllocator::of(library).ok(),
            ))
        })
    }

    fn check(&self, code: ncclResult_t) -> CallResult {
        // SAFETY: it returns a static C string for any code.
        let text = || unsafe { CStr::from_ptr(self.0.ncclGetErrorString(code)) };
        check(code, || text().to_string_lossy().into_owned())
    }

    pub fn version(&self) -> CallResult<String> {
        let mut code = 0;
        // SAFETY: it writes one int.
        self.check(unsafe { self.0.ncclGetVersion(&mut code) })?;
        let major = if code < 10_000 { 1000 } else { 10_000 };
        Ok(format!(
            "{}.{}.{}",
            code / major,
            code % major / 100,
            code % 100
        ))
    }

    /// A new `ncclUniqueId`. This process must live until all ranks have joined, as they connect to it.
    pub fn new_id(&self) -> CallResult<Vec<u8>> {
        let mut id = ncclUniqueId([0; NCCL_UNIQUE_ID_BYTES]);
        // SAFETY: it writes one id.
        self.check(unsafe { self.0.ncclGetUniqueId(&mut id) })?;
        Ok(id.0.into())
    }

    pub fn join(self, gpu: &Gpu, id: &[u8], rank: u32, ranks: u32) -> CallResult<Comm> {
        let id = ncclUniqueId(id.try_into().expect("it came from new_id"));
        let mut handle = null_mut();
        // SAFETY: it writes one handle, for the GPU whose context is current.
        self.check(unsafe {
            self.0
                .ncclCommInitRank(&mut handle, ranks as i32, id, rank as i32)
        })?;
        Ok(Comm {
            library: self,
            handle,
            stream: gpu.stream,
            rank,
            ranks,
        })
    }

    /// From NCCL's allocator where there is one, as in nccl-tests.
    pub fn allocate(&self, gpu: &Gpu, bytes: u64) -> CallResult<Memory> {
        let Some(allocator) = &self.1 else {
            return gpu.allocate(bytes);
        };
        let mut address = null_mut();
        // SAFETY: it writes one address.
        self.check(unsafe { allocator.ncclMemAlloc(&mut address, bytes as usize) })?;
        let address = address as u64;
        Ok(Memory { address, bytes })
    }
}

fn pointer(memory: Memory) -> *mut c_void {
    memory.address as *mut c_void
}

impl Comm {
    pub fn leave(self) -> CallResult {
        // SAFETY: the handle is live, and goes with `self`.
        self.library
            .check(unsafe { self.library.0.ncclCommDestroy(self.handle) })
    }

    /// Runs `queue` inside an NCCL group, so that its operations progress together.
    pub fn group(&self, queue: impl FnOnce() -> CallResult) -> CallResult {
        // SAFETY: it takes no argument.
        let code = unsafe { self.library.0.ncclGroupStart() };
        self.library.check(code)?;
        queue()?;
        // SAFETY: it takes no argument.
        self.library.check(unsafe { self.library.0.ncclGroupEnd() })
    }

    pub fn send(&self, from: Memory, datatype: Datatype, peer: u32) -> CallResult {
        let (nccl, count) = (&self.library.0, (from.bytes / datatype.width()) as usize);
        // SAFETY: the range is live and holds that many.
        self.library.check(unsafe {
            nccl.ncclSend(
                pointer(from),
                count,
                datatype as u32,
                peer as i32,
                self.handle,
                self.stream,
            )
        })
    }

    pub fn receive(&self, to: Memory, datatype: Datatype, peer: u32) -> CallResult {
        let (nccl, count) = (&self.library.0, (to.bytes / datatype.width()) as usize);
        // SAFETY: the range is live and holds that many.
        self.library.check(unsafe {
            nccl.ncclRecv(
                pointer(to),
                count,
                datatype as u32,
                peer as i32,
                self.handle,
                self.stream,
            )
        })
    }

    /// The two ranges are exactly as long as the step's shape says.
    pub fn queue(&self, step: &Step, from: Memory, to: Memory) -> CallResult {
        let (shape, width) = (step.shape(self.ranks), step.datatype.width());
        assert_eq!(
            (from.bytes, to.bytes),
            (shape.send * width, shape.receive * width)
        );
        let (nccl, comm, stream) = (&self.library.0, self.handle, self.stream);
        let (count, root) = (shape.count as usize, step.root as i32);
        let (datatype, op) = (step.datatype as u32, step.op as u32);
        let (input, output) = (pointer(from), pointer(to));
        // SAFETY: both ranges are live, and as long as this collective needs for that count.
        self.library.check(unsafe {
            match step.collective {
                Collective::AllReduce => {
                    nccl.ncclAllReduce(input, output, count, datatype, op, comm, stream)
                }
                Collective::ReduceScatter => {
                    nccl.ncclReduceScatter(input, output, count, datatype, op, comm, stream)
                }
                Collective::Reduce => {
                    nccl.ncclReduce(input, output, count, datatype, op, root, comm, stream)
                }
                Collective::AllGather => {
                    nccl.ncclAllGather(input, output, count, datatype, comm, stream)
                }
                Collective::Broadcast => {
                    nccl.ncclBroadcast(input, output, count, datatype, root, comm, stream)
                }
                _ => return self.group(|| self.exchange(step, from, to, shape.count * width)),
            }
        })
    }

    /// The collectives that are made of sends and receives.
    fn exchange(&self, step: &Step, from: Memory, to: Memory, bytes: u64) -> CallResult {
        let (datatype, root, (rank, ranks)) = (step.datatype, step.root, (self.rank, self.ranks));
        let share = |memory: Memory, peer: u32| memory.part(u64::from(peer) * bytes, bytes);
        let send = |peer| self.send(share(from, peer), datatype, peer);
        let receive = |peer| self.receive(share(to, peer), datatype, peer);
        let mut if_root = (0..ranks).filter(|_| rank == root);
        match step.collective {
            Collective::Alltoall => {
                (0..ranks).try_for_each(|peer| send(peer).and_then(|()| receive(peer)))
            }
            Collective::Gather => self
                .send(from, datatype, root)
                .and_then(|()| if_root.try_for_each(receive)),
            Collective::Scatter => if_root
                .try_for_each(send)
                .and_then(|()| self.receive(to, datatype, root)),
            _ => {
                self.send(from, datatype, (rank + 1) % ranks)?;
                self.receive(to, datatype, (rank + ranks - 1) % ranks)
            }
        }
    }

    pub fn finish(&self, gpu: &Gpu) -> CallResult {
        self.watch(gpu, |_| {})
    }

    /// Waits for the stream by polling, since a stream whose peer has failed never finishes.
    /// `looked` is called after each poll, with how long this thread meant to sleep.
    pub fn watch(&self, gpu: &Gpu, mut looked: impl FnMut(Duration)) -> CallResult {
        let start = Instant::now();
        while !gpu.is_finished()? {
            let mut error = 0;
            // SAFETY: the handle is live, and it writes one code.
            self.library.check(unsafe {
                self.library
                    .0
                    .ncclCommGetAsyncError(self.handle, &mut error)
            })?;
            self.library.check(error)?;
            super::enter("cuStreamQuery");
            // The sleep grows with the wait, so it adds under 0.5% to the measured time, timer
            // slack included.
            let nap = (start.elapsed() / 500).min(Duration::from_millis(20));
            match nap < Duration::from_micros(50) {
                true => std::thread::yield_now(),
                false => std::thread::sleep(nap),
            }
            looked(nap);
        }
        Ok(())
    }
}
