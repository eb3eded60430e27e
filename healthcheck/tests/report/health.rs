//! The health page and the acceptance report in Chromium. Their fleets are made up.

use std::collections::BTreeMap;

use gpuwarden_checks::bundle::gpus::Identity;
use gpuwarden_checks::burn_in::{GpuLoad, Settings};
use gpuwarden_fleet::accept::{Acceptance, Tested};
use gpuwarden_fleet::history::{History, HitJob, Outage};
use gpuwarden_fleet::report::page::{acceptance, health};
use gpuwarden_fleet::scheduling::topology::Position;
use gpuwarden_fleet::status::{Clock, Listed, Status};
use gpuwarden_policy::config::NodeField;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::job::comment::{self, Kind};
use gpuwarden_policy::node_state::NodeState;
use gpuwarden_policy::record::{Note, Stage};
use gpuwarden_policy::summary::{Content, Entry, Fields, NotDrained, Problem, Summary};
use gpuwarden_policy::units::Span;

use crate::browser::Browser;
use crate::made_up::DAY;
use crate::page::legible;
use crate::snapshot::Snapshot;
use crate::support::Site;

const NOW: u64 = 1_800_000_000;
const FAULTS: [&str; 4] = [
    "kernel-log:xid-79",
    "bandwidth:below-limit",
    "gpu:ecc-uncorrectable",
    "network:port-down",
];

/// Cases 1 to 9 are each a kind of trouble, and the others are healthy.
fn node(name: String, case: usize) -> Listed {
    let problem = |check, verdict, code, text: &str, advice| {
        vec![Problem::new(
            &Finding::new(check, verdict, code, text).advise(advice),
            NOW - 30_000,
        )]
    };
    let lost = problem(
        "kernel-log",
        Verdict::Fail,
        "xid-79",
        "0000:48:00 Xid 79: GPU has fallen off the bus",
        "Reboot the node.",
    );
    let mut summary = Summary {
        at: NOW - 60,
        next: NOW + 60,
        kind: "hgx-h100-8".into(),
        ..Summary::default()
    };
    summary.has.insert(
        "driver".into(),
        if case == 9 { "570.172.08" } else { "580.95.05" }.into(),
    );
    let (mut state, mut reason) = ("mixed", "");
    match case {
        1 | 2 => {
            (state, reason) = ("idle+drain", "gpuwarden: Xid 79");
            (summary.stage, summary.needs_person, summary.problems) = (Stage::Drained, true, lost);
            summary.note = (case == 1).then(|| Note::new("RMA 4711 <b>", "kim", NOW));
        }
        3 => {
            (state, reason) = (
                "idle+drain",
                "gpuwarden: [repairing] GPU 2 had 1 uncorrectable ECC error {gpu:ecc-uncorrectable 1799999700 1 1799999800 00000001}",
            )
        }
        4 => {
            (summary.stage, summary.not_drained) = (Stage::Suspect, Some(NotDrained::Withheld));
            summary.problems = problem(
                "bandwidth",
                Verdict::Fail,
                "below-limit",
                "all_reduce 212 GB/s at 8 GiB, limit 430",
                "Check the NVLinks.",
            );
            summary.progress = "the budget of 3 nodes is spent (drain.max_nodes)".into();
        }
        5 => {
            summary.problems = problem(
                "gpu",
                Verdict::Warn,
                "remap-pending",
                "GPU 2 has a memory row waiting to be remapped",
                "Reset the GPU.",
            )
        }
        6 => (state, reason) = ("down+not_responding", "Not responding"),
        7 => (summary.at, summary.next) = (NOW - 3 * DAY, NOW - 2 * DAY),
        8 => summary.unmeasured = vec!["bandwidth".into()],
        _ => {}
    }
    let mut entry = Entry::default();
    entry.summary = Some(summary);
    Listed {
        name,
        state: NodeState::new(state, reason),
        reason_at: Some(NOW - 20_000),
        booted_at: None,
        partitions: Vec::new(),
        has_gpus: true,
        reserved_at: None,
        fields: Fields {
            extra: Content::Ours(entry.into()),
            comment: Content::Empty,
        },
    }
}

fn show(page: Vec<u8>, name: &str) -> Snapshot {
    let (site, mut browser) = (Site::new(""), Browser::start());
    browser.open(&site.write("page.html", page));
    let page = legible(&mut browser, name);
    browser.photograph(&format!("{name}-achromatopsia"), "achromatopsia");
    page
}

fn fleet(
    count: usize,
    per_switch: usize,
    case: impl Fn(usize) -> usize,
    outages: Vec<Outage>,
) -> Vec<u8> {
    let nodes = Vec::from_iter((1..=count).map(|at| node(format!("gpu{at:04}"), case(at))));
    let position = |(at, node): (usize, &Listed)| {
        (
            node.name.clone(),
            Position {
                switch: Some(format!("leaf{}", at / per_switch + 1)),
                island: None,
            },
        )
    };
    let hit = |(at, it): (usize, &Outage)| HitJob {
        job: (81_000 + at).to_string(),
        user: "alice".into(),
        time: it.start,
        verdict: comment::Entry::new(
            Kind::Hardware,
            &it.node,
            0,
            "GPU 3 (0000:48:00), Xid 79: GPU has fallen off the bus",
        ),
    };
    let history = History {
        start: NOW - 30 * DAY,
        end: NOW,
        jobs: outages
            .iter()
            .enumerate()
            .filter(|(_, it)| it.fault == FAULTS[0])
            .map(hit)
            .collect(),
        outages,
        gaps: Vec::new(),
    };
    let clock = Clock {
        now: NOW,
        check_interval: 300,
        field: NodeField::Extra,
    };
    let status = Status::of(&nodes, &Vec::from_iter(&nodes), clock);
    let positions = BTreeMap::from_iter(nodes.iter().enumerate().map(position));
    health::render(&status, &history, &positions, "A made-up fleet").unwrap()
}

