//! ipmitool's output, as lib/ipmi_sdr.c prints it. The scenarios run the real program.

use gpuwarden_checks::hardware::sensors::ipmi::parse;
use proptest::prelude::*;

use crate::*;

pub fn fan(name: &str, entity: &str, reading: &str, status: &str) -> String {
    format!(
        "Sensor ID              : {name} (0x41)\n Entity ID             : {entity} (Part)\n \
         Sensor Type (Threshold)  : Fan (0x04)\n Sensor Reading        : {reading}\n \
         Status                : {status}\n Lower critical        : 500.000\n \
         Assertion Events      : lcr- \n\n"
    )
}

/// Its list of enabled events always names a failure.
fn discrete(name: &str, entity: &str, sensor_type: u8, states: &[&str]) -> String {
    let list = |title: &str, states: &[&str]| {
        let lines = String::from_iter(states.iter().map(|it| format!("{:25}[{it}]\n", "")));
        String::from_iter(
            states
                .first()
                .map(|_| format!(" {title:21} : Type\n{lines}")),
        )
    };
    format!(
        "Sensor ID              : {name} (0x{sensor_type:x})\n Entity ID             : {entity} (Part)\n \
         Sensor Type (Discrete): Type (0x{sensor_type:02x})\n Sensor Reading        : 0h\n{}{} \
         OEM                   : 0\n\n",
        list("States Asserted", states),
        list(
            "Assertions Enabled",
            &["Failure detected", "Redundancy Lost"]
        )
    )
}

fn judged(readings: &[&[String]]) -> Vec<String> {
    found(after(
        Source::Bmc,
        readings.iter().map(|it| parse(&it.concat())),
    ))
}

#[test]
fn a_fan_that_stands_still_has_failed_only_if_it_is_known_to_be_there() {
    let at = |reading, status| fan("F", "29.1", reading, status);
    let (turning, still) = (
        at("9000 (+/- 50) RPM", "ok"),
        at("0 (+/- 0) RPM", "Lower Critical"),
    );
    let presence = |state| discrete("P", "29.1", 0x04, &[state]);
    let silent = at("No Reading", "Not Available");
    let failed = ["fail fan-failed F (BMC)"];
    assert_eq!(
        judged(&[&[still.clone(), presence("Device Absent")]]),
        NOTHING
    );
    assert_eq!(
        judged(&[&[still.clone(), presence("Device Present")]]),
        failed
    );
    let [turning, still, silent] = [&turning, &still, &silent].map(std::slice::from_ref);
    assert_eq!(judged(&[still]), ["skip empty-slot F (BMC)"]);
    assert_eq!(judged(&[turning, still, still]), failed);
    assert_eq!(judged(&[silent]), NOTHING);
    assert_eq!(judged(&[turning, silent]), ["warn fan-missing F (BMC)"]);
    assert_eq!(
        judged(&[&[at("25000 (+/- 0) RPM", "Upper Critical")]]),
        NOTHING
    );
}

#[test]
fn a_supply_that_is_unplugged_absent_or_on_standby_has_not_failed() {
    let status = |states| discrete("PS", "10.1", 0x08, states);
    let failed = status(&["Presence detected", "Failure detected"]);
    let own_fan = fan("PS Fan", "10.1", "0 (+/- 0) RPM", "Lower Critical");
    let cord = |entity| discrete("AC", entity, 0x08, &["Power Supply AC lost"]);
    let unplugged = "warn psu-input-lost AC (BMC)";
    assert_eq!(
        judged(&[&[failed.clone(), own_fan.clone(), cord("10.1")]]),
        [unplugged]
    );
    assert_eq!(
        judged(&[&[failed, cord("10.2")]]),
        ["fail psu-failed PS (BMC)", unplugged]
    );
    assert_eq!(
        judged(&[&[status(&["Presence detected"]), own_fan]]),
        ["warn fan-slow PS Fan (BMC)"]
    );
    let empty = discrete("Bay", "10.1", 0x25, &["Absent"]);
    assert_eq!(judged(&[&[status(&["Failure detected"]), empty]]), NOTHING);
}

#[test]
fn an_absent_cable_of_the_board_hides_no_other_sensor_of_the_board() {
    let cable = discrete("Cable", "7.1", 0x25, &["Absent"]);
    let slow = fan("F", "7.1", "300 (+/- 0) RPM", "Lower Critical");
    assert_eq!(judged(&[&[cable, slow]]), ["fail fan-failed F (BMC)"]);
}

#[test]
fn a_name_decides_nothing_and_namesakes_are_told_apart() {
    let oem = discrete("PSU Fan Failure", "7.1", 0xc0, &["Failure detected"]);
    let supply = discrete("Status", "10.1", 0x08, &["Failure detected"]);
    let cpu = discrete("Status", "3.1", 0x07, &["IERR"]);
    assert_eq!(
        judged(&[&[oem, supply.clone(), cpu, supply]]),
        [
            "fail psu-failed Status #08 (BMC)",
            "warn machine-check-logged Status #07 (BMC)",
            "fail psu-failed Status #08.1 (BMC)"
        ]
    );
}

proptest! {
    #![proptest_config(repeatable())]

    #[test]
    fn whatever_the_names_exactly_the_failed_supplies_fail(
        supplies in prop::collection::vec((r"(?s).{0,8}|[\[\]():\n\x1b x0]{0,16}|x\nStatus: ok", any::<bool>()), 0..12),
        has_crlf: bool,
    ) {
        let one = |(at, (name, has_failed)): (usize, &(String, bool))| {
            let states = ["Presence detected", "Failure detected"];
            discrete(name, &format!("10.{at}"), 0x08, &states[..1 + usize::from(*has_failed)])
        };
        let text = String::from_iter(supplies.iter().enumerate().map(one));
        let sensors = parse(&if has_crlf { text.replace('\n', "\r\n") } else { text });
        let names = std::collections::BTreeSet::from_iter(sensors.iter().map(|it| &it.name));
        prop_assert_eq!(names.len(), supplies.len());
        prop_assert!(names.iter().all(|name| !name.contains(char::is_control)));
        let failed = sensors.iter().zip(&supplies).filter(|(_, (_, has_failed))| *has_failed);
        let expected = Vec::from_iter(failed.map(|(it, _)| format!("fail psu-failed {} (BMC)", it.name)));
        prop_assert_eq!(found(after(Source::Bmc, [sensors])), expected);
    }

    #[test]
    fn a_healthy_output_that_is_cut_short_or_has_noise_in_it_fails_nothing(
        end in 0usize..700, at in 0usize..700, noise in "(?s).{0,30}",
    ) {
        let mut text = fan("F", "29.1", "9000 (+/- 50) RPM", "ok")
            + &discrete("PS", "10.1", 0x08, &["Presence detected"]);
        text.truncate(end);
        text.insert_str(at.min(text.len()), &noise);
        let findings = found(after(Source::Bmc, [parse(&text)]));
        prop_assert!(findings.iter().all(|it| !it.starts_with("fail")), "{findings:?}");
    }
}
