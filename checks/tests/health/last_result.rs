use gpuwarden_bench::finding;
use gpuwarden_checks::active::last_result::{LastResult, Next, is_measured_again};
use gpuwarden_checks::bandwidth;
use gpuwarden_policy::finding::Verdict;

use crate::config;

const NOON: u64 = 1_800_000_000;
const HOUR: u64 = 3600;

fn record(verdict: Verdict, next: Next) -> LastResult {
    LastResult {
        measured_at: NOON,
        basis: bandwidth::relevant_settings(&config("")),
        finding: finding(verdict, "code", "message"),
        next,
    }
}

#[test]
fn a_good_result_stands_for_a_day_and_a_bad_one_for_an_hour() {
    let config = config("");
    let settings = config.get::<bandwidth::Settings>();
    for (verdict, hours) in [
        (Verdict::Pass, 24),
        (Verdict::Warn, 24),
        (Verdict::Fail, 1),
        (Verdict::Error, 1),
    ] {
        let record = record(verdict, Next::Nothing);
        let times = [NOON - 1, NOON, NOON + hours * HOUR - 1, NOON + hours * HOUR];
        let current =
            times.map(|now| record.stands(settings.validity, settings.retry, &record.basis, now));
        assert_eq!(current, [false, true, true, false], "{verdict}");
    }
}

#[test]
fn only_a_change_of_what_is_measured_voids_a_result() {
    for (text, stands) in [
        ("[drain]\nmax_nodes = 9", true),
        ("machine = 'hgx-a100-8'", false),
        ("[bandwidth.env]\nNCCL_NVLS_ENABLE = 0", false),
        ("[machines.hgx-h100-8]\nlimits = []", false),
    ] {
        let same = bandwidth::relevant_settings(&config(text))
            == bandwidth::relevant_settings(&config(""));
        assert_eq!(same, stands, "{text}");
    }
}

#[test]
fn a_low_figure_counts_at_the_second_try_and_a_hang_at_the_third() {
    let low = || finding(Verdict::Fail, "below-limit", "");
    let hang = || finding(Verdict::Fail, "hang", "").stops_jobs();
    for (results, tries) in [
        ([low(), low(), low()], 2),
        ([low().hard(), low(), low()], 1),
        ([hang(), hang(), hang()], 3),
        ([hang(), low(), low()], 3),
        (
            [hang(), finding(Verdict::Pass, "within-limit", ""), low()],
            2,
        ),
    ] {
        let last = (0..3).position(|at| !is_measured_again(&results[at], &results[..at]));
        assert_eq!(last, Some(tries - 1));
    }
}
