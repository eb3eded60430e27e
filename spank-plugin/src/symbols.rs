//! The symbols that Slurm looks up.
#![allow(unsafe_code, non_upper_case_globals)]

use std::ffi::{CStr, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

use gpuwarden_policy::plugin_args::Args;

use crate::ffi::{Spank, spank};
use crate::{job_hooks, submission, task};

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
                // SAFETY: the handle is Slurm's, and the value does not outlive this call.
                $hook(&unsafe { Spank::new(handle, args) })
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
