//! NVIDIA's libraries, found at run time, behind safe wrappers. Only a worker process loads them.
//!
//! Nothing is freed or unloaded: the process's end does that, even where the driver is in trouble.
#![allow(unsafe_code)]

mod cublas;
mod cuda;
mod declarations;
mod nccl;
pub mod presence;

use std::path::{Path, PathBuf};
use std::sync::Mutex;

pub use cublas::{Blas, Factor};
pub use cuda::{Driver, Gpu, Memory, Route};
use gpuwarden_host::trust;
use libloading::Library;
pub use nccl::{Collectives, Comm};

use crate::workload::Cause;

pub type CallResult<T = ()> = Result<T, Cause>;

static LAST_CALL: Mutex<&str> = Mutex::new("start-up");

/// The function that this process is in, or was in last.
pub fn last_call() -> &'static str {
    *LAST_CALL.lock().expect("it is only ever assigned")
}

fn enter(call: &'static str) {
    *LAST_CALL.lock().expect("it is only ever assigned") = call;
}

/// Declares a table of functions, with a method for each that notes the call.
macro_rules! library {
    ($table:ident; $(fn $name:ident($($arg:ident: $type:ty),*) -> $result:ty;)*) => {
        #[derive(Clone, Copy)]
        pub struct $table {
            $($name: unsafe extern "C" fn($($type),*) -> $result,)*
        }

        impl $table {
            pub fn of(library: &'static libloading::Library) -> Result<Self, libloading::Error> {
                // SAFETY: the types are those of the header, and the library is never unloaded.
                unsafe { Ok(Self { $($name: *library.get(stringify!($name).as_bytes())?,)* }) }
            }

            $(pub unsafe fn $name(&self, $($arg: $type),*) -> $result {
                super::enter(stringify!($name));
                // SAFETY: the caller answers for the arguments.
                unsafe { (self.$name)($($arg),*) }
            })*
        }
    };
}
use library;

/// Turns the last call's return code into a `Result` that names the call.
fn check(code: u32, text: impl FnOnce() -> String) -> CallResult {
    let call = last_call();
    match code {
        0 => Ok(()),
        _ => Err(Cause::Refused {
            call: call.to_owned(),
            code,
            text: text(),
        }),
    }
}

/// Looks in `folders`, then where the system's loader does, then in the CUDA toolkit.
fn load<T>(
    names: &[&str],
    folders: &[PathBuf],
    advice: &str,
    table: impl Fn(&'static Library) -> Result<T, libloading::Error>,
) -> CallResult<T> {
    enter("dlopen");
    let within = |folder: &Path| {
        names
            .iter()
            .map(|name| folder.join(name))
            .collect::<Vec<_>>()
    };
    let mut paths: Vec<PathBuf> = folders.iter().flat_map(|folder| within(folder)).collect();
    paths.extend(names.iter().map(PathBuf::from));
    paths.extend(within(Path::new("/usr/local/cuda/lib64")));
    let mut complaint = None;
    for path in paths
        .iter()
        .filter(|path| path.is_relative() || path.exists())
    {
        if path.is_absolute() {
            let refuse = |error| {
                Cause::set_up(
                    "untrusted-program",
                    format!("{error:#}"),
                    "Root loads only what root alone can change.",
                )
            };
            trust::require(path).map_err(refuse)?;
        }
        // SAFETY: loading runs the library's own start-up code, as linking to it would.
        match unsafe { Library::new(path) } {
            Ok(library) => {
                let too_old = |error: libloading::Error| {
                    Cause::set_up("version-mismatch", error.to_string(), advice)
                };
                return table(Box::leak(Box::new(library))).map_err(too_old);
            }
            Err(error) => _ = complaint.get_or_insert(error.to_string()),
        }
    }
    Err(Cause::set_up(
        "no-library",
        complaint.unwrap_or_default(),
        advice,
    ))
}
