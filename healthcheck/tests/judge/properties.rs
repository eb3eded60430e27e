//! What must hold for any log. These call the parser directly, which makes many cases cheap.

use gpuwarden_bench::judge::{Against, Standard, judge};
use gpuwarden_bench::nccl_tests::{Outcome, Run, TextParser, json};
use gpuwarden_policy::finding::Verdict;
use gpuwarden_policy::machine::Catalog;
use gpuwarden_policy::units::Rate;
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;

use crate::launchers::{DEBUG_LINES, PREFIXES};
use crate::support::{self, GIB, Launch, Layout, prefixed};

pub fn repeatable(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    }
}

fn parse(log: &str) -> Vec<Run> {
    let mut parser = TextParser::default();
    let mut runs: Vec<Run> = log
        .split('\n')
        .flat_map(|line| parser.push(line).unwrap())
        .collect();
    runs.extend(parser.finish());
    runs
}

fn verdict(run: &Run, limit: f64) -> Verdict {
    judge(
        run,
        &Standard {
            against: Against::Busbw(Rate(limit)),
            ..Standard::default()
        },
    )
    .verdict
}

fn launches() -> impl Strategy<Value = Launch> {
    let collectives = select(
        &[
            "all_reduce",
            "all_gather",
            "reduce_scatter",
            "broadcast",
            "reduce",
        ][..],
    );
    let columns = select(vec![
        &[][..],
        &["-S"],
        &["-C", "-I"],
        &["#bitdiff", "#iters"],
    ]);
    let row =
        (10..35u32, 100..90_000u32).prop_map(|(power, rate)| (1 << power, f64::from(rate) / 100.0));
    let parts = (
        select(&Layout::ALL[..]),
        collectives,
        columns,
        vec(row, 1..5),
        1..3u32,
        2..9u32,
        any::<bool>(),
    );
    parts.prop_map(
        |(layout, collective, columns, rows, nodes, gpus, validation)| Launch {
            layout,
            collective,
            rows,
            nodes,
            gpus,
            validation,
            columns: if layout == Layout::Y2025 {
                columns
            } else {
                &[]
            },
            ..Launch::default()
        },
    )
}

proptest! {
    #![proptest_config(repeatable(128))]

    #[test]
    fn the_verdict_follows_the_slowest_row_of_the_largest_size(launch in launches(), limit in 1.0..900.0) {
        let largest = launch.rows.iter().map(|row| row.0).max().unwrap();
        let slow = launch.rows.iter().any(|&(size, busbw)| size == largest && busbw < limit);
        let verdicts: Vec<_> = parse(&launch.text()).iter().map(|run| verdict(run, limit)).collect();
        prop_assert_eq!(verdicts, [if slow { Verdict::Fail } else { Verdict::Pass }]);
    }

    #[test]
    fn a_log_cut_before_its_average_neither_passes_nor_fails(launch in launches(), cut: Index) {
        let log = launch.text();
        let average = log.find("bandwidth    : ").unwrap() + "bandwidth    : ".len();
        let runs = parse(&log[..cut.index(average + 1)]);
        prop_assert!(runs.len() <= 1);
        prop_assert!(runs.iter().all(|run| verdict(run, 0.01) == Verdict::Error), "{runs:?}");
    }

    #[test]
    fn json_cut_anywhere_is_a_truncated_run(launch in launches(), version in 1..4u32, cut: Index) {
        let document = launch.json(version);
        let mut outcomes = Vec::new();
        let cut = &document.as_bytes()[..=cut.index(document.len() - 1)];
        json::read(cut, |run| { outcomes.push(run.outcome); Ok(()) }).unwrap();
        prop_assert_eq!(outcomes, [Outcome::Truncated]);
    }

    #[test]
    fn prefixes_line_ends_and_debug_lines_change_nothing(
        launch in launches(),
        prefix in select(&PREFIXES[..]),
        inside_rows in select(&DEBUG_LINES[..]),
        between_lines in vec((any::<Index>(), select(&DEBUG_LINES[..])), 0..8),
        line_end in select(&["\n", "\r\n", " \n\n"][..]),
    ) {
        let log = launch.interrupted(inside_rows);
        let mut lines: Vec<&str> = log.split_inclusive('\n').collect();
        for (place, line) in between_lines {
            lines.insert(place.index(lines.len() + 1), line);
        }
        let noisy = prefixed(&lines.concat(), prefix).replace('\n', line_end);
        prop_assert_eq!(parse(&noisy), parse(&launch.text()));
    }

    #[test]
    fn launches_in_one_log_read_as_they_do_alone(launches in vec(launches(), 1..4)) {
        let logs: Vec<String> = launches.iter().map(Launch::text).collect();
        let alone: Vec<Run> = logs.iter().flat_map(|log| parse(log)).collect();
        prop_assert_eq!(parse(&logs.concat()), alone);
    }

    #[test]
    fn wrong_values_fail_in_any_row(mut launch in launches(), row: Index) {
        launch.wrong_at = Some(row.get(&launch.rows).0);
        prop_assert_eq!(verdict(&parse(&launch.text())[0], 0.01), Verdict::Fail);
    }

    #[test]
    fn copies_are_named_however_they_interleave(
        layout in select(&Layout::ALL[..]),
        gpus in select(&[1, 8][..]),
        turns in vec(0..3usize, 0..80),
    ) {
        let text = Launch::default().layout(layout).on(1, gpus).text();
        let logs = [0, 1, 2].map(|rank| prefixed(&text, &format!("{rank}: ")));
        let mut logs = logs.each_ref().map(|log| log.split_inclusive('\n'));
        let mut log: String = turns.into_iter().filter_map(|turn| logs[turn].next()).collect();
        log.extend(logs.into_iter().flatten());
        prop_assert!(parse(&log).iter().any(|run| run.outcome == Outcome::NoMpi), "{}", log);
    }

    #[test]
    fn a_damaged_log_gives_printable_findings(
        launch in launches(),
        damage in vec((any::<Index>(), "[0-9]{1,22}|nan|-1|1e999|N/A|\n|\\PC{0,4}"), 1..12),
    ) {
        let text = launch.with(|l| l.rows.push((8 * GIB, 470.0))).text();
        let mut words: Vec<&str> = text.split(' ').filter(|word| !word.is_empty()).collect();
        for (place, word) in &damage {
            *place.get_mut(&mut words) = word;
        }
        let catalog = Catalog::built_in();
        let against = Against::Machine(catalog.find("hgx-h100-8").unwrap());
        for run in parse(&words.join(" ")) {
            let fact = judge(&run, &Standard { against, ..Standard::default() }).fact();
            prop_assert!(!fact.is_empty() && !fact.contains(char::is_control));
        }
    }
}

proptest! {
    #![proptest_config(repeatable(40))]

    #[test]
    fn arbitrary_bytes_are_an_error_and_never_a_crash(
        start in select(vec![&b""[..], b"\xff\xfe", b"{\"version\":1,", b"{\"results\":[", b"# Using devices\n"]),
        bytes in vec(any::<u8>(), 0..400),
    ) {
        prop_assert_eq!(support::judge([start, &bytes].concat(), crate::H100).exit, 3);
    }
}
