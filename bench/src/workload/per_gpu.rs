//! The tests that one GPU takes alone: its memory, its copies to and from the host, its PCIe link.

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::machine::per_gpu::Limits;
use gpuwarden_policy::units::Rate;
use serde::{Deserialize, Serialize};

use super::{Device, median};
use crate::finding;

/// A GPU is slow if it is under this share of the median of the GPUs of its model.
const FAIR_SHARE: f64 = 0.75;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Link {
    pub generation: u32,
    pub width: u32,
}

/// Rates are in GB/s.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub device: Device,
    /// Bytes read plus bytes written, in a copy within the GPU.
    pub memory: f64,
    pub to_device: f64,
    pub to_host: f64,
    /// Bytes that changed in a copy from the host, across the GPU's memory and back.
    pub wrong_bytes: u64,
    /// The best PCIe link seen during the copies, and the best that the GPU and its slot allow.
    pub link: Option<(Link, Link)>,
}

impl Reading {
    fn host_copy(&self) -> f64 {
        self.to_device.min(self.to_host)
    }
}

/// A finding for each GPU.
pub fn judge(readings: &[Reading], limits: &Limits) -> Vec<Finding> {
    let one = |gpu: &Reading| Finding {
        node: Some(gpu.device.host.clone()),
        ..judge_one(gpu, readings, limits).about(gpu.device.to_string())
    };
    readings.iter().map(one).collect()
}

fn judge_one(gpu: &Reading, all: &[Reading], limits: &Limits) -> Finding {
    const MEMORY: Advice = Advice::hardware(
        Remedy::None,
        "Check its clocks and temperature (nvidia-smi -q -d PERFORMANCE), and run `dcgmi diag -r 3`.",
    );
    const PCIE: Advice = Advice::hardware(
        Remedy::None,
        "Compare `lspci -vv` with a sound node's, and have the GPU and its riser reseated.",
    );
    if gpu.wrong_bytes > 0 {
        let message = format!("changed {} bytes of a copy", gpu.wrong_bytes);
        let advice = Advice::hardware(
            Remedy::Replace,
            "Data is being corrupted, so run no jobs here. Have the GPU replaced.",
        );
        return finding(Verdict::Fail, "wrong-values", message)
            .hard()
            .diagnose(advice);
    }
    let siblings = || {
        all.iter()
            .filter(|other| other.device.model == gpu.device.model)
    };
    let slow = |what: &str, read: fn(&Reading) -> f64, limit: Option<Rate>, lagging: Verdict| {
        let own = format!("{what} at {} GB/s", Rate(read(gpu)));
        let usual = median(siblings().map(read)).filter(|usual| read(gpu) < usual * FAIR_SHARE);
        match limit.filter(|limit| read(gpu) < limit.0) {
            Some(limit) => Some((Verdict::Fail, format!("{own}, limit {limit}"))),
            None => Some((lagging, format!("{own}, its siblings at {}", Rate(usual?)))),
        }
    };
    let memory = slow(
        "copies its memory",
        |gpu| gpu.memory,
        limits.min_memory,
        Verdict::Fail,
    );
    // This only warns, because a slot with fewer lanes, or on the other socket, is slower by design.
    let host = slow(
        "copies to or from the host",
        Reading::host_copy,
        limits.min_host_copy,
        Verdict::Warn,
    );
    // Healthy cards are often wired with half their lanes, and then so are their siblings.
    let is_narrow = |now: &Link, best: &Link| {
        let mut links = siblings().filter_map(|other| other.link);
        let is_unusual = links.any(|(other, _)| other.width > now.width);
        now.width < best.width && (now.width * 2 < best.width || is_unusual || host.is_some())
    };
    let link = gpu
        .link
        .filter(|(now, best)| now.generation < best.generation || is_narrow(now, best));
    let link = link.map(|(now, best)| {
        format!(
            "has a PCIe link of Gen{} x{} under load, not Gen{} x{}",
            now.generation, now.width, best.generation, best.width
        )
    });
    match (memory, host, link) {
        (Some((verdict, message)), ..) => finding(verdict, "slow-memory", message).diagnose(MEMORY),
        (_, Some((verdict, message)), Some(link)) => {
            finding(verdict, "pcie-link", format!("{link}, and {message}")).diagnose(PCIE)
        }
        (_, Some((verdict, message)), None) => {
            finding(verdict, "slow-host-copy", message).diagnose(PCIE)
        }
        (_, None, Some(link)) => finding(Verdict::Warn, "pcie-link", link).diagnose(PCIE),
        (None, None, None) => {
            let [memory, to_device, to_host] = [gpu.memory, gpu.to_device, gpu.to_host].map(Rate);
            let link = gpu.link.map_or("link not read".into(), |(now, _)| {
                format!("PCIe Gen{} x{}", now.generation, now.width)
            });
            let message = format!(
                "memory {memory} GB/s, from the host {to_device}, to the host {to_host}, {link}"
            );
            finding(Verdict::Pass, "gpu-sound", message)
        }
    }
}
