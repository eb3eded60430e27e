//! The verdict on a burn-in.

use gpuwarden_checks::burn_in::{GpuLoad, Load, Settings, judge};
use gpuwarden_checks::gpu::Gpu;
use gpuwarden_policy::finding::{Finding, Verdict};
use proptest::prelude::*;

fn codes(load: &Load) -> Vec<String> {
    let findings = judge(load, &Settings::default());
    findings
        .iter()
        .map(|it| format!("{} {}", it.verdict, it.code))
        .collect()
}

fn gpu() -> Gpu {
    Gpu {
        pci_address: Some("0000:18:00".into()),
        uuid: Some("GPU-1".into()),
        nvlinks: Some(vec![0, 1]),
        nvlink_crc_errors: Some(9000),
        ecc_correctable_volatile: Some(40),
        ..Gpu::default()
    }
}

fn of_readings(readings: &[Gpu]) -> Load {
    let mut load = Load::default();
    readings
        .windows(2)
        .for_each(|pair| load.add_reading(&pair[1..], &pair[..1]));
    load
}

#[test]
fn a_slowdown_counts_when_it_lasts_and_the_power_cap_never() {
    let slowed = |bits: u64, count: usize| {
        let reading = |at| Gpu {
            clock_reasons: Some(if at > 200 - count { bits } else { 0 }),
            ..gpu()
        };
        codes(&of_readings(&Vec::from_iter((0..=200).map(reading)))).concat()
    };
    let cases = [
        (0x4, 200),
        (0x40, 1),
        (0x40, 2),
        (0x80, 2),
        (0x8, 9),
        (0x8, 10),
        (0x20, 200),
        (0x68, 200),
    ];
    let expected = [
        "",
        "",
        "fail throttled",
        "fail throttled",
        "",
        "warn throttled",
        "warn throttled",
        "fail throttled",
    ];
    assert_eq!(cases.map(|(bits, count)| slowed(bits, count)), expected);
}

#[test]
fn only_growth_under_load_counts_and_not_a_reset_or_a_link_that_comes_up() {
    let with = |nvlinks: &[u32], count| Gpu {
        nvlinks: Some(nvlinks.into()),
        nvlink_crc_errors: Some(count),
        ..gpu()
    };
    assert_eq!(
        codes(&of_readings(&[
            gpu(),
            gpu(),
            with(&[0, 1], 0),
            with(&[0, 1, 2], 500)
        ])),
        [""; 0]
    );
    assert_eq!(
        codes(&of_readings(&[gpu(), with(&[0, 1], 9001)])),
        ["warn errors-grew"]
    );
}

#[test]
fn a_gpu_must_stay_behind_and_one_slow_round_is_noise() {
    let lagging = |lags: &[f32]| {
        let gpu = GpuLoad {
            lags: lags.into(),
            ..GpuLoad::default()
        };
        codes(&Load {
            gpus: [(String::new(), gpu)].into(),
            ..Load::default()
        })
        .concat()
    };
    let cases: [&[f32]; 6] = [
        &[1.0, 1.2, 1.2],
        &[1.2, 1.2, 1.2],
        &[1.0, 1.0, 1.9],
        &[1.9, 1.0, 1.0],
        &[1.0, 1.08, 1.12],
        &[1.0, 1.9],
    ];
    assert_eq!(
        cases.map(lagging),
        ["fail falls-behind", "fail gpu-lags", "", "", "", ""]
    );
}

#[test]
fn a_soft_failure_must_be_seen_twice_even_in_two_parts() {
    let part = |finding: &Finding| {
        let mut load = Load::default();
        load.add_findings([finding.clone()]);
        load
    };
    let soft = Finding::new("network", Verdict::Fail, "port-down", "is down");
    let mut load = part(&soft);
    assert_eq!(
        [codes(&load), codes(&part(&soft.clone().event()))].concat(),
        ["warn port-down", "fail port-down"]
    );
    load.absorb(part(&soft));
    assert_eq!(codes(&load), ["fail port-down"]);
}

proptest! {
    #![proptest_config(crate::repeatable())]

    #[test]
    fn a_burn_in_in_two_parts_is_judged_like_one(steps in prop::collection::vec((0..256u64, 0..3u64), 3..40), cut: prop::sample::Index) {
        let mut count = 0;
        let readings = Vec::from_iter(steps.iter().map(|(bits, more)| {
            count += more;
            Gpu { clock_reasons: Some(*bits), pcie_replays: Some(count), ..gpu() }
        }));
        let cut = cut.index(readings.len());
        let mut parts = of_readings(&readings[..=cut]);
        parts.absorb(of_readings(&readings[cut..]));
        prop_assert_eq!(parts, of_readings(&readings));
    }
}
