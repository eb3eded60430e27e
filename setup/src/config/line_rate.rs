//! Figures in a profile that its hardware cannot reach, or that have the wrong unit.

use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::machine::{Limit, Machine};
use gpuwarden_policy::nccl::Collective;
use gpuwarden_policy::nccl::env::{NVLS, effective};
use gpuwarden_policy::text::counted;
use gpuwarden_policy::units::Rate;

use super::audit::finding;
use super::listing::dotted;
use super::origins::{Origins, Written};

/// The most that any model of a family does, in GB/s and in one direction.
struct Family {
    names: &'static [&'static str],
    nvlink: f64,
    /// PCIe, or the link to a Grace CPU.
    host: f64,
    memory: f64,
    /// Its NVSwitches can reduce.
    has_nvls: bool,
    /// A healthy all_reduce with and without NVLS, from NVIDIA/nccl-tests issues 175, 290 and 309.
    /// H200 has the same NVLink as H100, and is held to its figures.
    healthy: Option<(f64, f64)>,
}

#[rustfmt::skip]
const FAMILIES: [Family; 8] = [
    Family { names: &["V100", "V100S"], nvlink: 150.0, host: 75.0, memory: 1134.0, has_nvls: false, healthy: None },
    Family { names: &["A100", "A800"], nvlink: 300.0, host: 32.0, memory: 2039.0, has_nvls: false, healthy: Some((232.5, 232.5)) },
    Family { names: &["L4", "L40", "L40S", "A10", "A10G", "T4"], nvlink: 0.0, host: 32.0, memory: 864.0, has_nvls: false, healthy: None },
    Family { names: &["H100", "H800"], nvlink: 450.0, host: 64.0, memory: 3938.0, has_nvls: true, healthy: Some((476.0, 369.0)) },
    Family { names: &["H200"], nvlink: 450.0, host: 64.0, memory: 4800.0, has_nvls: true, healthy: Some((476.0, 369.0)) },
    Family { names: &["GH200"], nvlink: 450.0, host: 450.0, memory: 4900.0, has_nvls: true, healthy: None },
    Family { names: &["B200", "B300"], nvlink: 900.0, host: 128.0, memory: 8000.0, has_nvls: true, healthy: None },
    Family { names: &["GB200", "GB300"], nvlink: 900.0, host: 450.0, memory: 8000.0, has_nvls: true, healthy: None },
];

/// 800 Gb/s.
const FASTEST_PORT: f64 = 100.0;

/// The family of the profile's fastest GPU model. `None` if any of its models is unknown.
fn family(machine: &Machine) -> Option<&'static Family> {
    let of = |model: &String| {
        let model = model.to_uppercase();
        let words: Vec<&str> = model.split([' ', '-']).collect();
        let is_named = |family: &&Family| family.names.iter().any(|name| words.contains(name));
        FAMILIES.iter().find(is_named)
    };
    let all: Option<Vec<_>> = machine.gpu_models.iter().map(of).collect();
    all?.into_iter()
        .max_by(|a, b| a.memory.total_cmp(&b.memory))
}

/// A rate that no run can exceed, and what sets it.
struct Ceiling(f64, String);

fn is_ring(limit: &Limit) -> bool {
    effective(&limit.env, "NCCL_ALGO").as_deref() == Some("ring")
}

fn may_use_nvls(limit: &Limit) -> bool {
    let allows = |list: String| list.contains("nvls") || list.contains(['^', ':']);
    effective(&limit.env, NVLS).is_none() && effective(&limit.env, "NCCL_ALGO").is_none_or(allows)
}

fn ceiling(machine: &Machine, limit: &Limit) -> Option<Ceiling> {
    let ranks = f64::from(machine.gpus) * f64::from(limit.nodes);
    if ranks < 2.0 {
        return None;
    }
    // Bus bandwidth assumes a ring. Trees and switches that reduce send less, by up to this factor.
    let shortcut = 2.0 * (ranks - 1.0) / ranks;
    let family = family(machine);
    let by_gpu = family.map(|family| {
        let reduces = limit.collective == Collective::AllReduce
            && (limit.nodes > 1 || (family.has_nvls && may_use_nvls(limit)));
        let is_off = effective(&limit.env, "NCCL_P2P_DISABLE").is_some() && !reduces;
        let (rate, link) = match (family.nvlink == 0.0 || is_off, limit.nodes) {
            (true, _) => (family.host, "PCIe"),
            (_, 1) => (family.nvlink, "NVLink"),
            _ => (family.nvlink + family.host, "NVLink and PCIe"),
        };
        let factor = if reduces && !is_ring(limit) {
            shortcut
        } else {
            1.0
        };
        Ceiling(rate * factor, format!("{rate} GB/s of {link} per GPU"))
    });
    // Grace racks join nodes by NVLink too, so the NICs do not limit them.
    let needs_nics = limit.nodes > 1 && family.is_none_or(|family| family.host < 450.0);
    let rates = machine.data_networks().map(|network| Some(network.rate?.0));
    let total = rates
        .sum::<Option<f64>>()
        .filter(|total| needs_nics && *total > 0.0);
    let by_nics = total.map(|total| {
        let factor = if is_ring(limit) { 1.0 } else { shortcut };
        let ports = counted(machine.data_networks().count(), "port");
        Ceiling(
            total * factor,
            format!("{} Gb/s on {ports}", Rate(total * 8.0)),
        )
    });
    by_gpu
        .into_iter()
        .chain(by_nics)
        .min_by(|a, b| a.0.total_cmp(&b.0))
}

