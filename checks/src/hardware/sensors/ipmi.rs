//! The output of `ipmitool -v sdr list`, the only form that gives every sensor's type.
//!
//! The numbers are those of the IPMI specification, and the words are ipmitool's for its states.

use gpuwarden_policy::text::one_line;

use super::{Kind, Part, Sensor, State};

/// `-I open` is the kernel's driver, and so the node's own BMC. The command only reads.
pub const ARGS: [&str; 5] = ["-I", "open", "-v", "sdr", "list"];

fn kind(sensor_type: u8) -> Kind {
    match sensor_type {
        0x01 => Kind::Temperature,
        0x02 | 0x03 => Kind::Electrical,
        0x04 | 0x0a => Kind::Fan,
        0x07 => Kind::Processor,
        0x08 => Kind::PowerSupply,
        0x09 => Kind::PowerUnit,
        0x0c => Kind::Memory,
        0x0d => Kind::Drive,
        0x13 => Kind::Bus,
        0x15..=0x19 | 0x1b | 0x21 => Kind::Board,
        0x29 => Kind::Battery,
        _ => Kind::Other,
    }
}

/// From "10.1 (Power Supply)". Vendors put all sorts of sensors on the other entities.
fn part(entity: &str) -> Option<Part> {
    let (id, instance) = entity.split(' ').next()?.split_once('.')?;
    let kind = match id {
        "3" => Kind::Processor,
        "4" => Kind::Drive,
        "10" => Kind::PowerSupply,
        "29" | "30" => Kind::Fan,
        "32" => Kind::Memory,
        _ => return None,
    };
    let number = instance.parse().ok()?;
    Some(Part { kind, number })
}

/// "State Asserted" is left out: some vendors mean a fault by it, and others that power is good.
#[rustfmt::skip]
fn state(kind: Kind, words: &str) -> Option<State> {
    use Kind::{Battery, Board, Bus, Drive, Memory, PowerSupply, PowerUnit, Processor};
    Some(match (kind, &*words.to_lowercase()) {
        (_, "presence detected" | "present" | "device present" | "drive present") => State::Present,
        (_, "absent" | "device absent") => State::Absent,
        (_, "lower non-critical") => State::Low,
        (_, "lower critical" | "lower non-recoverable") => State::TooLow,
        (_, "upper critical" | "upper non-recoverable") => State::TooHigh,
        (_, "transition to critical from less severe"
            | "transition to critical from non-recoverable"
            | "transition to non-recoverable from less severe"
            | "transition to non-recoverable") => State::Failed,
        (_, "predictive failure" | "predictive failure asserted" | "install error"
            | "transition to degraded") => State::Impaired,
        (Kind::Fan, "performance lags" | "transition to non-critical from ok"
            | "transition to non-critical from more severe") => State::Low,
        (Kind::Electrical | Kind::Temperature, "limit exceeded") => State::TooHigh,
        (_, "redundancy lost" | "redundancy degraded"
            | "redundancy degraded from fully redundant"
            | "redundancy degraded from non-redundant"
            | "non-redundant: sufficient from redundant"
            | "non-redundant: sufficient from insufficient"
            | "non-redundant: insufficient resources") => State::RedundancyLost,
        (PowerSupply | PowerUnit, "failure detected") => State::Failed,
        (PowerSupply, "power supply ac lost" | "ac lost or out-of-range"
            | "ac out-of-range, but present") | (PowerUnit, "ac lost") => State::InputLost,
        (PowerSupply | Board, "config error") | (Processor | Memory, "configuration error") => State::Impaired,
        (Processor, "ierr" | "uncorrectable machine check exception"
            | "sm bios uncorrectable cpu-complex error") => State::Uncorrected,
        (Processor, "frb1/bist failure" | "frb2/hang in post failure"
            | "frb3/processor startup/init failure") => State::Failed,
        (Processor | Board, "thermal trip") | (Memory, "critical overtemperature") => State::Overheated,
        (Memory, "uncorrectable ecc" | "parity" | "memory scrub failed") => State::Uncorrected,
        (Memory, "correctable ecc logging limit reached") => State::ManyCorrected,
        (Memory, "memory device disabled") => State::Failed,
        (Drive, "drive fault" | "in failed array") => State::Failed,
        (Drive, "in critical array" | "rebuild aborted") => State::ArrayDegraded,
        (Bus, "bus timeout" | "pci perr" | "pci serr" | "bus uncorrectable error"
            | "bus fatal error" | "fatal nmi") => State::Failed,
        (Bus, "bus correctable error" | "bus degraded") => State::Impaired,
        (Battery, "low") => State::TooLow,
        (Battery, "failed") | (Board, "fault status") => State::Failed,
        _ => return None,
    })
}

