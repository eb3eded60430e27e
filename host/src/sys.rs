//! The calls that have no safe wrapper.
#![allow(unsafe_code)]

use std::ffi::{CStr, c_int};
use std::os::unix::process::CommandExt;
use std::process::Command;

use rustix::process::{Signal, set_parent_process_death_signal};

/// Has the kernel kill the child when this process dies. An orphaned modprobe would otherwise race
/// with the restore that follows.
pub fn die_with_parent(command: &mut Command) {
    let request = || Ok(set_parent_process_death_signal(Some(Signal::KILL))?);
    // SAFETY: between fork and exec the closure makes one system call and allocates nothing.
    unsafe { command.pre_exec(request) };
}

pub fn syslog(priority: c_int, message: &CStr) {
    // SAFETY: every pointer is to a C string, and the one that openlog keeps is static.
    unsafe {
        libc::openlog(c"gpuwarden".as_ptr(), libc::LOG_PID, libc::LOG_DAEMON);
        libc::syslog(priority, c"%s".as_ptr(), message.as_ptr());
    }
}
