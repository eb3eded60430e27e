//! NCCL's errors: a code for the caller, and a warning that says more.

use std::ffi::CStr;
use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;

use gpuwarden_tests::sim::abi::{CType, Char, has_type};
use gpuwarden_tests::sim::nccl_env::Log;

use super::constants::*;
use crate::driver::{Context, error_text};
use crate::handles::ncclComm_t;

/// One for the whole process, and never cleared.
static LAST: [AtomicU8; 1024] = [const { AtomicU8::new(0) }; 1024];

pub fn warn(code: u32, text: &str) -> u32 {
    warn_from("init.cc:1", code, text)
}

pub fn warn_from(source: &str, code: u32, text: &str) -> u32 {
    let bytes = text.bytes().take(LAST.len() - 1).chain([0]);
    LAST.iter()
        .zip(bytes)
        .for_each(|(slot, byte)| slot.store(byte, Relaxed));
    Log(Context::of_thread().map_or(0, |context| context.device)).warn(source, text);
    code
}

pub fn cuda_failure(code: u32) -> u32 {
    warn(
        ncclUnhandledCudaError,
        &format!("Cuda failure {code} '{}'", error_text(code)),
    )
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetErrorString(code: u32) -> *const Char {
    let text: &CStr = match code {
        ncclSuccess => c"no error",
        ncclUnhandledCudaError => c"unhandled cuda error (run with NCCL_DEBUG=INFO for details)",
        ncclSystemError => c"unhandled system error (run with NCCL_DEBUG=INFO for details)",
        ncclInternalError => c"internal error - please report this issue to the NCCL developers",
        ncclInvalidArgument => c"invalid argument (run with NCCL_DEBUG=WARN for details)",
        ncclInvalidUsage => c"invalid usage (run with NCCL_DEBUG=WARN for details)",
        ncclRemoteError => c"remote process exited or there was a network error",
        ncclInProgress => c"NCCL operation in progress",
        _ => c"unknown result code",
    };
    text.as_ptr().cast()
}

#[unsafe(no_mangle)]
extern "C" fn ncclGetLastError(_comm: ncclComm_t) -> *const Char {
    LAST.as_ptr().cast()
}

pub fn function_claims() -> Vec<String> {
    fn claim<A: CType, R: CType>(name: &str, _: extern "C" fn(A) -> R) -> String {
        has_type(name, &format!("{} ({})", R::c(), A::c()))
    }
    vec![
        claim("ncclGetErrorString", ncclGetErrorString),
        claim("ncclGetLastError", ncclGetLastError),
    ]
}
