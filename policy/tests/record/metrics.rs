use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::metrics::{Point, influx, of_record, prometheus};
use proptest::prelude::*;

use crate::node::{Node, bad, good, node};

fn samples(node: &Node) -> Vec<String> {
    let text = prometheus(&of_record(
        &node.record,
        (&node.settings, &Default::default()),
        &[],
        node.now,
    ));
    text.lines()
        .filter_map(|l| l.strip_prefix("gpuwarden_"))
        .map(str::to_owned)
        .collect()
}

#[test]
fn a_check_that_only_skips_shows_when_it_last_measured() {
    let mut node = node("");
    node.run(&[good(), Finding::new("gpu", Verdict::Skip, "no-gpu", "")]);
    node.run(&[
        Finding::new("host", Verdict::Skip, "leased", ""),
        Finding::new("network", Verdict::Error, "x", ""),
    ]);
    let checks: Vec<_> = samples(&node)
        .into_iter()
        .filter(|s| s.starts_with("check_") && !s.contains("kernel-log") && !s.contains("stalled"))
        .collect();
    assert_eq!(
        checks,
        [
            "check_last_measured_timestamp_seconds{check=\"host\"} 1800000300",
            "check_last_run_timestamp_seconds{check=\"host\"} 1800000600",
            "check_last_run_timestamp_seconds{check=\"network\"} 1800000600",
            "check_verdict{check=\"host\"} -1",
            "check_verdict{check=\"network\"} 3",
        ]
    );
}

#[test]
fn a_withheld_drain_shows_until_the_failure_ends() {
    let mut node = node("max_nodes = 0");
    let shown = [bad(), bad(), good()].map(|finding| {
        node.run(&[finding]);
        samples(&node).contains(&"drain_withheld 1".to_owned())
    });
    assert_eq!(shown, [false, true, false]);
}

#[test]
fn an_unavailable_reading_is_absent() {
    let point = Point::new("gpu").label("gpu", 0).label("uuid", "");
    let points = [
        point.clone().field("a", "A.", None),
        point.field("b", "B.", f64::NAN).field("c", "C.", 0.0),
    ];
    assert_eq!(influx(&points), "gpuwarden_gpu,gpu=0 c=0\n");
    assert_eq!(
        prometheus(&points).lines().last(),
        Some("gpuwarden_gpu_c{gpu=\"0\"} 0")
    );
    assert_eq!(prometheus(&points).lines().count(), 3);
}

proptest! {
    #![proptest_config(crate::repeatable())]

    #[test]
    fn a_label_stays_one_label(text in "[a\\\\\", =\n#}]{0,12}") {
        let points = [Point::new("x").label("l", format!("a{text}")).field("v", "V.", 1.0)];
        let plain = |line: &str, escapes: &[&str]| escapes.iter().fold(line.to_owned(), |line, e| line.replace(e, "_"));
        let line = plain(&influx(&points), &["\\,", "\\=", "\\ "]);
        let marks: String = line.matches([',', '=', ' ', '\\', '\n']).collect();
        prop_assert_eq!(marks, ",= =\n");
        let text = prometheus(&points);
        let line = plain(text.splitn(3, '\n').last().unwrap(), &["\\\\", "\\\""]);
        prop_assert_eq!(line.matches(['"', '\\', '\n']).collect::<String>(), "\"\"\n");
    }
}
