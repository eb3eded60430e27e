use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::health::{Snooze, Warden};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::{config, repeatable};

const HOUR: u64 = 3600;

/// What a run can find, and whether that is as far as the check can get on the node.
const RUNS: [(Verdict, &str, bool); 8] = [
    (Verdict::Pass, "within-limit", true),
    (Verdict::Fail, "below-limit", true),
    (Verdict::Skip, "no-limit", true),
    (Verdict::Skip, "mig", true),
    (Verdict::Skip, "busy", false),
    (Verdict::Skip, "starting", false),
    (Verdict::Error, "hang", false),
    (Verdict::Error, "no-library", false),
];

proptest! {
    #![proptest_config(repeatable())]

    #[test]
    fn a_check_warns_exactly_while_it_has_had_no_result_for_its_validity(
        runs in vec((select(&RUNS[..]), 1..5 * HOUR), 1..30),
    ) {
        let config = config("bandwidth.validity = '6h'");
        let (mut warden, mut now, mut since) = (Warden::default(), 1_800_000_000, None);
        for ((verdict, code, is_result), wait) in runs {
            now += wait;
            let finding = Finding::new("bandwidth", verdict, code, "as planted");
            warden.observe_active(finding, &config.settings.drain, now);
            since = since.or(Some(now)).filter(|_| !is_result);
            let warnings = warden.stalled(&config, now);
            let is_overdue = since.is_some_and(|since| now - since > 6 * HOUR);
            prop_assert_eq!(warnings.len(), usize::from(is_overdue));
            for warning in warnings {
                prop_assert_eq!(warning.verdict, Verdict::Warn);
                prop_assert!(warning.message.contains(code), "{}", warning.message);
            }
        }
    }
}

#[test]
fn a_passive_check_warns_after_a_day_unless_it_is_snoozed_or_turned_off() {
    let (all, start) = (config(""), 1_800_000_000);
    let mut warden = Warden::default();
    let error = Finding::new("gpu", Verdict::Error, "no-reading", "NVML did not load");
    warden.observe(vec![error], &all.settings.drain, start);
    assert_eq!(warden.stalled(&all, start + 24 * HOUR), []);

    let later = start + 25 * HOUR;
    assert_eq!(warden.stalled(&all, later)[0].subject, "the gpu check");
    assert_eq!(warden.stalled(&config("checks = ['host']"), later), []);
    let snooze = Snooze {
        what: "gpu".parse().unwrap(),
        until: later + HOUR,
        note: String::new(),
    };
    warden.history.snooze(snooze, later);
    assert_eq!(warden.stalled(&all, later), []);
}
