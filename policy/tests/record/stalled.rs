use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::units::Span;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use crate::node::node;
use crate::repeatable;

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
        let (mut node, mut since) = (node(""), None);
        for ((verdict, code, is_result), wait) in runs {
            node.now += wait;
            node.measure(verdict, code);
            let now = node.now;
            since = since.or(Some(now)).filter(|_| !is_result);
            let stall = node.record.active["bandwidth"].stall.iter();
            let warnings = Vec::from_iter(stall.flat_map(|stall| stall.warning(Span::secs(6 * HOUR), now)));
            let is_overdue = since.is_some_and(|since| now - since > 6 * HOUR);
            prop_assert_eq!(warnings.len(), usize::from(is_overdue));
            for warning in warnings {
                prop_assert_eq!(warning.verdict, Verdict::Warn);
                prop_assert!(warning.message.contains(code), "{}", warning.message);
            }
        }
    }
}
