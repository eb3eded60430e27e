//! `nvidia-smi --gpu-reset`, by the rules of its manual.

use anyhow::{Result, ensure};

use super::clients::is_held;
use super::{Architecture, Gpu, Presence, State};

pub fn main(state: &mut State, chosen: &[usize]) -> Result<u8> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "Insufficient Permissions"
    );
    let is_all = chosen.len() == state.gpus.len();
    let manager_runs = state
        .active_units()
        .iter()
        .any(|unit| unit == "nvidia-fabricmanager.service");
    for &index in chosen {
        let (address, architecture) = (state.identity(index).address, state.architecture(index));
        let refusal = match () {
            () if state.health[index].presence != Presence::Working => Some("Unknown Error"),
            () if is_held(index) || state.gpus[index].persistence => {
                Some("In use by another client")
            }
            () if is_all || state.is_card(index) => None,
            () if architecture == Architecture::Volta => {
                Some("its NVLink peers must be reset with it")
            }
            () if architecture == Architecture::Ampere && !manager_runs => Some("Not Supported"),
            () => None,
        };
        ensure!(
            refusal.is_none(),
            "GPU {address} could not be reset: {}",
            refusal.unwrap_or_default()
        );
    }
    // The NVSwitches are reset too, and the fabric manager is their client.
    ensure!(
        !(is_all && manager_runs),
        "the NVSwitches could not be reset: In use by another client"
    );
    for &index in chosen {
        state.gpus[index] = Gpu::default();
        let health = &mut state.health[index];
        health.restart_counters();
        (health.repair_pending, health.recovery_action) = (false, 0);
        health.uncorrectable.add(health.has_bad_memory.into());
        println!(
            "GPU {} was successfully reset.",
            state.identity(index).address
        );
    }
    Ok(0)
}
