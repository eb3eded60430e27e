//! What a reading may say, by its age.

use gpuwarden_checks::hardware::finding;
use gpuwarden_checks::hardware::sensors::ipmi::parse;
use gpuwarden_checks::registry::SECTIONS;
use gpuwarden_policy::config::{self, Config};

use crate::ipmi::fan;
use crate::*;

const GOOD: (&str, &str) = ("9000 (+/- 0) RPM", "ok");
const SLOW: (&str, &str) = ("600 (+/- 0) RPM", "Lower Non-Critical");
const BAD: (&str, &str) = ("300 (+/- 0) RPM", "Lower Critical");
const NONE: (&str, &str) = ("No Reading", "Not Available");
const CANNOT_TELL: &str = "error cannot-tell F (BMC)";
const UNREAD: &str = "error sensors-unread BMC";

fn read((reading, status): (&str, &str), is_fresh: bool) -> State {
    let state = after(Source::Bmc, [parse(&fan("F", "29.1", reading, status))]);
    State { is_fresh, ..state }
}

fn unanswered(state: State) -> State {
    let cache = state.cache.after(Err(anyhow::anyhow!("it hangs")), 1100);
    State { cache, ..state }
}

fn fault() -> [Finding; 1] {
    [finding(Verdict::Fail, "fan-failed", "has failed").about("F (BMC)")]
}

/// The current troubles, and the cached ones.
fn at(now: u64, state: &State, known: &[Finding]) -> [Vec<String>; 2] {
    let report = state.report(&Settings::default(), known, now);
    [troubles(&report.current), troubles(&report.cached)]
}

#[test]
fn an_earlier_reading_is_marked_and_dated_however_old_it_is() {
    let report = read(BAD, false).report(&Settings::default(), &[], 1000 + 7200);
    assert_eq!(report.current, []);
    assert_eq!(
        report.cached[0].fact(),
        "F (BMC) has failed: 300 RPM, Lower Critical (read 2 h ago)"
    );
}

#[test]
fn a_bmc_that_does_not_answer_is_reported_once_its_reading_is_too_old() {
    let asked = State {
        asked_at: Some(1100),
        ..read(GOOD, false)
    };
    for state in [unanswered(read(GOOD, false)), asked] {
        assert_eq!(at(1900, &state, &[])[0], NOTHING);
        assert_eq!(at(1901, &state, &[])[0], [UNREAD]);
    }
    assert_eq!(at(1100, &unanswered(read(GOOD, true)), &[])[0], [UNREAD]);
    let first = State {
        asked_at: Some(1000),
        is_fresh: false,
        ..after(Source::Bmc, [])
    };
    assert_eq!(at(1100, &first, &[])[0], ["skip not-read-yet BMC"]);
    assert_eq!(at(1200, &first, &[])[0], [UNREAD]);
}

#[test]
fn only_a_fresh_reading_of_the_sensor_itself_speaks_for_its_fault() {
    let recovered = read(GOOD, true).report(&Settings::default(), &fault(), 1000);
    assert_eq!(recovered.current[0].fact(), "F (BMC) shows no fault now");
    for old in [GOOD, SLOW] {
        assert_eq!(
            at(1100, &read(old, false), &fault()),
            [vec![], vec!["skip not-read-yet F (BMC)"]]
        );
    }
    let no_tool = State {
        access: Access::NoIpmitool,
        is_fresh: false,
        ..after(Source::Bmc, [])
    };
    assert_eq!(
        at(1100, &no_tool, &fault())[0],
        ["warn no-ipmitool BMC", CANNOT_TELL]
    );
    for state in [
        read(NONE, true),
        after(Source::Bmc, [vec![]]),
        unanswered(read(BAD, false)),
    ] {
        assert_eq!(at(1100, &state, &fault()), [vec![CANNOT_TELL], vec![]]);
    }
}

#[test]
fn a_missing_fan_that_the_site_fails_on_is_found_again() {
    let readings = [GOOD, NONE].map(|(reading, status)| parse(&fan("F", "29.1", reading, status)));
    let known = [finding(Verdict::Fail, "fan-missing", "").about("F (BMC)")];
    assert_eq!(
        at(1000, &after(Source::Bmc, readings), &known)[0],
        ["warn fan-missing F (BMC)"]
    );
}

#[test]
fn ignoring_a_sensor_closes_its_fault_and_hides_no_other() {
    let ignoring = |name: &str| {
        let settings = Settings {
            ignore: vec![name.into()],
            ..Settings::default()
        };
        troubles(&read(BAD, true).report(&settings, &fault(), 1000).current)
    };
    assert_eq!(ignoring(" f "), NOTHING);
    assert_eq!(ignoring("F1"), ["fail fan-failed F (BMC)"]);
}

#[test]
fn settings_that_make_no_sense_are_refused() {
    for (text, because) in [
        ("ignore = ['']", "empty name"),
        ("interval = '1h'", "max_age"),
        ("timeout = '0s'", "at least"),
    ] {
        let (name, text) = ("site.toml".to_owned(), format!("hardware.{text}"));
        let error = Config::resolve(&[config::Source { name, text }], "n1", SECTIONS).unwrap_err();
        assert!(format!("{error:#}").contains(because), "{error:#}");
    }
}

#[test]
fn a_failed_supply_that_is_gone_after_a_reboot_has_not_recovered() {
    use gpuwarden_checks::hardware::sensors::{self, Kind, Sensor};
    let supply = |name: &str, is_present: bool| Sensor {
        name: name.into(),
        kind: Kind::PowerSupply,
        has_reading: true,
        states: Vec::from_iter(is_present.then(|| (sensors::State::Present, String::new()))),
        ..Sensor::default()
    };
    let known = [finding(Verdict::Fail, "psu-failed", "").about("F (BMC)")];
    let has_recovered = |own: bool, other: bool| {
        let state = after(Source::Bmc, [vec![supply("F", own), supply("G", other)]]);
        !at(1000, &state, &known)[0].contains(&CANNOT_TELL.to_owned())
    };
    assert!(!has_recovered(false, true));
    assert!(has_recovered(true, true));
    assert!(has_recovered(false, false), "this BMC never tells presence");
}
