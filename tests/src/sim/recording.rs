//! A node's GPUs, loaded from the output of `nvidia-smi -q -x`.
//!
//! That output has no NVLink states and no rates, so those stay the simulator's own.

use std::str::FromStr;

use anyhow::{Context, Result, anyhow, bail, ensure};
use roxmltree::{Document, Node, ParsingOptions};

use super::{Architecture, Compute, EccCount, Gpu, Health, Identity, PciAddress, PcieLink, State};

/// nvidia-smi's names for the bits of NVML's clock event reasons, from the lowest.
const CLOCK_REASONS: [&str; 9] = [
    "gpu_idle",
    "applications_clocks_setting",
    "sw_power_cap",
    "hw_slowdown",
    "sync_boost",
    "sw_thermal_slowdown",
    "hw_thermal_slowdown",
    "hw_power_brake_slowdown",
    "display_clocks_setting",
];

/// Its words for NVML's recovery actions, from 0.
const RECOVERY_ACTIONS: [&str; 5] = ["None", "Reset", "Reboot", "Drain P2P", "Drain and Reset"];

/// Where a GPU has no value at the path, it does not support the functions that begin so.
const OPTIONAL: [(&str, &str); 10] = [
    ("ecc_mode/current_ecc", "nvmlDeviceGetEccMode"),
    ("ecc_errors/tpc_repair_pending", "nvmlDeviceGetRepairStatus"),
    (
        "ecc_errors/unrepairable_memory",
        "nvmlDeviceGetUnrepairableMemoryFlag",
    ),
    ("c2c_mode", "nvmlDeviceGetC2cModeInfoV"),
    (
        "gpu_power_readings/default_power_limit",
        "nvmlDeviceGetPowerManagementDefaultLimit",
    ),
    ("mig_mode/current_mig", "nvmlDeviceGetMigMode"),
    (
        "ecc_errors/volatile/dram_correctable",
        "nvmlDeviceGetTotalEccErrors",
    ),
    (
        "ecc_errors/aggregate/sram_threshold_exceeded",
        "nvmlDeviceGetSramEccErrorStatus",
    ),
    (
        "remapped_rows/remapped_row_unc",
        "nvmlDeviceGetRemappedRows",
    ),
    (
        "retired_pages/pending_retirement",
        "nvmlDeviceGetRetiredPages",
    ),
];

#[derive(Clone, Copy)]
struct Element<'a>(Node<'a, 'a>);

impl<'a> Element<'a> {
    /// `None` where the element is missing, or says that there is no value.
    fn text(self, path: &str) -> Option<&'a str> {
        let child = |node: Node<'a, 'a>, name| node.children().find(|it| it.has_tag_name(name));
        let text = path.split('/').try_fold(self.0, child)?.text()?.trim();
        (text != "N/A" && !text.ends_with("deprecated")).then_some(text)
    }

    fn required(self, path: &str) -> Result<&'a str> {
        self.text(path).with_context(|| format!("no {path}"))
    }

    fn is(self, path: &str, word: &str) -> bool {
        self.text(path) == Some(word)
    }

    /// A unit may follow it.
    fn number<T: FromStr>(self, path: &str) -> Result<Option<T>> {
        let parse = |text: &str| {
            let figure = text.split(' ').next().unwrap_or_default();
            let refusal = |_| anyhow!("{path} is {text:?}, which is no number");
            figure.parse().map_err(refusal)
        };
        self.text(path).map(parse).transpose()
    }

    fn count<T: FromStr + Default>(self, path: &str) -> Result<T> {
        Ok(self.number(path)?.unwrap_or_default())
    }

    fn figure<T: FromStr>(self, path: &str) -> Result<T> {
        self.number(path)?.with_context(|| format!("no {path}"))
    }

    fn hex(self, path: &str) -> Result<u32> {
        let text = self.required(path)?;
        u32::from_str_radix(text, 16).with_context(|| format!("{path} is {text:?}"))
    }
}

