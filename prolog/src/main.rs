//! Gives a job the node settings that it asks for, or refuses it.

mod admission;
pub mod asked;
mod delivery;

use std::process::ExitCode;

use gpuwarden_host::hook;

fn main() -> ExitCode {
    hook::main(
        "gpuwarden-prolog",
        env!("CARGO_PKG_DESCRIPTION"),
        |job, caller| {
            if delivery::is_already_refused(job, caller) {
                return Ok(());
            }
            match admission::admit(job)? {
                Some(notice) => delivery::deliver(job, caller, &notice),
                None => Ok(()),
            }
        },
    )
}
