//! Chips in /sys/class/hwmon, laid out as the kernel's ABI documentation has them.

use gpuwarden_checks::hardware::sensors::hwmon;

use crate::*;

/// The codes after one reading for each of `changes`.
fn judged(changes: &[&str]) -> Vec<String> {
    let chip = tempfile::tempdir().unwrap();
    let read = |files: &&str| {
        put(&chip, files);
        hwmon::read(chip.path())
    };
    let without_subject = |it: &String| Vec::from_iter(it.split(' ').take(2)).join(" ");
    found(after(Source::Hwmon, changes.iter().map(read)))
        .iter()
        .map(without_subject)
        .collect()
}

#[test]
fn unconnected_inputs_of_a_super_io_chip_are_no_fault() {
    let chip = "name=nct6779 fan1_input=0 fan1_alarm=1 fan2_input=1200 fan2_alarm=0 \
                temp3_input=113000 temp3_crit=100000 temp3_alarm=1 in1_input=900 in1_crit_alarm=1";
    assert_eq!(judged(&[chip]), ["skip empty-slot"]);
    assert_eq!(
        judged(&[chip, "fan2_input=0 fan2_alarm=1"]),
        ["skip empty-slot", "warn fan-slow"]
    );
    assert_eq!(judged(&[chip, "fan2_input=0"]), ["skip empty-slot"]);
}

#[test]
fn a_fans_fault_counts_once_it_has_turned() {
    let (good, bad) = (
        "name=max31790 fan1_input=9000",
        "name=max31790 fan1_input=0 fan1_fault=1",
    );
    assert_eq!(judged(&[good, bad]), ["fail fan-failed"]);
    assert_eq!(judged(&[bad]), ["skip empty-slot"]);
    assert_eq!(judged(&[good, bad, "fan1_enable=0"]), NOTHING);
}

#[test]
fn a_temperature_counts_at_its_critical_limit_and_not_by_its_alarms() {
    let cpu =
        "name=coretemp temp1_input=96000 temp1_max=90000 temp1_crit=100000 temp1_crit_alarm=1";
    let drive = "name=nvme temp1_input=80850 temp1_max=76850 temp1_crit=84850 temp1_alarm=1";
    for hot in [cpu, drive] {
        assert_eq!(judged(&[hot]), NOTHING);
        assert_eq!(judged(&[hot, "temp1_input=100000"]), ["warn too-hot"]);
        for bogus in [
            "temp1_input=127000",
            "temp1_crit=0",
            "temp1_input=110000 temp1_fault=1",
            "temp1_input=",
        ] {
            assert_eq!(judged(&[hot, bogus]), NOTHING, "{bogus}");
        }
    }
}

#[test]
fn a_power_supply_on_pmbus_only_warns() {
    let supply =
        "name=pmbus in1_label=vin in1_input=230000 in2_label=vout1 in2_input=12000 fan1_input=8000";
    let stopped = "in2_input=0 in2_lcrit_alarm=1 fan1_input=0 fan1_fault=1";
    assert_eq!(judged(&[supply]), NOTHING);
    assert_eq!(
        judged(&[supply, stopped]),
        ["warn fan-slow", "warn power-fault"]
    );
    assert_eq!(
        judged(&[supply, stopped, "in1_input=0 in1_lcrit_alarm=1"]),
        ["warn psu-input-lost"]
    );
}
