//! The sensors of one chip in /sys/class/hwmon.

use std::collections::BTreeSet;
use std::path::{Path, PathBuf};

use anyhow::Result;
use gpuwarden_host::child;
use gpuwarden_host::node::{attribute, entries, last_name};
use gpuwarden_policy::text::one_line;

use super::{Kind, Part, Sensor, State};

pub const SERVICE: &str = "hwmon";
pub const CHIPS: &str = "/sys/class/hwmon";

/// How the names of Super I/O chips begin. They have more inputs than any board connects, with
/// limits that nobody has set, so only their fans are believed.
const SUPER_IO: [&str; 9] = [
    "nct6", "it8", "w836", "f71", "f8", "sch", "dme1737", "smsc47", "pc87",
];

/// A critical temperature outside this range has not been set. In degrees Celsius.
const LIMITS: std::ops::RangeInclusive<f64> = 40.0..=125.0;
/// An input with no diode reads the highest value that the chip has.
const OPEN_CIRCUIT: f64 = 127.0;

/// The child process that reads the chips. A drive or an adapter answers through its firmware.
pub fn serve(args: &[String]) -> Result<()> {
    child::answer_each(args, |chip: &PathBuf| read(chip))
}

/// "nvme-nvme0". The numbers in /sys/class/hwmon follow the order in which drivers load.
pub fn name(chip: &Path) -> String {
    let device = chip.join("device").read_link();
    let device = last_name(device.as_deref().unwrap_or(chip));
    let driver = attribute(chip.join("name"));
    match device.starts_with(&driver) {
        true => one_line(&device, 60),
        false => one_line(&format!("{driver}-{device}"), 60),
    }
}

pub fn read(chip: &Path) -> Vec<Sensor> {
    let files = Vec::from_iter(entries(chip).iter().map(|file| last_name(file)));
    let channels = files.iter().filter_map(|it| Some(it.split_once('_')?.0));
    let channels = BTreeSet::from_iter(channels);
    let text = |channel: &str, file: &str| attribute(chip.join(format!("{channel}_{file}")));
    let (driver, name) = (attribute(chip.join("name")), name(chip));
    let is_super_io = SUPER_IO.iter().any(|start| driver.starts_with(start));
    // PMBus, which power supplies and voltage regulators speak, has this label for the input.
    let is_input = |channel: &str| channel.starts_with("in") && text(channel, "label") == "vin";
    let supply = channels.iter().any(|it| is_input(it)).then(|| Part {
        kind: Kind::PowerSupply,
        number: (last_name(chip).trim_start_matches("hwmon").parse()).unwrap_or(0),
    });
    let sensor = |channel: &&str| {
        let number = |file| text(channel, file).parse::<i64>().ok().map(|it| it as f64);
        let flags = |all: &[(&str, State)]| {
            let set = all.iter().filter(|(file, _)| text(channel, file) == "1");
            Vec::from_iter(set.map(|(file, state)| (*state, format!("{channel}_{file}"))))
        };
        if text(channel, "enable") == "0" {
            return None;
        }
        let (kind, value, states) = match channel.trim_end_matches(|c: char| c.is_ascii_digit()) {
            "fan" => {
                let states = flags(&[
                    ("fault", State::Failed),
                    ("alarm", State::Low),
                    ("min_alarm", State::Low),
                ]);
                (Kind::Fan, number("input").map(|it| (it, "RPM")), states)
            }
            // Reading a core's temperature interrupts that core, and the package's covers it.
            "temp" if !is_super_io && !text(channel, "label").starts_with("Core ") => {
                // Alarms are not used: a CPU's stays set, and a drive's is for its warning limit.
                let limit = number("crit").map(|it| it / 1000.0);
                let limit = limit.filter(|it| LIMITS.contains(it))?;
                let degrees = number("input").map(|it| (it / 1000.0).round());
                let degrees =
                    degrees.filter(|it| *it < OPEN_CIRCUIT && text(channel, "fault") != "1");
                let too_high = degrees.filter(|it| *it >= limit);
                let states = too_high.map(|_| (State::TooHigh, format!("critical is {limit:.0}")));
                let value = degrees.map(|it| (it, "degrees C"));
                (Kind::Temperature, value, Vec::from_iter(states))
            }
            "in" if is_input(channel) => {
                let states = flags(&[
                    ("lcrit_alarm", State::InputLost),
                    ("crit_alarm", State::InputLost),
                ]);
                (
                    Kind::PowerSupply,
                    number("input").map(|it| (it / 1e3, "Volts")),
                    states,
                )
            }
            stem @ ("in" | "curr") if !is_super_io => {
                let states = flags(&[
                    ("lcrit_alarm", State::TooLow),
                    ("crit_alarm", State::TooHigh),
                ]);
                let unit = if stem == "in" { "Volts" } else { "Amps" };
                (
                    Kind::Electrical,
                    number("input").map(|it| (it / 1e3, unit)),
                    states,
                )
            }
            _ => return None,
        };
        Some(Sensor {
            name: format!("{name}/{channel}"),
            kind,
            part: supply,
            has_reading: value.is_some(),
            states: if value.is_some() { states } else { Vec::new() },
            value: value.map(|(figure, unit)| (figure, unit.to_owned())),
        })
    };
    channels.iter().filter_map(sensor).collect()
}
