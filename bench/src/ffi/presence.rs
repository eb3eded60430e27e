//! Whether a library can be loaded. No call is made to it, so no GPU is touched.

use std::path::PathBuf;

use anyhow::Result;
use gpuwarden_host::child;
use serde::{Deserialize, Serialize};

use super::{Blas, CallResult, Collectives, Driver};
use crate::workload::Cause;

/// Runs in a child process. The argument names a library and the folders to search, and the answer
/// is the load error, if any.
pub fn serve(args: &[String]) -> Result<()> {
    let (part, folders): (Part, Vec<PathBuf>) = serde_json::from_str(&args.concat())?;
    let loaded = match part {
        Part::Nvml => nvml(),
        Part::Cuda => Driver::load(&folders).map(drop),
        Part::Nccl => Collectives::load(&folders).map(drop),
        Part::Cublas => Blas::load(&folders, u32::MAX).map(drop),
    };
    child::tell(&loaded.err());
    Ok(())
}

/// Loads NVML from the system's library path alone, since nvml-wrapper looks nowhere else.
fn nvml() -> CallResult {
    const ADVICE: &str = "Install the NVIDIA driver's management library (libnvidia-compute or libnvidia-ml), and run ldconfig.";
    // SAFETY: loading runs the library's own start-up code, as linking to it would.
    let library = unsafe { libloading::Library::new("libnvidia-ml.so.1") };
    library
        .map(std::mem::forget)
        .map_err(|error| Cause::set_up("no-library", error.to_string(), ADVICE))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Part {
    Nvml,
    Cuda,
    Nccl,
    Cublas,
}
