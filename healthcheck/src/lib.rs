//! The library behind the `gpuwarden` command and the health check that slurmd runs.

// std's macros panic when nobody reads standard error, as after `2>&1 | head` or a hang-up. That
// would end a sweep with its jobs running. These two take their place throughout the crate.
macro_rules! eprint {
    ($($text:tt)*) => {{
        _ = std::io::Write::write_fmt(&mut std::io::stderr(), format_args!($($text)*));
    }};
}

macro_rules! eprintln {
    ($($text:tt)*) => { eprint!("{}\n", format_args!($($text)*)) };
}

mod active;
mod bench;
mod checker;
pub mod cli;
mod detach;
mod fleet;
pub mod hook;
pub mod import;
mod leases;
mod metrics;
pub mod nccl_log;
mod probe;
mod report;
mod setup;
mod stalled;
mod undrain;