fn identity(gpu: Element) -> Result<Identity> {
    let architecture = match gpu.required("product_architecture")? {
        "Volta" => Architecture::Volta,
        "Turing" => Architecture::Turing,
        "Ampere" => Architecture::Ampere,
        "Ada Lovelace" => Architecture::Ada,
        "Hopper" => Architecture::Hopper,
        "Blackwell" => Architecture::Blackwell,
        other => bail!("the simulator does not know the architecture {other}"),
    };
    let absent = OPTIONAL.iter().filter(|(path, _)| gpu.text(path).is_none());
    Ok(Identity {
        uuid: gpu.required("uuid")?.to_owned(),
        vbios: gpu.text("vbios_version").unwrap_or_default().to_owned(),
        address: PciAddress {
            domain: gpu.hex("pci/pci_domain")?,
            bus: gpu.hex("pci/pci_bus")?,
            device: gpu.hex("pci/pci_device")?,
        },
        pci_id: gpu.hex("pci/pci_device_id")?,
        architecture: Some(architecture),
        unsupported: absent.map(|(_, call)| call.to_string()).collect(),
        lacks_fabric: architecture >= Architecture::Hopper && gpu.text("fabric/state").is_none(),
        memory_mib: gpu.figure("fb_memory_usage/total")?,
        reserved_mib: gpu.count("fb_memory_usage/reserved")?,
        graphics_mhz: gpu.figure("clocks/graphics_clock")?,
        sm_mhz: gpu.figure("clocks/sm_clock")?,
        celsius: gpu.figure("temperature/gpu_temp")?,
        memory_celsius: gpu.number("temperature/memory_temp")?,
        watts: gpu.figure("gpu_power_readings/instant_power_draw")?,
        default_power_limit: gpu.count("gpu_power_readings/default_power_limit")?,
        is_passed_through: gpu.is(
            "gpu_virtualization_mode/virtualization_mode",
            "Pass-Through",
        ),
        has_c2c: gpu.is("c2c_mode", "Enabled"),
    })
}

fn compute(gpu: Element) -> Result<Compute> {
    let link = |which: &str| -> Result<_> {
        let lanes = gpu.required(&format!(
            "pci/pci_gpu_link_info/link_widths/{which}_link_width"
        ))?;
        Ok(PcieLink {
            generation: gpu.figure(&format!("pci/pci_gpu_link_info/pcie_gen/{which}_link_gen"))?,
            width: lanes.trim_end_matches('x').parse()?,
        })
    };
    Ok(Compute {
        pcie: link("current")?,
        pcie_max: link("max")?,
        ..Compute::default()
    })
}

/// The fields of nvml.h's mask: where each begins, and nvidia-smi's words for its values from 1.
fn fabric_health_mask(gpu: Element) -> Result<u32> {
    let fields: [(&str, u32, &[&str]); 5] = [
        ("bandwidth", 0, &["Degraded", "Full"]),
        ("route_recovery_in_progress", 2, &["True", "False"]),
        ("route_unhealthy", 4, &["True", "False"]),
        ("access_timeout_recovery", 6, &["True", "False"]),
        ("incorrect_configuration", 8, &["None"]),
    ];
    let bits = |(name, shift, words): (&str, u32, &[&str])| {
        let Some(text) = gpu.text(&format!("fabric/health/{name}")) else {
            return Ok(0);
        };
        let at = words.iter().position(|word| *word == text);
        Ok(
            (at.with_context(|| format!("cannot simulate the {name} {text:?}"))? as u32 + 1)
                << shift,
        )
    };
    fields.into_iter().map(bits).sum()
}

fn settings(gpu: Element) -> Result<Gpu> {
    Ok(Gpu {
        mig: gpu.is("mig_mode/current_mig", "Enabled"),
        persistence: gpu.is("persistence_mode", "Enabled"),
        compute_mode: gpu.required("compute_mode")?.to_owned(),
        power_limit: gpu.figure("gpu_power_readings/current_power_limit")?,
        application_clocks: (
            gpu.figure("clocks/mem_clock")?,
            gpu.count("applications_clocks/graphics_clock")?,
        ),
        locked_clocks: None,
    })
}

/// NVML adds up the errors of every kind of memory.
fn ecc(gpu: Element, counters: &[&str]) -> Result<EccCount> {
    let total = |span| {
        let count = |name| gpu.count::<u64>(&format!("ecc_errors/{span}/{name}"));
        counters.iter().map(count).sum::<Result<u64>>()
    };
    Ok(EccCount {
        volatile: total("volatile")?,
        aggregate: total("aggregate")?,
    })
}

