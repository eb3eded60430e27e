//! The hardware check, from files and ipmitool's output to findings.

mod file_systems;
mod host;
mod hwmon;
mod ipmi;
mod readings;

use std::fs;
use std::path::Path;

use gpuwarden_checks::hardware::Settings;
use gpuwarden_checks::hardware::sensors::reader::{Access, Cache, Reading};
use gpuwarden_checks::hardware::sensors::report::State;
use gpuwarden_checks::hardware::sensors::{Sensor, Source};
use gpuwarden_policy::finding::{Finding, Verdict};
use proptest::test_runner::RngSeed;

const NOTHING: [&str; 0] = [];

fn repeatable() -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

/// `files` is "name=text name=text".
fn put(folder: impl AsRef<Path>, files: &str) {
    for (name, text) in files.split(' ').map(|it| it.split_once('=').unwrap()) {
        let path = folder.as_ref().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, text.replace('~', " ") + "\n").unwrap();
    }
}

/// All but the passes, as "fail fan-failed FAN1 (BMC)".
fn troubles(findings: &[Finding]) -> Vec<String> {
    let brief = |it: &Finding| {
        assert!(
            it.verdict < Verdict::Warn || !it.advice.is_empty(),
            "{it:?}"
        );
        format!("{} {} {}", it.verdict, it.code, it.subject)
    };
    let troubles = findings.iter().filter(|it| it.verdict != Verdict::Pass);
    troubles.map(brief).collect()
}

/// The source after these readings, all taken at the time 1000.
fn after(source: Source, readings: impl IntoIterator<Item = Vec<Sensor>>) -> State {
    let take = |cache: Cache, sensors| {
        let reading = Reading {
            taken_at: 1000,
            sensors,
            gap: None,
        };
        cache.after(Ok(reading), 1000)
    };
    State {
        source,
        access: Access::Open,
        cache: readings.into_iter().fold(Cache::default(), take),
        is_fresh: true,
        asked_at: None,
    }
}

fn found(state: State) -> Vec<String> {
    troubles(&state.report(&Settings::default(), &[], 1000).current)
}
