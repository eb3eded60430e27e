//! How a real kernel's stand-in module, and a real systemd's units, tell the simulator what they do.

use std::time::SystemTime;

use anyhow::{Result, bail};

use super::with_state;

pub fn main(args: &[&str]) -> Result<u8> {
    with_state(|state| {
        match args {
            ["driver-loaded"] => state.reset_gpus(),
            ["fabric-up"] => state.fabric_ready = Some(SystemTime::now()),
            ["fabric-down"] => state.fabric_ready = None,
            _ => bail!("there is no such event"),
        }
        Ok(0)
    })
}
