//! The symbols that Slurm looks up, and safe forms of the calls that we make.
#![allow(unsafe_code, non_upper_case_globals)]

use std::ffi::{CStr, CString, OsStr, c_char, c_int, c_void};
use std::os::unix::ffi::OsStrExt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::path::PathBuf;

use gpuwarden_policy::plugin_args::Args;

use crate::{job_hooks, submission, task};

#[allow(non_camel_case_types, dead_code)]
mod spank {
    include!(concat!(env!("OUT_DIR"), "/spank.rs"));
}

#[unsafe(no_mangle)]
static plugin_name: [u8; 10] = *b"gpuwarden\0";
#[unsafe(no_mangle)]
static plugin_type: [u8; 6] = *b"spank\0";
#[unsafe(no_mangle)]
static plugin_version: u32 = spank::SLURM_VERSION_NUMBER;
#[unsafe(no_mangle)]
static spank_plugin_version: u32 = 1;

macro_rules! hooks {
    ($($symbol:ident => $hook:path,)*) => {$(
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $symbol(handle: spank::spank_t, argc: c_int, argv: *mut *mut c_char) -> c_int {
            // A panic counts as success, because a failed hook can drain the node or block all
            // submissions.
            let outcome = catch_unwind(AssertUnwindSafe(|| {
                // SAFETY: Slurm passes the `argc` words of our plugstack.conf line in `argv`.
                let args = Args::parse(unsafe { strings(argc, argv) });
                $hook(&Spank { handle, args })
            }));
            if matches!(outcome, Ok(Err(_))) { -1 } else { 0 }
        }
    )*};
}

hooks! {
    slurm_spank_init => submission::before_options,
    slurm_spank_init_post_opt => submission::after_options,
    slurm_spank_job_prolog => job_hooks::prolog,
    slurm_spank_job_epilog => job_hooks::epilog,
    slurm_spank_task_init_privileged => task::deliver_notice,
}

/// # Safety
/// `argv` must point to `argc` C strings.
unsafe fn strings(argc: c_int, argv: *mut *mut c_char) -> Vec<String> {
    // SAFETY: the index is below `argc`.
    let word = |index| unsafe { CStr::from_ptr(*argv.add(index)) };
    let indices = 0..usize::try_from(argc).unwrap_or(0);
    indices
        .map(|i| word(i).to_string_lossy().into_owned())
        .collect()
}

/// One call of a hook.
pub struct Spank {
    handle: spank::spank_t,
    pub args: Args,
}

impl Spank {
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
