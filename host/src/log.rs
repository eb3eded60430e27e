//! Syslog, under the name `gpuwarden` and the facility `daemon`.

use std::ffi::{CString, c_int};
use std::fmt::Display;

use gpuwarden_policy::text::one_line;

pub fn info(message: impl Display) {
    write(libc::LOG_INFO, message);
}

pub fn warning(message: impl Display) {
    write(libc::LOG_WARNING, message);
}

pub fn error(message: impl Display) {
    write(libc::LOG_ERR, message);
}

fn write(priority: c_int, message: impl Display) {
    let line = one_line(&format!("{message:#}"), 1500);
    crate::sys::syslog(priority, &CString::new(line).unwrap_or_default());
}

/// An `eprint!` that ignores write errors. The standard one panics when stderr is closed, as after
/// `2>&1 | head` or a hang-up, which would end a sweep with its jobs still running. `#[macro_use]`
/// makes this and `eprintln!` replace the standard macros.
#[macro_export]
macro_rules! eprint {
    ($($text:tt)*) => {{
        _ = std::io::Write::write_fmt(&mut std::io::stderr(), format_args!($($text)*));
    }};
}

#[macro_export]
macro_rules! eprintln {
    ($($text:tt)*) => { $crate::eprint!("{}\n", format_args!($($text)*)) };
}
