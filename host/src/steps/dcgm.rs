//! Pausing DCGM's use of the profiling counters. DCGM cannot report whether it is paused.

use anyhow::{Result, ensure};

use crate::command::Programs;

/// False where DCGM is absent or stopped, or does not use these counters, as on Hopper and later.
/// Resuming what is not paused does nothing.
pub fn can_pause(programs: &Programs) -> bool {
    programs.run("dcgmi", &["profile", "--resume"]).is_ok()
}

pub fn bring_to(programs: &Programs, paused: bool) -> Result<()> {
    let flag = if paused { "--pause" } else { "--resume" };
    let output = programs.ask("dcgmi", &["profile", flag])?;
    // A DCGM that has stopped since uses no counters, and will start unpaused.
    let stopped = format!("{}{}", output.stdout, output.stderr).contains("connection");
    ensure!(
        output.succeeded() || stopped,
        "`dcgmi profile {flag}` {}",
        output.complaint()
    );
    Ok(())
}