/// Splits "Fan (0x04)".
fn numbered(text: &str) -> Option<(&str, u8)> {
    let (name, number) = text.strip_suffix(')')?.rsplit_once("(0x")?;
    Some((name, u8::from_str_radix(number, 16).ok()?))
}

/// From "4200 (+/- 75) RPM" or "12 Volts". A sensor with no figure has "0h" or "0x01 (+/- 0x00)".
fn value(reading: &str) -> Option<(f64, String)> {
    let (figure, rest) = reading.split_once(' ')?;
    let unit = rest.rsplit_once(')').map_or(rest, |(_, unit)| unit);
    let figure = figure.parse().ok().filter(|it: &f64| it.is_finite())?;
    Some((figure, one_line(unit, 20)))
}

pub fn parse(output: &str) -> Vec<Sensor> {
    let (mut sensors, mut numbers) = (Vec::<Sensor>::new(), Vec::new());
    // Lists of past and of possible events look the same as the list of present states.
    let mut is_in_states = false;
    for line in output.lines() {
        // A name has 16 bytes at most, so it cannot forge this line.
        if let Some(id) = line.strip_prefix("Sensor ID              :") {
            let (name, number) = numbered(id.trim()).unwrap_or((id, 0));
            let name = Some(one_line(name, 40)).filter(|name| !name.is_empty());
            sensors.push(Sensor {
                name: name.unwrap_or_else(|| "sensor".to_owned()),
                ..Sensor::default()
            });
            numbers.push(number);
            is_in_states = false;
            continue;
        }
        let Some(sensor) = sensors.last_mut() else {
            continue;
        };
        let note = |sensor: &mut Sensor, words: &str| {
            let found = state(sensor.kind, words).filter(|_| sensor.has_reading);
            sensor.states.extend(found.map(|it| (it, words.to_owned())));
        };
        let line = line.trim();
        if let Some(words) = line.strip_prefix('[').and_then(|it| it.strip_suffix(']')) {
            if is_in_states {
                note(sensor, words);
            }
            continue;
        }
        let (key, text) = line.split_once(':').unwrap_or_default();
        let (key, text) = (key.trim(), text.trim());
        is_in_states = key == "States Asserted";
        match key {
            "Entity ID" => sensor.part = part(text),
            "Sensor Type (Threshold)" | "Sensor Type (Discrete)" => {
                sensor.kind = numbered(text).map_or(Kind::Other, |(_, code)| kind(code));
            }
            "Sensor Reading" => {
                sensor.has_reading = !["", "No Reading", "Disabled"].contains(&text);
                sensor.value = value(text);
            }
            "Status" => note(sensor, text),
            _ => {}
        }
    }
    tell_apart(&mut sensors, &numbers);
    sensors
}

/// Some vendors call a dozen sensors "Status". Sensors behind two controllers can share a number too.
fn tell_apart(sensors: &mut [Sensor], numbers: &[u8]) {
    let names = Vec::from_iter(sensors.iter().map(|sensor| sensor.name.clone()));
    for (at, sensor) in sensors.iter_mut().enumerate() {
        let namesakes = || (0..names.len()).filter(|other| names[*other] == names[at]);
        if namesakes().count() > 1 {
            let twins = namesakes().filter(|other| *other < at && numbers[*other] == numbers[at]);
            sensor.name += &match twins.count() {
                0 => format!(" #{:02x}", numbers[at]),
                earlier => format!(" #{:02x}.{earlier}", numbers[at]),
            };
        }
    }
}
