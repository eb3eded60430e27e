//! libnccl.so.2, for one rank in each process.

mod bootstrap;
mod collective;
mod comm;
mod constants;
mod errors;
mod exchange;
mod group;
mod mesh;
mod operations;
mod reduce;

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use bootstrap::ncclUniqueId;
use comm::{COMMS, Comm};
use constants::*;
use errors::{cuda_failure, warn};
use gpuwarden_tests::c_functions;

use crate::driver::Context;
use crate::driver::enter;
use crate::handles::ncclComm_t;
use crate::node::Answer;
use crate::pointers::put;

pub fn claims() -> Vec<String> {
    [
        gpuwarden_tests::sim::abi::constant_claims(include_str!("constants.rs"), ""),
        bootstrap::struct_claims(),
        errors::function_claims(),
        operations::function_claims(),
        function_claims(),
    ]
    .concat()
}

fn find(call: &str, comm: ncclComm_t) -> Answer<Arc<Comm>> {
    enter(call)?;
    let refusal = || warn(ncclInvalidArgument, "Error: corrupted comm object detected");
    COMMS.get(comm.0).ok_or_else(refusal)
}

/// The context, as the CUDA runtime that NCCL was built with finds it.
fn runtime(call: &str) -> Answer<&'static Context> {
    let state = enter(call)?;
    if !state.driver_supports(state.software.nccl_cuda) {
        let text = "Cuda failure 'CUDA driver version is insufficient for CUDA runtime version'";
        return Err(warn(ncclUnhandledCudaError, text));
    }
    Context::current().map_err(cuda_failure)
}

c_functions! {
    call;

    fn ncclGetVersion(version: *mut i32) {
        put(version, enter(call)?.software.nccl, ncclInvalidArgument)
    }

    fn ncclGetUniqueId(id: *mut ncclUniqueId) {
        enter(call)?;
        let new = bootstrap::new_id().map_err(|error| warn(ncclSystemError, &error.to_string()))?;
        put(id, new, ncclInvalidArgument)
    }

    fn ncclCommInitRank(comm: *mut ncclComm_t, ranks: i32, id: ncclUniqueId, rank: i32) {
        let context = runtime(call)?;
        if !(0..ranks).contains(&rank) {
            return Err(warn(ncclInvalidArgument, &format!("Invalid rank requested : {rank}/{ranks}")));
        }
        put(comm, ncclComm_t(0), ncclInvalidArgument)?;
        let joined = Comm::join(context, id, rank as usize, ranks as usize)?;
        put(comm, ncclComm_t(COMMS.add(joined.into())), ncclInvalidArgument)
    }

    fn ncclCommDestroy(handle: ncclComm_t) {
        if handle.0 == 0 {
            return Ok(());
        }
        let comm = find(call, handle)?;
        let finished = comm.context.synchronize();
        comm.mesh.close();
        COMMS.remove(handle.0);
        finished.map_err(cuda_failure)
    }

    fn ncclCommGetAsyncError(comm: ncclComm_t, error: *mut u32) {
        put(error, find(call, comm)?.async_error.load(Relaxed), ncclInvalidArgument)
    }

    fn ncclMemAlloc(address: *mut *mut c_void, length: usize) {
        let block = runtime(call)?.memory.allocate(length).map_err(cuda_failure)?;
        put(address, block as _, ncclInvalidArgument)
    }

    fn ncclMemFree(address: *mut c_void) {
        runtime(call)?.free(address as u64).map_err(cuda_failure)
    }
}
