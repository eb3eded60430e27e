//! Safe forms of the calls that we make to Slurm.
#![allow(unsafe_code, non_upper_case_globals)]

use std::ffi::{CStr, CString, OsStr, c_char, c_void};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use gpuwarden_policy::plugin_args::Args;

#[allow(non_camel_case_types, dead_code)]
pub mod spank {
    include!(concat!(env!("OUT_DIR"), "/spank.rs"));
}

/// One call of a hook.
pub struct Spank {
    handle: spank::spank_t,
    pub args: Args,
}

impl Spank {
    /// # Safety
    /// `handle` must be the one that Slurm passed to the running hook.
    pub unsafe fn new(handle: spank::spank_t, args: Args) -> Spank {
        Spank { handle, args }
    }

    /// Whether this process is sbatch, salloc or srun.
    pub fn is_client(&self) -> bool {
        // SAFETY: it takes no arguments, and reads a global that Slurm set before loading us.
        let context = unsafe { spank::spank_context() };
        context == spank::S_CTX_ALLOCATOR || context == spank::S_CTX_LOCAL
    }

    pub fn job_id(&self) -> Option<u32> {
        self.number(spank::S_JOB_ID)
    }

    /// The node's index in the step.
    pub fn node_index(&self) -> Option<u32> {
        self.number(spank::S_JOB_NODEID)
    }

    /// The task's index on the node.
    pub fn task_index(&self) -> Option<u32> {
        self.number(spank::S_TASK_ID)
    }

    fn number(&self, item: spank::spank_item_t) -> Option<u32> {
        let mut value = 0u32;
        // SAFETY: the handle lives as long as the hook, and each of our items is 32 bits wide.
        let status = unsafe { spank::spank_get_item(self.handle, item, &raw mut value) };
        (status == 0).then_some(value)
    }

    /// Sets or removes a variable of sbatch, salloc or srun itself.
    pub fn set_client_variable(&self, name: &str, value: Option<&str>) {
        // SAFETY: the clients call these hooks while reading options, before they start threads.
        unsafe {
            match value {
                Some(value) => std::env::set_var(name, value),
                None => std::env::remove_var(name),
            }
        }
    }
}

/// In srun: takes back the `--exact` that `--exclusive` implies, unless the user gave that too.
/// Returns false if this srun offers no way to do so.
///
/// SPANK has no call for it. These two are what Slurm's cli_filter plugins use. They take the
/// option by name, so nothing here depends on how a release lays its options out.
pub fn undo_implied_exact() -> bool {
    type ByName = unsafe extern "C" fn(options: *mut c_void, name: *const c_char) -> bool;
    // SAFETY: dlsym only reads the name.
    let find = |name: &CStr| unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()) };
    let found = [c"opt", c"slurm_option_isset", c"slurm_option_reset"].map(find);
    if found.iter().any(|symbol| symbol.is_null()) {
        return false;
    }
    let [options, is_set, reset] = found;
    // SAFETY: both functions have this signature from Slurm 22.05 to 26.05, `opt` is srun's own
    // `slurm_opt_t`, and srun has started no thread that uses it.
    unsafe {
        let [is_set, reset] =
            [is_set, reset].map(|f| std::mem::transmute::<*mut c_void, ByName>(f));
        is_set(options, c"exact".as_ptr()) || reset(options, c"exact".as_ptr())
    }
}

/// Prints a line for the user, without an `error:` prefix.
pub fn tell(line: &str) {
    let line = CString::new(line).unwrap_or_default();
    // SAFETY: the format takes one C string.
    unsafe { spank::slurm_spank_log(c"%s".as_ptr(), line.as_ptr()) };
}

/// Logs an error: to the job's output from a task hook, and to slurmd's log from a prolog or epilog.
pub fn error(line: &str) {
    let line = CString::new(line).unwrap_or_default();
    // SAFETY: the format takes one C string.
    unsafe { spank::slurm_error(c"%s".as_ptr(), line.as_ptr()) };
}

/// The file that this plugin was loaded from.
pub fn own_path() -> Option<PathBuf> {
    let mut info = std::mem::MaybeUninit::<libc::Dl_info>::uninit();
    // SAFETY: on success dladdr fills `info`, with a name that lives while we are loaded.
    let name = unsafe {
        if libc::dladdr(own_path as *const c_void, info.as_mut_ptr()) == 0 {
            return None;
        }
        CStr::from_ptr(info.assume_init().dli_fname)
    };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}
