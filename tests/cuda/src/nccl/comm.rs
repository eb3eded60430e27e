//! One rank's side of a communicator.

use std::collections::HashSet;
use std::sync::Mutex;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU32, AtomicU64};

use gpuwarden_tests::sim::NVLS_SOURCE;
use gpuwarden_tests::sim::nccl_env::Log;
use gpuwarden_tests::sim::routes::{Endpoint, log_connection, refusal};

use super::bootstrap::{join, ncclUniqueId};
use super::constants::*;
use super::errors::{warn, warn_from};
use super::mesh::{Lane, Mesh, Message};
use crate::driver::Context;
use crate::handles::Registry;
use crate::node::{Answer, state};

pub static COMMS: Registry<Comm> = Registry::new();

pub struct Comm {
    pub context: &'static Context,
    pub rank: usize,
    pub all: Vec<Endpoint>,
    pub mesh: Mesh,
    pub async_error: AtomicU32,
    connected: Mutex<HashSet<((usize, usize), u8)>>,
}

/// As a kernel does that waits for what will not come.
pub fn hang() -> ! {
    loop {
        std::thread::park();
    }
}

impl Comm {
    pub fn join(
        context: &'static Context,
        id: ncclUniqueId,
        rank: usize,
        ranks: usize,
    ) -> Answer<Comm> {
        let (state, log) = (state(), Log(context.device));
        log.introduce(&state.software);
        let failure = |error| warn(ncclSystemError, &format!("socketStartConnect: {error}"));
        let endpoint = Endpoint::new(&state, context.gpu);
        let (all, connections) = join(id, rank, ranks, endpoint).map_err(failure)?;
        // The real ranks that are not party to the clash get no further either.
        if let Some(reason) = (0..ranks).find_map(|at| refusal(&all, (rank + at) % ranks)) {
            return Err(warn(ncclInvalidUsage, &reason));
        }
        let arrival = all[rank].arrive(log, &state, &all);
        arrival.map_err(|text| warn_from(NVLS_SOURCE, ncclUnhandledCudaError, &text))?;
        Ok(Comm {
            context,
            rank,
            all,
            mesh: Mesh::new(connections).map_err(failure)?,
            async_error: ncclSuccess.into(),
            connected: Mutex::default(),
        })
    }

    /// Connections are made, and logged, at their first use.
    pub fn connect(&self, ends: (usize, usize), index: u8) {
        if self.connected.lock().unwrap().insert((ends, index)) {
            log_connection(Log(self.context.device), &self.all, self.rank, ends, index);
        }
    }

    /// After a peer's death the stream stays busy for good. Only the asynchronous error tells.
    pub fn collect(&self, wanted: &[(usize, Lane)]) -> Vec<Message> {
        self.mesh.collect(wanted).unwrap_or_else(|| {
            let text = "socketProgress: Connection closed by remote peer localhost<0>";
            self.async_error.store(warn(ncclRemoteError, text), Relaxed);
            // Those who wait for this rank must hear of it too.
            self.mesh.close();
            hang()
        })
    }

    /// What leaves the GPU, when it sends from `address`.
    pub fn outgoing(&self, address: u64, length: usize, element: usize) -> Answer<Vec<u8>> {
        let mut bytes = self.context.memory.read(address, length)?;
        if state().compute[self.context.gpu].corrupts_sends && length > 0 {
            // High in the element, so that rounding does not hide it.
            bytes[(length / element / 2 + 1) * element - 1] ^= 0x40;
        }
        Ok(bytes)
    }

    /// Counts a send, and returns the seconds that it is held up.
    pub fn next_delay(&self) -> f64 {
        static SENDS: AtomicU64 = AtomicU64::new(1);
        let number = SENDS.fetch_add(1, Relaxed);
        let delay = state().compute[self.context.gpu].delay;
        delay
            .filter(|d| number.is_multiple_of(d.every))
            .map_or(0.0, |d| d.ms as f64 / 1e3)
    }
}
