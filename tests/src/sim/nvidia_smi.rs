//! nvidia-smi's queries and settings.

use anyhow::{Context, Result, bail, ensure};

use super::{State, modprobe, with_state};

pub fn main(args: &[&str]) -> Result<u8> {
    let options: Vec<(&str, &str)> = args
        .iter()
        .map(|arg| arg.split_once('=').unwrap_or((arg, "")))
        .collect();
    with_state(|state| {
        // Like every NVML client, it loads a driver that is missing.
        modprobe::load(state, "nvidia", &[])?;
        let id = options
            .iter()
            .find(|(name, _)| *name == "--id")
            .map(|(_, id)| *id);
        let is_chosen = |index: &usize| {
            id.is_none_or(|id| id == state.identity(*index).uuid || id == index.to_string())
        };
        let chosen: Vec<usize> = (0..state.gpus.len()).filter(is_chosen).collect();
        ensure!(!chosen.is_empty(), "No devices were found");
        for index in chosen {
            for (name, value) in &options {
                match *name {
                    "--id" | "--format" => {}
                    "--query-gpu" => {
                        let cells: Result<Vec<_>> =
                            value.split(',').map(|f| field(state, index, f)).collect();
                        println!("{}", cells?.join(", "));
                    }
                    _ => set(state, index, name, value)?,
                }
            }
        }
        Ok(0)
    })
}

fn field(state: &State, index: usize, name: &str) -> Result<String> {
    let gpu = &state.gpus[index];
    let either = |on: bool, yes: &str, no: &str| if on { yes } else { no }.to_owned();
    Ok(match name {
        "uuid" => state.identity(index).uuid,
        "name" => state.model_of(index).to_owned(),
        "mig.mode.current" => either(gpu.mig, "Enabled", "Disabled"),
        "persistence_mode" => either(gpu.persistence, "Enabled", "Disabled"),
        "compute_mode" => gpu.compute_mode.clone(),
        "power.limit" => format!("{:.2}", gpu.power_limit),
        "clocks.applications.memory" => gpu.application_clocks.0.to_string(),
        "clocks.applications.graphics" => gpu.application_clocks.1.to_string(),
        "fabric.state" => either(state.fabric_is_ready(), "Completed", "In Progress"),
        "fabric.status" => either(state.fabric_is_ready(), "Success", "[N/A]"),
        _ => bail!("Field \"{name}\" is not a valid field to query."),
    })
}

fn set(state: &mut State, index: usize, option: &str, value: &str) -> Result<()> {
    ensure!(
        rustix::process::geteuid().is_root(),
        "Insufficient Permissions"
    );
    let gpu = &mut state.gpus[index];
    match (option, value) {
        ("--persistence-mode", "1" | "ENABLED") => gpu.persistence = true,
        ("--persistence-mode", "0" | "DISABLED") => gpu.persistence = false,
        ("--compute-mode", "DEFAULT") => gpu.compute_mode = "Default".into(),
        ("--compute-mode", "EXCLUSIVE_PROCESS") => gpu.compute_mode = "Exclusive_Process".into(),
        ("--lock-gpu-clocks", range) => gpu.locked_clocks = Some(range.into()),
        ("--reset-gpu-clocks", "") => gpu.locked_clocks = None,
        ("--power-limit", watts) => {
            let watts = watts.parse()?;
            ensure!(
                (200.0..=700.0).contains(&watts),
                "the power limit must be between 200 W and 700 W"
            );
            gpu.power_limit = watts;
        }
        ("--applications-clocks", clocks) => {
            let (memory, graphics) = clocks.split_once(',').context("two clocks are needed")?;
            gpu.application_clocks = (memory.parse()?, graphics.parse()?);
        }
        _ => bail!("Invalid combination of input arguments: {option}"),
    }
    Ok(())
}
