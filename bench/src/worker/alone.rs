//! What one GPU does by itself: copies within its memory, and to and from the host.

use nvml_wrapper::Nvml;

use crate::ffi::{CallResult, Gpu, Route};
use crate::workload::Device;
use crate::workload::pattern::{PERIOD, scramble};
use crate::workload::per_gpu::{Link, Reading};

const COPIES: u32 = 10;
const MOST_PINNED: u64 = 256 << 20;

/// The GPU's current PCIe link, and the best that the GPU and its slot allow.
fn link(nvml: &Nvml, device: &Device) -> Option<(Link, Link)> {
    let gpu = nvml
        .device_by_pci_bus_id(format!("{}.0", device.pci_address))
        .ok()?;
    let now = Link {
        generation: gpu.current_pcie_link_gen().ok()?,
        width: gpu.current_pcie_link_width().ok()?,
    };
    let best = Link {
        generation: gpu.max_pcie_link_gen().ok()?,
        width: gpu.max_pcie_link_width().ok()?,
    };
    Some((now, best))
}

pub fn test(gpu: &mut Gpu, device: &Device, bytes: u64) -> CallResult<Reading> {
    let (from, to) = (gpu.allocate(bytes)?, gpu.allocate(bytes)?);
    let tile: Vec<u8> = (1..=PERIOD)
        .flat_map(|at| scramble(at).to_le_bytes())
        .collect();
    gpu.fill(from, &tile)?;
    gpu.copy(Route::Heartbeat { from, to })?;
    let mut wrong_bytes = 0;
    gpu.read(to, tile.len(), |piece| {
        let differing = piece
            .chunks(tile.len())
            .filter(|chunk| !tile.starts_with(chunk));
        let pairs = differing.flat_map(|chunk| chunk.iter().zip(&tile));
        wrong_bytes += pairs.filter(|(found, right)| found != right).count() as u64;
    })?;

    let near_host = to.part(0, bytes.min(MOST_PINNED));
    gpu.staging(near_host.bytes())?;
    let (nvml, mut links) = (Nvml::init().ok(), Vec::new());
    // The first round wakes the clocks and the link, and the best of three counts.
    let mut rate = |route, moved: u64| -> CallResult<f64> {
        let mut least = f64::MAX;
        for _ in 0..3 {
            let queue = || (0..COPIES).try_for_each(|_| gpu.copy(route));
            let look = || links.extend(nvml.as_ref().and_then(|nvml| link(nvml, device)));
            least = least.min(gpu.time(queue, look)?);
        }
        Ok(moved as f64 * f64::from(COPIES) / least / 1e9)
    };
    Ok(Reading {
        device: device.clone(),
        memory: rate(Route::Heartbeat { from, to }, 2 * bytes)?,
        to_device: rate(Route::ToDevice(near_host), near_host.bytes())?,
        to_host: rate(Route::ToHost(near_host), near_host.bytes())?,
        wrong_bytes,
        link: links
            .into_iter()
            .max_by_key(|(now, _)| (now.generation, now.width)),
    })
}