fn outage(node: usize, start: u64, seconds: u64, fault: Option<usize>) -> Outage {
    Outage {
        node: format!("gpu{node:04}"),
        start,
        end: Some(start + seconds).filter(|end| *end <= NOW),
        is_ours: fault.is_some(),
        fault: fault.map_or("", |at| FAULTS[at]).into(),
        ..Outage::default()
    }
}

#[test]
fn sixteen_nodes_show_their_states_and_their_month() {
    let outages = vec![
        // Only its last day is in the period.
        outage(1, NOW - 32 * DAY, 3 * DAY, Some(0)),
        outage(1, NOW - 10 * DAY, 1800, Some(2)),
        outage(1, NOW - DAY, 2 * DAY, Some(0)),
        outage(4, NOW - 20 * DAY, 2 * DAY - 1800, Some(1)),
        outage(6, NOW - 20 * DAY, 2 * DAY, None),
    ];
    let page = show(fleet(16, 4, |at| at, outages), "health-16");
    assert_eq!(
        page.texts(".headline"),
        ["× fail Of 16 nodes, 2 need a person"]
    );
    assert_eq!(page.texts(".tiles span").concat(), "××RW!–?M!✓✓✓✓✓✓✓");
    assert_eq!(
        page.texts(".hostlist")[..3],
        ["gpu[0001-0002]", "gpu0003", "gpu0004"]
    );
    assert_eq!(
        page.texts(".detail")[0],
        "Note on gpu0001: RMA 4711 <b> (kim)"
    );
    // Six node-days of 480.
    assert_eq!(page.texts("#availability dd"), ["98.75%", "96.0", "48.0"]);
    assert_eq!(page.texts("#kinds tbody .number")[..3], ["2", "1", "48.0"]);
    assert_eq!(
        page.texts("#returns tbody .number"),
        ["0", "1", "0", "0", "2", "0", "1"]
    );
    assert_eq!(
        page.texts("#offenders td")[..3],
        [
            "3",
            "48.5",
            "kernel-log:xid-79 (2), gpu:ecc-uncorrectable (1)"
        ]
    );
    assert_eq!(page.find("#jobs tr").len(), 3);
}

#[test]
fn four_thousand_nodes_stay_legible_and_small() {
    let mut random = fastrand::Rng::with_seed(1);
    let mut outages = Vec::from_iter((0..900).map(|_| {
        let (node, start) = (
            random.usize(1..=4096) / 4 * 3 + 1,
            NOW - random.u64(1..30 * DAY),
        );
        outage(
            node,
            start,
            300 << random.u32(0..12),
            Some(random.usize(..4).min(random.usize(..4))),
        )
    }));
    outages.extend((1025..=1056).map(|node| outage(node, NOW - 3 * DAY, 4 * DAY, None)));
    outages.sort_by_key(|it| (it.node.clone(), it.start));
    let case = |at: usize| {
        if (1025..=1056).contains(&at) {
            6
        } else {
            at * at % 1021
        }
    };
    let html = fleet(4096, 32, case, outages);
    assert!(html.len() < 400_000, "{}", html.len());
    let page = show(html, "health-4096");
    assert_eq!(page.texts(".switch h3")[0], "leaf33");
    assert_eq!(
        page.texts("#offenders .left-out").len() + page.texts("#jobs .left-out").len(),
        2
    );
}

#[test]
fn the_acceptance_report_points_at_the_serial_and_keeps_the_sites_paths_out() {
    let tested = |name: &str, slow: Option<usize>| {
        let mut node = Tested::new(name);
        node.hardware
            .machine
            .insert("serial".into(), format!("S-{name}"));
        node.load.seconds = 8 * 3600;
        for gpu in 0..8 {
            let (bus, uuid) = (0x18 + 0x10 * gpu, Some(format!("GPU-{gpu}")));
            let lags = vec![1.0, 1.1, 1.2, 1.2]
                .into_iter()
                .map(|lag| if slow == Some(gpu) { lag } else { 1.0 })
                .collect();
            let title = format!("GPU {gpu} (0000:{bus:02x}:00)");
            node.load.gpus.insert(
                title.clone(),
                GpuLoad {
                    title,
                    uuid: uuid.clone(),
                    lags,
                    hottest_celsius: Some(71),
                    ..GpuLoad::default()
                },
            );
            node.hardware.gpus.push(Identity {
                address: Some(format!("00000000:{bus:02X}:00.0")),
                model: Some("NVIDIA H100 80GB HBM3".into()),
                serial: Some(format!("165000000010{gpu}")),
                part_number: Some("692-2G520-0200-000".into()),
                uuid,
                ..Identity::default()
            });
        }
        node.checks.extend(slow.map(|_| {
            Finding::new("host", Verdict::Warn, "low-space", "is nearly full").about("/secret")
        }));
        node.judge(&Settings::default());
        node
    };
    let result = Acceptance {
        started_at: NOW,
        time: Span::secs(8 * 3600),
        nodes: vec![tested("gpu01", None), tested("gpu02", Some(5))],
        ..Acceptance::default()
    };
    let html = acceptance::render(&result, "Made-up nodes").unwrap();
    assert!(!String::from_utf8_lossy(&html).contains("/secret"));
    let page = show(html, "acceptance");
    assert_eq!(page.texts(".headline"), ["× fail 1 of 2 nodes accepted"]);
    assert_eq!(page.texts(".blamed .whole"), ["1650000000105"]);
}
