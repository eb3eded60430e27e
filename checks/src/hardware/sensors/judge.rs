//! The verdict on one sensor.
//!
//! Only a failed fan or power supply drains. A job can heat a node, a power feed serves many, and
//! a BMC may keep its other states long after their cause has gone.

use gpuwarden_policy::finding::{Advice, Finding, Remedy, Verdict};

use super::super::{dimms, finding};
use super::{Kind, Sensor, State};

/// A code, what it says of the sensor, and the advice.
type Trouble = (&'static str, &'static str, Advice<'static>);

const fn hardware(code: &'static str, says: &'static str, advice: &'static str) -> Trouble {
    (code, says, Advice::hardware(Remedy::None, advice))
}

const FAN_FAILED: Trouble = (
    "fan-failed",
    "has failed",
    Advice::hardware(Remedy::Replace, "Have the fan reseated or replaced."),
);
const PSU_FAILED: Trouble = (
    "psu-failed",
    "has failed",
    Advice::hardware(
        Remedy::Replace,
        "Check its cord, then have the power supply reseated or replaced.",
    ),
);
const FAN_SLOW: Trouble = hardware(
    "fan-slow",
    "is slow or impaired",
    "Compare it with the other fans, and have it replaced if it stays so.",
);
const FAN_MISSING: Trouble = hardware(
    "fan-missing",
    "has turned in this boot, and now has no reading",
    "Unless it was taken out on purpose, have the fan reseated or replaced.",
);
const PSU_MISSING: Trouble = hardware(
    "psu-missing",
    "was present in this boot, and is no longer",
    "Unless it was taken out on purpose, have the power supply reseated or replaced.",
);
const INPUT_LOST: Trouble = (
    "psu-input-lost",
    "has lost its input",
    Advice::peer("Check the cord, the outlet and the feed. The GPUs may be slowed meanwhile."),
);
const REDUNDANCY_LOST: Trouble = hardware(
    "redundancy-lost",
    "has lost redundancy",
    "Find the failed or unplugged part with ipmitool sdr elist, before another fails.",
);
const POWER_FAULT: Trouble = hardware(
    "power-fault",
    "shows a fault in the power",
    "Compare it with other nodes, and read the BMC's event log (ipmitool sel elist).",
);
const TOO_HOT: Trouble = (
    "too-hot",
    "is too hot",
    Advice::unknown(
        Remedy::None,
        "Check the fans, the airflow and the room. If other nodes are cool, have the heat sink looked at.",
    ),
);
const MACHINE_CHECK: Trouble = hardware(
    "machine-check-logged",
    "has a record of an uncorrected error",
    "It may be from before this boot. Read the BMC's event log (ipmitool sel elist).",
);
const CPU_FAULT: Trouble = hardware(
    "cpu-fault",
    "shows a fault of a CPU",
    "Read the BMC's event log (ipmitool sel elist), and compare lscpu with other nodes.",
);
const DIMM_FAULT: Trouble = hardware(
    "dimm-fault",
    "shows a fault of a DIMM",
    "Compare the node's memory with others', and have the DIMM reseated or replaced.",
);
const CORRECTED: Trouble = (
    "memory-errors",
    "has many corrected errors",
    dimms::CORRECTED,
);
const DRIVE_FAULT: Trouble = hardware(
    "drive-fault",
    "shows a fault of a drive",
    "Check the drive with smartctl -a or the RAID controller's tool, and have it replaced.",
);
const RAID_DEGRADED: Trouble = hardware(
    "raid-degraded",
    "is in an array that has lost a drive",
    "Find the drive with the RAID controller's tool, and replace it before another fails.",
);
const BUS_ERROR: Trouble = hardware(
    "bus-error",
    "shows an error on a bus",
    "The BMC's event log (ipmitool sel elist) names the device. Have it reseated if that recurs.",
);
const BATTERY: Trouble = hardware(
    "battery-low",
    "shows a weak or failed battery",
    "Have it replaced. Without the board's, the firmware may lose its settings at a power cut.",
);
const BOARD_FAULT: Trouble = hardware(
    "board-fault",
    "shows a fault of a board, slot or cable",
    "Read the BMC's event log (ipmitool sel elist), and have the part reseated or replaced.",
);

pub enum Judged {
    Sound,
    /// It has no reading, or its slot is empty.
    Unknown,
    /// A fan that stands still, and may never have been there.
    NeverTurned,
    /// Its part was there earlier.
    Missing(Box<Finding>),
    Faulty(Vec<Finding>),
}

/// `all` are the sensors of its source. `was_seen` says that its slot has held a fan or a power supply.
pub fn judge(sensor: &Sensor, all: &[Sensor], was_seen: bool) -> Judged {
    let is_alike = |other: &&Sensor| other.part.is_some() && other.part == sensor.part;
    let on_part = || all.iter().filter(is_alike).chain([sensor]);
    let is_present = on_part().any(|it| it.is(State::Present));
    let is_absent = !is_present
        && on_part().any(|it| it.is(State::Absent))
        && !on_part().any(Sensor::is_turning);
    let is_fan = sensor.kind == Kind::Fan;
    let is_pulled = was_seen && !is_fan && sensor.states.is_empty();
    if is_absent || is_pulled || !sensor.has_reading {
        let missing = if is_fan { FAN_MISSING } else { PSU_MISSING };
        return match was_seen {
            true => Judged::Missing(describe(missing, Verdict::Warn, sensor, &[]).into()),
            false => Judged::Unknown,
        };
    }
    let is_in_supply = sensor.part.is_some_and(|it| it.kind == Kind::PowerSupply);
    // A supply whose cord is pulled often reports a failure too, and its fan and output stop.
    let is_unplugged = (is_in_supply || sensor.kind == Kind::PowerSupply)
        && on_part().any(|it| it.is(State::InputLost));
    let mut troubles = Vec::<(Trouble, Vec<&str>)>::new();
    for (state, words) in &sensor.states {
        let found = trouble(sensor.kind, *state, is_in_supply);
        let Some(found) = found.filter(|_| !is_unplugged || *state == State::InputLost) else {
            continue;
        };
        match troubles.iter_mut().find(|(known, _)| known.0 == found.0) {
            Some((_, all_words)) => all_words.push(words),
            None => troubles.push((found, vec![words])),
        }
    }
    if troubles.iter().any(|(it, _)| it.0 == FAN_FAILED.0) {
        troubles.retain(|(it, _)| it.0 != FAN_SLOW.0);
    }
    let stands_still = is_fan && sensor.value.is_some() && !sensor.is_turning();
    if troubles.is_empty() {
        return Judged::Sound;
    } else if stands_still && !was_seen && !is_present {
        return Judged::NeverTurned;
    }
    let findings = troubles.into_iter().map(|(trouble, words)| {
        let verdict = match trouble.2.remedy {
            Remedy::Replace => Verdict::Fail,
            _ => Verdict::Warn,
        };
        describe(trouble, verdict, sensor, &words)
    });
    Judged::Faulty(findings.collect())
}

fn trouble(kind: Kind, state: State, is_in_supply: bool) -> Option<Trouble> {
    use State::{Failed, Impaired, Low, TooHigh, TooLow};
    Some(match (kind, state) {
        (_, State::InputLost) => INPUT_LOST,
        (_, State::RedundancyLost) => REDUNDANCY_LOST,
        (_, State::Overheated) | (Kind::Temperature, TooHigh | Failed) => TOO_HOT,
        (_, State::Uncorrected) => MACHINE_CHECK,
        (_, State::ManyCorrected) => CORRECTED,
        (_, State::ArrayDegraded) => RAID_DEGRADED,
        // A supply on standby stops its own fan, and reports a true failure by itself.
        (Kind::Fan, TooLow | Failed) if !is_in_supply => FAN_FAILED,
        (Kind::Fan, TooLow | Failed | Low | Impaired) => FAN_SLOW,
        (Kind::PowerSupply, Failed) => PSU_FAILED,
        (Kind::PowerSupply | Kind::PowerUnit, Failed | Impaired | TooHigh)
        | (Kind::Electrical, Failed | Impaired | TooHigh | TooLow) => POWER_FAULT,
        (Kind::Battery, Failed | Impaired | TooLow) => BATTERY,
        (Kind::Processor, Failed | Impaired) => CPU_FAULT,
        (Kind::Memory, Failed | Impaired) => DIMM_FAULT,
        (Kind::Drive, Failed | Impaired) => DRIVE_FAULT,
        (Kind::Bus, Failed | Impaired) => BUS_ERROR,
        (Kind::Board, Failed | Impaired) => BOARD_FAULT,
        _ => return None,
    })
}

fn describe(trouble: Trouble, verdict: Verdict, sensor: &Sensor, words: &[&str]) -> Finding {
    let (code, says, advice) = trouble;
    let value = sensor.value.iter().map(|(it, unit)| format!("{it} {unit}"));
    let evidence = Vec::from_iter(value.chain(words.iter().map(|it| it.to_string())));
    let message = match words.is_empty() {
        true => says.to_owned(),
        false => format!("{says}: {}", evidence.join(", ")),
    };
    finding(verdict, code, message).diagnose(advice)
}