fn health(gpu: Element) -> Result<Health> {
    let action = gpu.text("gpu_recovery_action").unwrap_or("None");
    let known = RECOVERY_ACTIONS.iter().position(|word| *word == action);
    // The number behind any other words for the fabric is not known, and must not read as healthy.
    for (path, healthy) in [("fabric/state", "Completed"), ("fabric/status", "Success")] {
        let text = gpu.text(path).unwrap_or(healthy);
        ensure!(text == healthy, "cannot simulate the {path} {text:?}");
    }
    let bit = |(bit, name)| {
        let path = format!("clocks_event_reasons/clocks_event_reason_{name}");
        u64::from(gpu.is(&path, "Active")) << bit
    };
    let uncorrectable = [
        "dram_uncorrectable",
        "sram_uncorrectable",
        "sram_uncorrectable_parity",
        "sram_uncorrectable_secded",
    ];
    let cluster = gpu
        .text("fabric/clusterUuid")
        .unwrap_or("0")
        .replace('-', "");
    Ok(Health {
        model: Some(gpu.required("product_name")?.to_owned()),
        correctable: ecc(gpu, &["dram_correctable", "sram_correctable"])?,
        uncorrectable: ecc(gpu, &uncorrectable)?,
        remapped_rows: gpu.count("remapped_rows/remapped_row_unc")?,
        repair_pending: gpu.is("remapped_rows/remapped_row_pending", "Yes")
            || gpu.is("retired_pages/pending_retirement", "Yes"),
        remap_failed: gpu.is("remapped_rows/remapped_row_failure", "Yes"),
        sram_threshold_exceeded: gpu.is("ecc_errors/aggregate/sram_threshold_exceeded", "Yes"),
        retired_pages: [
            gpu.count("retired_pages/multiple_single_bit_retirement/retired_count")?,
            gpu.count("retired_pages/double_bit_retirement/retired_count")?,
        ],
        recovery_action: known.with_context(|| format!("cannot simulate the action {action:?}"))?
            as u32,
        clock_reasons: CLOCK_REASONS.iter().enumerate().map(bit).sum(),
        pcie_replays: gpu.count("pci/replay_counter")?,
        fabric_health_mask: fabric_health_mask(gpu)?,
        fabric_cluster: u128::from_str_radix(&cluster, 16)?.to_be_bytes(),
        fabric_clique: gpu.count("fabric/cliqueId")?,
        ecc_off: gpu.is("ecc_mode/current_ecc", "Disabled"),
        ecc_pending_off: gpu.is("ecc_mode/pending_ecc", "Disabled"),
        channel_repair_pending: gpu.is("ecc_errors/channel_repair_pending", "Yes"),
        tpc_repair_pending: gpu.is("ecc_errors/tpc_repair_pending", "Yes"),
        unrepairable_memory: gpu.is("ecc_errors/unrepairable_memory", "Yes"),
        ..Health::default()
    })
}

#[derive(Clone, Debug)]
pub struct Recording {
    pub driver: String,
    /// As CUDA numbers it: 12080 for 12.8.
    pub cuda: i32,
    pub gpus: Vec<(Identity, Gpu, Health, Compute)>,
}

impl FromStr for Recording {
    type Err = anyhow::Error;

    fn from_str(xml: &str) -> Result<Recording> {
        // The output names a DTD, which is not read.
        let options = ParsingOptions {
            allow_dtd: true,
            ..ParsingOptions::default()
        };
        let document = Document::parse_with_options(xml, options)?;
        let log = Element(document.root_element());
        let read = |gpu| -> Result<_> {
            Ok((identity(gpu)?, settings(gpu)?, health(gpu)?, compute(gpu)?))
        };
        let elements = log.0.children().filter(|node| node.has_tag_name("gpu"));
        let gpus = elements
            .enumerate()
            .map(|(index, node)| read(Element(node)).with_context(|| format!("GPU {index}")))
            .collect::<Result<Vec<_>>>()?;
        let attached: usize = log.figure("attached_gpus")?;
        ensure!(
            attached > 0 && attached == gpus.len(),
            "it describes {} of {attached} GPUs",
            gpus.len()
        );
        let cuda = log.required("cuda_version")?.split_once('.');
        let (major, minor) = cuda.context("cuda_version has no minor number")?;
        Ok(Recording {
            driver: log.required("driver_version")?.to_owned(),
            cuda: i32::from(major.parse::<u8>()?) * 1000 + i32::from(minor.parse::<u8>()?) * 10,
            gpus,
        })
    }
}

impl Recording {
    /// Replaces the GPUs, the driver and its services, on a machine that is about to boot.
    pub fn install(&self, state: &mut State) {
        state.recorded = self.gpus.iter().map(|gpu| gpu.0.clone()).collect();
        state.compute = self.gpus.iter().map(|gpu| gpu.3.clone()).collect();
        self.restore_readings(state);
        state.model = state.model_of(0).to_owned();
        state.installed_driver = self.driver.clone();
        state.has_capability = *self.driver >= *"610";
        state.software.driver_cuda = self.cuda;
        let (is_persistent, is_card) = (state.gpus[0].persistence, state.is_card(0));
        state.services.retain(|service| match &*service.name {
            "nvidia-persistenced.service" => is_persistent,
            "nvidia-fabricmanager.service" => !is_card,
            _ => true,
        });
    }

    /// A boot resets the settings and the volatile counters. This puts the recorded ones back.
    pub fn restore_readings(&self, state: &mut State) {
        let all = self.gpus.iter().cloned();
        (state.gpus, state.health) = all.map(|(_, gpu, health, _)| (gpu, health)).unzip();
    }
}
