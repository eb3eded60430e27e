//! The summary that a node publishes, when it does, and the requests that are left for it.

use std::collections::BTreeMap;

use gpuwarden_policy::config::{NodeField, Settings, StatusSettings};
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::record::{Input, Note, Stage};
use gpuwarden_policy::summary::*;
use proptest::prelude::*;

use crate::node::{Node, bad, good, node, xid};

fn summary(node: &Node) -> Summary {
    let mut settings = Settings::default();
    settings.drain = node.settings.clone();
    Summary::of_record(&node.record, &settings, (&[], &[]), node.now)
}

fn request(action: Action, at: u64) -> Request {
    let (id, by) = (at as u32, "root".into());
    Request { id, at, by, action }
}

/// How often `name` publishes in `seconds`, with a health check every `interval`.
fn publications(
    name: &str,
    start: u64,
    (seconds, interval): (u64, usize),
    at: impl Fn(u64) -> Summary,
) -> Vec<u64> {
    let (settings, mut published, mut times) =
        (StatusSettings::default(), Published::default(), Vec::new());
    for now in (start..start + seconds).step_by(interval) {
        let mut summary = at(now);
        if published.is_due(&summary, &settings, now) {
            let digest = summary.digest();
            (summary.at, summary.next) = (now, settings.next_time(name, now));
            published.note(&summary, digest, settings.field);
            times.push(now);
        }
    }
    times
}

#[test]
fn a_figure_that_moves_is_no_news_but_another_fault_is() {
    let mut node = node("max_nodes = 0");
    let with = |message: &str| Finding {
        message: message.into(),
        ..bad()
    };
    node.runs(&[bad, bad, bad, bad, bad, bad, bad, bad]);
    let before = summary(&node);
    assert_eq!(
        (before.stage, before.not_drained),
        (Stage::Suspect, Some(NotDrained::Withheld))
    );
    node.run(&[with("has been so for 12 min")]);
    assert_eq!(summary(&node).digest(), before.digest());
    node.run(&[bad(), xid()]);
    assert_ne!(summary(&node).digest(), before.digest());
}

#[test]
fn a_note_ends_with_its_drain_which_keeps_it() {
    let mut node = node("");
    node.run(&[xid()]);
    node.tell(Input::Note(Note::new("RMA\n17", "kim", node.now)));
    node.run(&[good()]);
    assert_eq!(
        (summary(&node).stage, summary(&node).note.unwrap().text),
        (Stage::Drained, "RMA 17".into())
    );
    node.resume();
    node.run(&[good()]);
    let after = summary(&node);
    assert_eq!(
        (after.note, &*after.drains[0].note, after.drains[0].until),
        (None, "RMA 17 (kim)", Some(node.now))
    );
}

#[test]
fn the_worst_node_still_fits_in_a_few_kilobytes() {
    let mut node = node("");
    let long = "x".repeat(600);
    for round in 0..40 {
        let fault = |at| Finding {
            code: format!("code-{at}"),
            ..xid().about(format!("{round} {long}")).advise(&long)
        };
        node.run(&Vec::from_iter((0..50).map(fault)));
        node.tell(Input::Note(Note::new(&long, &long, node.now)));
        if round < 39 {
            node.resume();
            node.run(&[]);
        }
    }
    let mut entry = Entry::default();
    entry.summary = Some(summary(&node));
    assert!(
        summary(&node).more > 40 && entry.text().len() < 3000,
        "{}",
        entry.text()
    );
}

#[test]
fn a_check_that_comes_and_goes_is_published_only_so_often_but_a_drain_always() {
    let flapping = |now: u64| Summary {
        more: (now / 10 % 2) as usize,
        stage: if now >= 3000 {
            Stage::Drained
        } else {
            Stage::InService
        },
        ..Summary::default()
    };
    let times = publications("n1", 0, (3500, 10), flapping);
    assert!(times.len() <= 22 && times.contains(&3000), "{times:?}");
}

#[test]
fn nodes_with_news_at_one_moment_take_turns() {
    let names: [fn(usize) -> String; 2] = [
        |at| format!("gpu{at:04}"),
        |at| format!("r{}n{}", at / 16, at % 16),
    ];
    for name in names {
        let mut in_second = BTreeMap::<u64, usize>::new();
        (0..4096).for_each(|at| *in_second.entry(delay(&name(at)).as_secs()).or_default() += 1);
        assert!(
            in_second.values().all(|count| *count <= 70),
            "{in_second:?}"
        );
    }
    assert!(delay("gpu016").as_millis() < 400);
}

