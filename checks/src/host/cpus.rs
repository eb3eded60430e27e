//! Sockets, cores and the load average.

use std::collections::BTreeSet;
use std::str::FromStr;

use anyhow::{Error, Result, bail};
use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::lease::Changes;
use gpuwarden_policy::units::deserialize_from_str;

use super::resources::{cpu_list, switches_cpus};
use super::{Settings, changed_by_a_job, finding, unreadable};

const FOLDER: &str = "/sys/devices/system/cpu";

/// What is online.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Topology {
    pub sockets: usize,
    pub cores: usize,
    pub cpus: usize,
}

impl Topology {
    /// `read` gives the text of a file.
    pub fn read(read: impl Fn(String) -> String) -> Option<Topology> {
        let online = cpu_list(&read(format!("{FOLDER}/online")))?;
        // Each file names the CPU's whole group, so one file of each group is enough.
        let groups = |file: &str| {
            let (mut left, mut count) = (BTreeSet::from_iter(online.iter().copied()), 0);
            while let Some(cpu) = left.pop_first() {
                for other in cpu_list(&read(format!("{FOLDER}/cpu{cpu}/topology/{file}")))? {
                    left.remove(&other);
                }
                count += 1;
            }
            Some(count)
        };
        Some(Topology {
            sockets: groups("core_siblings_list")?,
            cores: groups("thread_siblings_list")?,
            cpus: online.len(),
        })
    }
}

pub fn judge_topology(
    topology: impl Fn() -> Option<Topology>,
    settings: &Settings,
    leased: &Changes,
) -> Option<Finding> {
    const SUBJECT: &str = "CPU layout";
    const ADVICE: Advice = Advice::hardware(
        Remedy::None,
        "See lscpu: the firmware may have turned cores off or SMT on. If the node is meant to be so, correct [host].",
    );
    settings.sockets.or(settings.cores).or(settings.max_cpus)?;
    let Some(Topology {
        sockets,
        cores,
        cpus,
    }) = topology()
    else {
        return Some(unreadable(SUBJECT, FOLDER));
    };
    let differs = |key, wanted: Option<usize>, own| {
        wanted.filter(|n| *n != own).map(|n| format!("{key}: {n}"))
    };
    let too_many = settings.max_cpus.filter(|most| cpus > *most);
    let expected = differs("sockets", settings.sockets, sockets)
        .or(differs("cores", settings.cores, cores))
        .or(too_many.map(|most| format!("CPUs: {most} at most")));
    let message = format!("has sockets: {sockets}, cores: {cores}, CPUs: {cpus}");
    let found = match expected.map(|expected| format!("{message}; expected {expected}")) {
        None => finding(Verdict::Pass, "enough-cpus", message),
        Some(message) if switches_cpus(leased) => changed_by_a_job(&message),
        Some(message) => finding(Verdict::Fail, "wrong-cpus", message).diagnose(ADVICE),
    };
    Some(found.about(SUBJECT))
}

/// A limit on the load average.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Load {
    Fixed(f64),
    PerCore(f64),
    PerCpu(f64),
}

impl FromStr for Load {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self> {
        let lower = text.to_lowercase();
        let mut words = lower.split_whitespace();
        let number = words.next().and_then(|number| number.parse().ok());
        let number = number.filter(|number: &f64| number.is_finite() && *number > 0.0);
        Ok(match (number, &Vec::from_iter(words)[..]) {
            (Some(number), []) => Load::Fixed(number),
            (Some(number), ["per", "core"]) => Load::PerCore(number),
            (Some(number), ["per", "cpu"]) => Load::PerCpu(number),
            _ => bail!("{text:?} is not a load above 0, like 200, \"2 per core\" or \"2 per cpu\""),
        })
    }
}

deserialize_from_str!(Load);

pub fn judge_load(
    loadavg: impl Fn() -> String,
    topology: impl Fn() -> Option<Topology>,
    settings: &Settings,
) -> Vec<Finding> {
    const ADVICE: Advice = Advice::software(
        Remedy::None,
        "See `top`. A job may run too many threads, or processes may wait for a file system.",
    );
    let limits = [
        ("1-minute load", settings.max_load_1m),
        ("5-minute load", settings.max_load_5m),
        ("15-minute load", settings.max_load_15m),
    ];
    let judge = |(at, (subject, limit)): (usize, (&str, Option<Load>))| {
        let limit = match limit? {
            Load::Fixed(limit) => Some(limit),
            Load::PerCore(each) => topology().map(|node| each * node.cores as f64),
            Load::PerCpu(each) => topology().map(|node| each * node.cpus as f64),
        };
        let Some(limit) = limit else {
            return Some(unreadable(subject, FOLDER));
        };
        let Some(Ok(load)) = loadavg().split(' ').nth(at).map(str::parse::<f64>) else {
            return Some(unreadable(subject, "/proc/loadavg"));
        };
        let message = format!("is {load:.2}, limit {}", (limit * 100.0).round() / 100.0);
        let found = match load > limit {
            true => finding(Verdict::Warn, "high-load", message).diagnose(ADVICE),
            false => finding(Verdict::Pass, "load-ok", message),
        };
        Some(found.about(subject))
    };
    limits.into_iter().enumerate().filter_map(judge).collect()
}
