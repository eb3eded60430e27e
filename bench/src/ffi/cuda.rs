//! The CUDA driver: one GPU, its memory, and the one stream that all our work is queued on.

use std::ffi::{CStr, c_char};
use std::path::PathBuf;
use std::ptr::{null, null_mut};

use super::declarations::*;
use super::{CallResult, check, load};
use crate::workload::Device;

const ADVICE: &str = "Install the NVIDIA driver's CUDA library (libnvidia-compute or nvidia-driver-cuda-libs), \
    or name its folder in bench.library_dirs.";

#[derive(Clone, Copy)]
pub struct Driver(Cuda);

/// A range of a GPU's memory.
#[derive(Clone, Copy)]
pub struct Memory {
    pub(super) address: CUdeviceptr,
    pub(super) bytes: u64,
}

impl Memory {
    pub fn bytes(self) -> u64 {
        self.bytes
    }

    pub fn part(self, start: u64, bytes: u64) -> Memory {
        assert!(start + bytes <= self.bytes, "a range leaves its buffer");
        let address = self.address + start;
        Memory { address, bytes }
    }
}

#[derive(Clone, Copy)]
pub enum Route {
    ToDevice(Memory),
    ToHost(Memory),
    Heartbeat { from: Memory, to: Memory },
}

pub struct Gpu {
    driver: Driver,
    pub(super) stream: CUstream,
    events: [CUevent; 2],
    /// Pinned host memory, which every copy to or from the host passes through.
    staging: (*mut u8, usize),
}

impl Driver {
    pub(super) fn load(folders: &[PathBuf]) -> CallResult<Driver> {
        load(&["libcuda.so.1"], folders, ADVICE, Cuda::of).map(Driver)
    }

    pub fn start(folders: &[PathBuf]) -> CallResult<Driver> {
        let driver = Driver::load(folders)?;
        // SAFETY: it takes no pointer.
        driver.check(unsafe { driver.0.cuInit(0) })?;
        Ok(driver)
    }

    fn check(&self, code: CUresult) -> CallResult {
        check(code, || {
            let mut text = null();
            // SAFETY: on success it points `text` at a static C string.
            unsafe {
                match self.0.cuGetErrorString(code, &mut text) {
                    0 if !text.is_null() => CStr::from_ptr(text).to_string_lossy().into_owned(),
                    _ => "unknown error".to_owned(),
                }
            }
        })
    }

    /// The newest CUDA version that the driver supports, and the number of visible GPUs.
    pub fn survey(&self) -> CallResult<(String, u32)> {
        let (mut version, mut count) = (0, 0);
        // SAFETY: each writes one int.
        unsafe {
            self.check(self.0.cuDriverGetVersion(&mut version))?;
            self.check(self.0.cuDeviceGetCount(&mut count))?;
        }
        Ok((
            format!("{}.{}", version / 1000, version % 1000 / 10),
            count as u32,
        ))
    }

    /// Opens a GPU, and makes its context current on this thread for the rest of the process.
    pub fn open(self, index: u32) -> CallResult<(Gpu, Device)> {
        let cuda = &self.0;
        let (mut device, mut context, mut stream) = (0, null_mut(), null_mut());
        let (mut multiprocessors, mut free, mut total) = (0, 0, 0);
        let mut events = [null_mut(); 2];
        let mut texts = [[0u8; 256]; 2];
        let [model, address] = texts
            .each_mut()
            .map(|text| text.as_mut_ptr().cast::<c_char>());
        // SAFETY: every pointer is to a local of the declared type, and the texts have room for 255.
        unsafe {
            self.check(cuda.cuDeviceGet(&mut device, index as i32))?;
            self.check(cuda.cuDeviceGetName(model, 255, device))?;
            self.check(cuda.cuDeviceGetPCIBusId(address, 255, device))?;
            let attribute = CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT;
            self.check(cuda.cuDeviceGetAttribute(&mut multiprocessors, attribute, device))?;
            self.check(cuda.cuDevicePrimaryCtxRetain(&mut context, device))?;
            self.check(cuda.cuCtxSetCurrent(context))?;
            self.check(cuda.cuStreamCreate(&mut stream, CU_STREAM_NON_BLOCKING))?;
            for event in &mut events {
                self.check(cuda.cuEventCreate(event, 0))?;
            }
            self.check(cuda.cuMemGetInfo_v2(&mut free, &mut total))?;
        }
        let [model, address] = texts.map(|text| {
            let text = CStr::from_bytes_until_nul(&text).unwrap_or_default();
            text.to_string_lossy().into_owned()
        });
        let device = Device {
            host: String::new(),
            pid: std::process::id(),
            index,
            pci_address: address.split('.').next().unwrap_or_default().to_lowercase(),
            model,
            multiprocessors: multiprocessors as u32,
            free_bytes: free as u64,
        };
        let gpu = Gpu {
            driver: self,
            stream,
            events,
            staging: (null_mut(), 0),
        };
        Ok((gpu, device))
    }
}