#[test]
fn a_request_that_has_waited_too_long_is_refused_but_a_note_never() {
    let node = node("");
    let objects = |action, age| {
        request(action, node.now - age)
            .objection(&node.record, node.now)
            .is_some()
    };
    let (repair, note) = (
        Action::Repair { apply: true },
        Action::Note { text: "x".into() },
    );
    assert_eq!(
        [
            objects(repair.clone(), 3600),
            objects(repair, 90_000),
            objects(note, 90_000)
        ],
        [false, true, false]
    );
}

#[test]
fn only_so_many_requests_wait_and_the_same_one_counts_once() {
    let mut entry = Entry::default();
    (0..20).for_each(|at| {
        entry
            .add_request(request(Action::Repair { apply: true }, at))
            .unwrap()
    });
    assert_eq!(
        (entry.requests.len(), entry.knows(19), entry.knows(18)),
        (1, true, false)
    );
    let mut add = |action| entry.add_request(request(action, 100)).is_ok();
    assert!((0..20).all(|at| add(Action::Note {
        text: at.to_string()
    })));
    let snooze = |at| Action::Snooze {
        what: format!("host:/{at}").parse().unwrap(),
        until: 1,
        note: String::new(),
    };
    assert_eq!(
        (0..20).filter(|at| add(snooze(*at))).count(),
        MOST_REQUESTS - 2
    );
}

#[test]
fn an_entry_that_somebody_has_added_to_is_the_sites() {
    let ours = Entry::default().text();
    for text in [
        format!("{ours} ask Kim"),
        ours.replace('}', r#","rack":4}"#),
        "[\"gpuwarden\"]".into(),
        "[".repeat(100_000),
    ] {
        assert_eq!(Content::parse(&text), Content::Sites);
    }
    assert_eq!(
        Content::parse(r#"{"gpuwarden":2,"other":[]}"#),
        Content::Newer
    );
    assert!(matches!(
        Content::parse(r#"{"gpuwarden":1,"summary":{"later":1}}"#),
        Content::Ours(_)
    ));
}

proptest! {
    #![proptest_config(crate::repeatable())]

    #[test]
    fn an_unchanged_node_publishes_twice_a_day(name in "[a-z]{1,4}[0-9]{1,4}", start in 0..1u64 << 32, interval in 30..900usize) {
        let times = publications(&name, start, (10 * 86_400, interval), |_| Summary::default());
        prop_assert!((20..=21).contains(&times.len()));
        prop_assert!(times.windows(2).all(|pair| pair[1] - pair[0] <= 12 * 3600 + interval as u64));
    }

    #[test]
    fn whatever_an_entry_holds_comes_back_as_one_printable_line(text in any::<String>(), at: u64) {
        let mut entry = Entry::default();
        entry.add_request(request(Action::Note { text: text.clone() }, at)).unwrap();
        entry.add_answer(request(Action::Unknown, at ^ 1).answer(Some(Verdict::Pass), &text, at));
        prop_assert!(!entry.text().contains(|c| c < ' '));
        let Content::Ours(read) = Content::parse(&entry.text()) else { panic!("{}", entry.text()) };
        prop_assert_eq!(&read.answers, &entry.answers);
        prop_assert_eq!(read.requests[0].note(), entry.requests[0].note());
    }

    #[test]
    fn no_change_touches_a_field_that_the_site_uses(theirs in "[!-~][ -~]{0,30}", other in 0..3usize, is_extra: bool, choice in 0..3usize) {
        prop_assume!(theirs.trim() != "(null)");
        let other = Content::parse(["", "ask Kim", &Entry::default().text()][other]);
        let (theirs, field) = (Content::parse(&theirs), [NodeField::Extra, NodeField::Comment, NodeField::None][choice]);
        let (extra, comment) = if is_extra { (theirs, other) } else { (other, theirs) };
        let fields = Fields { extra, comment };
        prop_assert!(fields.is_sites([NodeField::Comment, NodeField::Extra][usize::from(is_extra)]));
        let changes = fields.changes(field, &Entry::default());
        prop_assert_eq!(changes.is_none(), fields.is_sites(field));
        prop_assert!(changes.iter().flatten().all(|(changed, _)| !fields.is_sites(*changed)));
    }
}
