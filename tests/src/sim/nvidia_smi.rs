//! nvidia-smi's queries and settings.

use anyhow::{Context, Result, bail, ensure};

use super::{Architecture, State, modprobe, reset, with_state};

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
        if args == ["-q", "-x"] {
            print!("{}", describe(state));
            return Ok(0);
        } else if args.contains(&"--gpu-reset") {
            return reset::main(state, &chosen);
        }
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

/// The elements of `-q -x` that identify a GPU, nested as in recordings of driver 580.
pub(super) fn describe(state: &State) -> String {
    let gpu = |index: usize| {
        let (identity, model, module) = (state.identity(index), state.model_of(index), index + 1);
        let process = |pid| {
            let name = std::fs::read_to_string(format!("/proc/{pid}/comm")).unwrap_or_default();
            format!(
                "<process_info>\n<pid>{pid}</pid>\n<process_name>{}</process_name>\n</process_info>\n",
                name.trim()
            )
        };
        let processes: String = super::Client::Direct
            .all_on(index)
            .into_iter()
            .map(process)
            .collect();
        format!(
            "<gpu id=\"0000{}.0\">\n<product_name>{model}</product_name>\n<serial>165000000010{index}</serial>\n\
             <uuid>{}</uuid>\n<vbios_version>{}</vbios_version>\n\
             <board_part_number>692-2G520-0200-000</board_part_number>\n<platformInfo>\n\
             <chassis_serial_number>N/A</chassis_serial_number>\n<slot_number>N/A</slot_number>\n\
             <tray_index>N/A</tray_index>\n<module_id>{module}</module_id>\n</platformInfo>\n\
             <processes>\n{processes}</processes>\n</gpu>\n",
            identity.address, identity.uuid, identity.vbios
        )
    };
    let gpus: String = (0..state.gpus.len()).map(gpu).collect();
    format!(
        "<?xml version=\"1.0\" ?>\n<!DOCTYPE nvidia_smi_log SYSTEM \"nvsmi_device_v13.dtd\">\n<nvidia_smi_log>\n{gpus}</nvidia_smi_log>\n"
    )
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
        "compute_cap" => match state.architecture(index) {
            Architecture::Volta => "7.0",
            Architecture::Turing => "7.5",
            Architecture::Ampere => "8.0",
            Architecture::Ada | Architecture::Consumer => "8.9",
            Architecture::Hopper => "9.0",
            Architecture::Blackwell => "10.0",
        }
        .to_owned(),
        "ecc.errors.uncorrected.volatile.total" => {
            state.health[index].uncorrectable.volatile.to_string()
        }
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