impl Gpu {
    pub fn allocate(&self, bytes: u64) -> CallResult<Memory> {
        let mut address = 0;
        // SAFETY: it writes one address.
        let code = unsafe { self.driver.0.cuMemAlloc_v2(&mut address, bytes as usize) };
        self.driver.check(code).map(|()| Memory { address, bytes })
    }

    /// The staging memory's first bytes, once no queued copy is using them.
    pub fn staging(&mut self, bytes: u64) -> CallResult<&mut [u8]> {
        self.finish()?;
        let bytes = bytes as usize;
        if self.staging.1 < bytes.max(1) {
            let (mut address, size) = (null_mut(), bytes.next_power_of_two());
            // SAFETY: it writes one address, and on success that has room for `size` bytes.
            unsafe {
                self.driver
                    .check(self.driver.0.cuMemAllocHost_v2(&mut address, size))?;
                address.cast::<u8>().write_bytes(0, size);
            }
            self.staging = (address.cast(), size);
        }
        // SAFETY: it is that long, initialised and never freed, and the borrow keeps new copies out.
        Ok(unsafe { std::slice::from_raw_parts_mut(self.staging.0, bytes) })
    }

    /// Queues a copy. The host's end of it is the start of the staging memory.
    pub fn copy(&self, route: Route) -> CallResult {
        let (cuda, stream, (host, room)) = (&self.driver.0, self.stream, self.staging);
        let fitting = |memory: Memory, room: usize| {
            assert!(memory.bytes as usize <= room, "a copy leaves its buffer");
            memory.bytes as usize
        };
        // SAFETY: both ends are live and long enough, and nothing has the staging memory borrowed.
        self.driver.check(unsafe {
            match route {
                Route::ToDevice(to) => {
                    cuda.cuMemcpyHtoDAsync_v2(to.address, host.cast(), fitting(to, room), stream)
                }
                Route::ToHost(from) => cuda.cuMemcpyDtoHAsync_v2(
                    host.cast(),
                    from.address,
                    fitting(from, room),
                    stream,
                ),
                Route::Heartbeat { from, to } => cuda.cuMemcpyDtoDAsync_v2(
                    to.address,
                    from.address,
                    fitting(from, to.bytes as usize),
                    stream,
                ),
            }
        })
    }

    pub fn set(&self, to: Memory, value: u8) -> CallResult {
        // SAFETY: the range is within a live buffer.
        self.driver.check(unsafe {
            self.driver
                .0
                .cuMemsetD8Async(to.address, value, to.bytes as usize, self.stream)
        })
    }

    /// Fills `to` with repeats of `tile`, by doubling what is there.
    pub fn fill(&mut self, to: Memory, tile: &[u8]) -> CallResult {
        let mut filled = to.bytes.min(tile.len() as u64);
        if filled == 0 {
            return Ok(());
        }
        self.staging(filled)?
            .copy_from_slice(&tile[..filled as usize]);
        self.copy(Route::ToDevice(to.part(0, filled)))?;
        while filled < to.bytes {
            let more = filled.min(to.bytes - filled);
            let (from, to) = (to.part(0, more), to.part(filled, more));
            self.copy(Route::Heartbeat { from, to })?;
            filled += more;
        }
        Ok(())
    }

    /// Hands `take` the contents in pieces, each but the last a whole number of `unit`s.
    pub fn read(&mut self, from: Memory, unit: usize, mut take: impl FnMut(&[u8])) -> CallResult {
        let most = ((32 << 20) / unit * unit) as u64;
        for start in (0..from.bytes).step_by(most as usize) {
            let piece = from.part(start, most.min(from.bytes - start));
            self.staging(piece.bytes)?;
            self.copy(Route::ToHost(piece))?;
            take(self.staging(piece.bytes)?);
        }
        Ok(())
    }

    pub fn finish(&self) -> CallResult {
        // SAFETY: the stream is live.
        self.driver
            .check(unsafe { self.driver.0.cuStreamSynchronize(self.stream) })
    }

    pub(super) fn is_finished(&self) -> CallResult<bool> {
        // SAFETY: the stream is live.
        match unsafe { self.driver.0.cuStreamQuery(self.stream) } {
            CUDA_ERROR_NOT_READY => Ok(false),
            code => self.driver.check(code).map(|()| true),
        }
    }

    /// The seconds that the queued work takes by the GPU's own clock. `meanwhile` runs beside it.
    pub fn time(
        &self,
        queue: impl FnOnce() -> CallResult,
        meanwhile: impl FnOnce(),
    ) -> CallResult<f64> {
        let (cuda, [start, end], mut milliseconds) = (&self.driver.0, self.events, 0.0);
        let record = |event| {
            // SAFETY: the events and the stream are live.
            let code = unsafe { cuda.cuEventRecord(event, self.stream) };
            self.driver.check(code)
        };
        record(start)?;
        queue()?;
        record(end)?;
        meanwhile();
        self.finish()?;
        // SAFETY: it writes one float.
        let code = unsafe { cuda.cuEventElapsedTime(&mut milliseconds, start, end) };
        self.driver.check(code)?;
        Ok(f64::from(milliseconds).max(1e-9) / 1e3)
    }
}