fn is_in_bits(written: &Written) -> bool {
    written.text.contains("Gb")
}

/// `rate` is the least that a healthy node must reach.
fn judge_floor(rate: Rate, Ceiling(most, why): &Ceiling, written: &Written) -> Option<Finding> {
    let (most, in_bytes) = (*most, rate.0 * 8.0);
    let above = format!(
        "is {rate} GB/s, above the {} GB/s that {why} can give",
        Rate(most)
    );
    if rate.0 > most * 2.0 && rate.0 / 8.0 <= most && !is_in_bits(written) {
        let advice = format!(
            "If the figure is in Gb/s, write \"{}GB/s\".",
            Rate(rate.0 / 8.0)
        );
        Some(finding(Verdict::Error, "bits-for-bytes", above).advise(advice))
    } else if rate.0 > most {
        let advice = "No healthy node reaches it. Set it about 10% under what yours measure.";
        Some(finding(Verdict::Error, "above-line-rate", above).advise(advice))
    } else if is_in_bits(written) && in_bytes <= most {
        let message = format!("is only {rate} GB/s, since it is written in bits");
        let advice = format!(
            "nccl-tests counts bytes. If the figure is its, write \"{}GB/s\".",
            Rate(in_bytes)
        );
        Some(finding(Verdict::Warn, "bytes-for-bits", message).advise(advice))
    } else {
        None
    }
}

fn above_healthy(machine: &Machine, limit: &Limit) -> Option<Finding> {
    let (with, without) = family(machine)?.healthy?;
    let healthy = if may_use_nvls(limit) { with } else { without };
    let is_comparable =
        (limit.collective, limit.nodes, machine.gpus) == (Collective::AllReduce, 1, 8);
    (is_comparable && limit.fail_below.0 > healthy).then(|| {
        let message = format!(
            "is {} GB/s, above the {healthy} GB/s published for a healthy node in this environment",
            limit.fail_below
        );
        finding(Verdict::Warn, "above-healthy", message)
            .advise("Measure a healthy node with `gpuwarden bench` before this drains any.")
    })
}

fn judge_port(rate: Rate, written: &Written) -> Option<Finding> {
    let verdict = match rate.0 > FASTEST_PORT {
        true => Verdict::Error,
        false if rate.0 == FASTEST_PORT && !is_in_bits(written) => Verdict::Warn,
        false => return None,
    };
    let message = format!(
        "is {} Gb/s, and the fastest ports run at 800",
        Rate(rate.0 * 8.0)
    );
    Some(match is_in_bits(written) {
        true => finding(verdict, "above-line-rate", message).advise("Give the rate of one port."),
        false => finding(verdict, "bits-for-bytes", message).advise(format!(
            "Ports are rated in bits. Did you mean \"{rate}Gb/s\"?"
        )),
    })
}

pub(super) fn audit(machine: &Machine, origins: &Origins) -> Vec<Finding> {
    let name = dotted(&["machines", &machine.name]);
    let mut findings = Vec::new();
    let mut judge = |subject: String,
                     traced: Result<Written, String>,
                     rule: &dyn Fn(&Written) -> Option<Finding>| {
        // A built-in figure can be out of reach only because of the site's changes to the profile,
        // so report the line of the site's profile.
        let Ok(written) = traced.or_else(|_| origins.in_profile(machine, &[])) else {
            return;
        };
        findings.extend(rule(&written).map(|found| Finding {
            file: Some(written.place.to_string()),
            ..found.about(format!("{name}: {subject}"))
        }));
    };
    for limit in &machine.limits {
        let most = ceiling(machine, limit);
        let floor = |rate, written: &Written| judge_floor(rate, most.as_ref()?, written);
        let which = format!("{} on {}", limit.collective, counted(limit.nodes, "node"));
        let traced = |key| origins.in_limit(machine, limit, &[key]);
        judge(
            format!("fail_below of {which}"),
            traced("fail_below"),
            &|written| floor(limit.fail_below, written).or_else(|| above_healthy(machine, limit)),
        );
        judge(
            format!("warn_below of {which}"),
            traced("warn_below"),
            &|written| floor(limit.warn_below?, written),
        );
    }
    for (index, network) in machine.networks.iter().enumerate() {
        let traced = origins.in_profile(machine, &["networks", &index.to_string(), "rate"]);
        judge(
            format!("the rate of {}", network.name),
            traced,
            &|written| judge_port(network.rate?, written),
        );
    }
    if let Some(family) = family(machine) {
        let own = machine.per_gpu;
        for (key, rate, most, why) in [
            (
                "min_memory",
                own.min_memory,
                family.memory,
                "its GPU's memory",
            ),
            (
                "min_host_copy",
                own.min_host_copy,
                family.host,
                "its GPU's link to the host",
            ),
        ] {
            let traced = origins.in_profile(machine, &["per_gpu", key]);
            judge(format!("per_gpu.{key}"), traced, &|written| {
                judge_floor(rate?, &Ceiling(most, why.into()), written)
            });
        }
    }
    findings
}
