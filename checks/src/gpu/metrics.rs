//! The readings of each GPU, in base units.

use gpuwarden_policy::metrics::Point;

use super::Gpu;

type Read = fn(&Gpu) -> Option<f64>;

fn hertz(megahertz: Option<u32>) -> Option<f64> {
    megahertz.map(|megahertz| f64::from(megahertz) * 1e6)
}

fn ratio(percent: Option<u32>) -> Option<f64> {
    percent.map(|percent| f64::from(percent) / 100.0)
}

fn count(count: Option<u64>) -> Option<f64> {
    count.map(|count| count as f64)
}

#[rustfmt::skip]
const READINGS: &[(&str, &str, Read)] = &[
    ("sm_clock_hertz", "The clock of the multiprocessors.", |g| hertz(g.sm_clock_mhz)),
    ("graphics_clock_hertz", "The graphics clock.", |g| hertz(g.graphics_clock_mhz)),
    ("memory_clock_hertz", "The clock of the memory.", |g| hertz(g.memory_clock_mhz)),
    ("temperature_celsius", "The temperature of the die.", |g| g.temperature_celsius.map(f64::from)),
    ("memory_temperature_celsius", "The temperature of the memory.", |g| g.memory_temperature_celsius.map(f64::from)),
    ("power_watts", "The power drawn.", |g| g.power_watts),
    ("power_limit_watts", "The power limit in force.", |g| g.power_limit_watts),
    ("utilization_ratio", "The share of time in which a kernel ran.", |g| ratio(g.utilization_percent)),
    ("memory_utilization_ratio", "The share of time in which memory was accessed.", |g| ratio(g.memory_utilization_percent)),
    ("memory_used_bytes", "The memory in use.", |g| count(g.memory_used_bytes)),
    ("memory_free_bytes", "The memory that is free.", |g| count(g.memory_free_bytes)),
    ("memory_size_bytes", "All the memory.", |g| count(g.memory_total_bytes)),
    ("ecc_correctable_volatile_errors", "Corrected errors since the driver was loaded.", |g| count(g.ecc_correctable_volatile)),
    ("ecc_correctable_aggregate_errors", "Corrected errors in the GPU's life.", |g| count(g.ecc_correctable_aggregate)),
    ("ecc_uncorrectable_volatile_errors", "Uncorrectable errors since the driver was loaded.", |g| count(g.ecc_uncorrectable_volatile)),
    ("ecc_uncorrectable_aggregate_errors", "Uncorrectable errors in the GPU's life.", |g| count(g.ecc_uncorrectable_aggregate)),
];

pub fn of_gpu(gpu: &Gpu) -> Point {
    let text = |text: &Option<String>| text.clone().unwrap_or_default();
    let point = Point::new("gpu")
        .label("gpu", gpu.index)
        .label("uuid", text(&gpu.uuid))
        .label("pci_address", text(&gpu.pci_address))
        .label("model", text(&gpu.model));
    READINGS.iter().fold(point, |point, (name, help, read)| {
        point.field(name, help, read(gpu))
    })
}
