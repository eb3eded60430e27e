//! The verdict on one port.

use std::collections::BTreeMap;

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};
use gpuwarden_policy::pcie;
use gpuwarden_policy::text::counted;
use serde::{Deserialize, Serialize};

use super::{Bond, Efa, Expected, Gids, Memory, Settings, efa, finding};

/// What sysfs says of a port.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Port {
    /// An interface's `operstate`, or an RDMA port's `state` and `phys_state`.
    pub state: String,
    pub physical: String,
    /// In Gb/s.
    pub rate: Option<f64>,
    /// How often the link has gone down.
    pub flaps: Option<u64>,
    pub errors: BTreeMap<String, u64>,
    /// An id that changes when the driver creates the device anew, which resets its counters.
    pub epoch: String,
    /// The counters that have stopped at their maximum.
    pub full_counters: Vec<String>,
    pub pcie: pcie::Path,
    /// `None` unless it is a RoCE port.
    pub gids: Option<Gids>,
    pub bond: Option<Bond>,
    pub efa: Option<Efa>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Reading {
    Port(Box<Port>),
    /// The device has no such port.
    Absent,
    Hung,
}

const CABLE: Advice = Advice::hardware(
    Remedy::None,
    "Reseat or replace the cable and its transceivers, and look at the switch's port.",
);

impl Port {
    pub fn is_up(&self) -> bool {
        // Drivers that do not track the state say "unknown" of an interface with a carrier.
        ["ACTIVE", "ACTIVE_DEFER", "up"].contains(&self.state.as_str())
            || (self.state == "unknown" && self.physical == "carrier")
    }

    fn why_down(&self) -> (String, Advice<'static>) {
        let advice = match (self.state.as_str(), self.physical.as_str()) {
            ("INIT" | "ARMED", _) => {
                Advice::peer("The link is good, but no subnet manager has set it up; see sminfo.")
            }
            (_, "Disabled" | "disabled") => {
                Advice::config("It is switched off, on this node or at the switch.")
            }
            // A switch that restarts looks the same as a bad cable.
            _ => Advice::unknown(Remedy::None, CABLE.text),
        };
        (
            format!("is down ({}, {})", self.state, self.physical),
            advice,
        )
    }
}

/// Gives no finding for a port that is down, is not required and has never been up.
pub fn judge(
    expected: &Expected,
    reading: &Reading,
    settings: &Settings,
    memory: &mut Memory,
    now: u64,
) -> Vec<Finding> {
    let fail = expected.failure();
    let found = match reading {
        Reading::Port(port) => judge_port(expected, port, fail, settings, memory, now),
        Reading::Absent => vec![
            finding(
                Verdict::Error,
                "wrong-networks",
                format!("has no port {}", expected.port),
            )
            .diagnose(Advice::config(
                "Correct the network's `device` in the profile.",
            )),
        ],
        Reading::Hung => vec![
            finding(
                fail,
                "port-hung",
                format!("did not answer in {}", settings.timeout),
            )
            .diagnose(Advice::unknown(
                Remedy::Reboot,
                "The adapter's firmware may have crashed; see the kernel log, and reboot.",
            )),
        ],
    };
    let found = found.into_iter().map(|f| f.about(&expected.subject));
    found.chain(full_counters(expected, reading)).collect()
}

/// It has a subject of its own, so that the port can still pass.
fn full_counters(expected: &Expected, reading: &Reading) -> Option<Finding> {
    let Reading::Port(port) = reading else {
        return None;
    };
    let message = format!(
        "has stopped at its maximum, so no further increase is seen: {}",
        port.full_counters.join(", ")
    );
    let advice = format!(
        "Clear it with `perfquery -R -C {} -P {}`, and see whether it grows again.",
        expected.nic.device, expected.port
    );
    (port.is_up() && !port.full_counters.is_empty()).then(|| {
        finding(Verdict::Warn, "counter-full", message)
            .diagnose(Advice::unknown(Remedy::None, &advice))
            .about(format!("a counter of {}", expected.subject))
    })
}

fn judge_port(
    expected: &Expected,
    port: &Port,
    fail: Verdict,
    settings: &Settings,
    memory: &mut Memory,
    now: u64,
) -> Vec<Finding> {
    let key = expected.key();
    let mut growth = |name: &str, value| {
        let key = format!("{key}/{name}");
        memory.counters.read(&key, &port.epoch, value, now)
    };
    let flaps = port
        .flaps
        .map_or(0, |flaps| growth("flaps", flaps).last_hour);
    let errors = port
        .errors
        .iter()
        .map(|(name, value)| (name, growth(name, *value)));
    let errors: Vec<_> = errors.collect();
    let mut findings = Vec::new();
    if !port.is_up() {
        if expected.required || memory.best.contains_key(&key) {
            let (message, advice) = port.why_down();
            findings.push(finding(fail, "port-down", message).diagnose(advice));
        }
        return findings;
    }
    findings.extend(
        port.efa
            .and_then(|it| efa::judge(it, &key, &port.epoch, memory, now)),
    );
    let best = memory.best.entry(key).or_default();
    *best = best.max(port.rate.unwrap_or(0.0));
    let wanted = expected.rate.map(|rate| rate.0 * 8.0);
    let (verdict, standard, word) =
        wanted.map_or((Verdict::Warn, *best, "was"), |w| (fail, w, "expected"));
    // Allow 10%: FDR's 56 Gb/s is also written as 54, and a degraded link loses at least a quarter.
    if let Some(rate) = port.rate.filter(|rate| *rate < standard * 0.9) {
        let message = format!("runs at {rate} Gb/s, {word} {standard}");
        findings.push(finding(verdict, "port-slow", message).diagnose(CABLE));
    }
    if flaps > 0 {
        let (verdict, code) = match flaps > settings.max_flaps_per_hour {
            true => (fail, "link-flapping"),
            false => (Verdict::Warn, "link-dropped"),
        };
        let message = format!("lost its link {} in the last hour", counted(flaps, "time"));
        findings.push(finding(verdict, code, message).diagnose(CABLE));
    }
    // A link that goes down or comes up causes one burst of errors, so one increase does not count.
    let grown = errors
        .iter()
        .filter(|(_, g)| g.last_hour > settings.max_errors_per_hour && g.steps > 1);
    if let Some((name, growth)) = grown.max_by_key(|(_, growth)| growth.last_hour) {
        let message = format!("{name} grew by {} in the last hour", growth.last_hour);
        findings.push(finding(Verdict::Warn, "link-errors", message).diagnose(CABLE));
    }
    if findings.is_empty() {
        let rate = port.rate.map(|rate| format!(" at {rate} Gb/s"));
        findings.push(finding(
            Verdict::Pass,
            "port-up",
            format!("is up{}", rate.unwrap_or_default()),
        ));
    }
    findings
}
