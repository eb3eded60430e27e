//! Memory, CPUs, load and devices.

use gpuwarden_checks::host::devices::{Device, Link};
use gpuwarden_checks::host::*;
use gpuwarden_policy::finding::{Finding, Verdict};
use gpuwarden_policy::lease::Changes;
use proptest::prelude::*;

use crate::{brief, config, refused};

fn settings(keys: &str) -> Settings {
    config(&format!("[host]\n{keys}")).get::<Settings>().clone()
}

/// The only finding. A warning must be one that a user can cause, and a failure must not be.
#[track_caller]
fn only(findings: impl IntoIterator<Item = Finding>) -> String {
    let [found] = &Vec::from_iter(findings)[..] else {
        panic!("one finding was expected");
    };
    assert_eq!(found.may_be_a_users_doing(), found.verdict == Verdict::Warn);
    brief(found)
}

fn with_a_command() -> Changes {
    let commands = serde_json::json!([{ "apply": ["swapoff", "-a"], "undo": ["swapon", "-a"] }]);
    Changes {
        commands: serde_json::from_value(commands).unwrap(),
        ..Changes::default()
    }
}

#[test]
fn memory_swap_and_their_sum_have_limits() {
    let meminfo = "MemTotal: 8192 kB\nMemFree: 1 kB\nMemAvailable: 4096 kB\nSwapCached: 0 kB\nSwapTotal: 2048 kB\nSwapFree: 1024 kB";
    for (key, good, bad, expected, leased) in [
        ("min_memory", 8192, 8193, "fail low-memory", false),
        ("max_memory", 8192, 8191, "fail wrong-memory", false),
        ("min_swap", 2048, 2049, "fail wrong-memory", true),
        ("max_swap", 2048, 0, "fail wrong-memory", true),
        (
            "min_memory_and_swap",
            10240,
            10241,
            "fail wrong-memory",
            true,
        ),
        (
            "max_memory_and_swap",
            10240,
            10239,
            "fail wrong-memory",
            true,
        ),
        ("min_free_memory", 4096, 4097, "warn low-free-memory", false),
        ("min_free_swap", 1024, 1025, "warn low-free-memory", true),
        (
            "min_free_memory_and_swap",
            5120,
            5121,
            "warn low-free-memory",
            false,
        ),
    ] {
        let judged = |meminfo, limit, leased: Changes| {
            only(judge_memory(
                meminfo,
                &settings(&format!("{key} = '{limit}KiB'")),
                &leased,
            ))
        };
        assert_eq!(
            judged(meminfo, good, Changes::default()),
            "pass enough-memory",
            "{key}"
        );
        assert_eq!(judged(meminfo, bad, Changes::default()), expected, "{key}");
        assert_eq!(
            judged(meminfo, bad, with_a_command()) == "skip leased",
            leased,
            "{key}"
        );
        assert_eq!(judged("", good, Changes::default()), "error cannot-tell");
    }
    refused(
        "[host]\nmin_swap = '1GiB'\nmax_swap = 0",
        "every node would fail",
    );
    refused("[host]\nmax_swap = 8", "with its unit");
}

const NODE: Topology = Topology {
    sockets: 2,
    cores: 8,
    cpus: 16,
};

#[test]
fn sockets_and_cores_are_exact_unless_a_job_switched_cpus() {
    let judged = |keys, node, leased| only(judge_topology(|| node, &settings(keys), &leased));
    let all = "sockets = 2\ncores = 8\nmax_cpus = 16";
    assert_eq!(
        judged(all, Some(NODE), Changes::default()),
        "pass enough-cpus"
    );
    assert_eq!(judged(all, None, Changes::default()), "error cannot-tell");
    for keys in ["sockets = 1", "cores = 9", "max_cpus = 8"] {
        assert_eq!(
            judged(keys, Some(NODE), Changes::default()),
            "fail wrong-cpus"
        );
        assert_eq!(judged(keys, Some(NODE), with_a_command()), "skip leased");
    }
}

#[test]
fn a_high_load_only_warns() {
    let loadavg = || "32.00 16.01 4.50 3/812 90210".to_owned();
    for (key, good, bad) in [
        ("max_load_1m", "'2 per CPU'", "'2 per core'"),
        ("max_load_5m", "17", "16"),
        ("max_load_15m", "4.5", "'0.5 per core'"),
    ] {
        let judged = |limit| {
            only(judge_load(
                loadavg,
                || Some(NODE),
                &settings(&format!("{key} = {limit}")),
            ))
        };
        assert_eq!(
            [judged(good), judged(bad)],
            ["pass load-ok", "warn high-load"]
        );
    }
    let unread = judge_load(String::new, || None, &settings("max_load_1m = 1"));
    assert_eq!(only(unread), "error cannot-tell");
    refused("host.max_load_1m = '2 per gpu'", "per core");
    refused("host.max_load_1m = 0", "above 0");
}

#[test]
fn a_listed_device_must_be_there_up_and_fast_enough() {
    let judged = |keys: &str, links: &[Link]| {
        only([devices::judge(
            &toml::from_str::<Device>(keys).unwrap(),
            links,
        )])
    };
    let port = |rate| Link::infiniband("4: ACTIVE", "5: LinkUp", rate);
    let (fast, slow) = (port("400 Gb/sec (4X NDR)"), port("2.5 Gb/sec (1X SDR)"));
    let waiting = Link::infiniband("2: INIT", "5: LinkUp", "400 Gb/sec (4X NDR)");
    let rate = "min_rate = '400Gb/s'";
    for (keys, links, expected) in [
        (rate, vec![slow.clone(), fast], "pass device-ok"),
        (rate, vec![slow, waiting.clone()], "fail device-slow"),
        (rate, vec![waiting], "fail device-down"),
        (rate, vec![Link::ethernet("up", "400000")], "pass device-ok"),
        (rate, vec![Link::ethernet("up", "-1")], "error cannot-tell"),
        ("", vec![Link::ethernet("unknown", "")], "pass device-ok"),
        (
            "",
            vec![Link::ethernet("lowerlayerdown", "")],
            "fail device-down",
        ),
        (
            "may_be_down = true",
            vec![Link::ethernet("down", "")],
            "pass device-ok",
        ),
        ("may_be_down = true", vec![], "fail device-missing"),
    ] {
        assert_eq!(judged(keys, &links), expected, "{links:?}");
    }
    refused("[host.ethernet.'../x']", "one device");
}

proptest! {
    #![proptest_config(crate::repeatable())]

    /// Linux numbers the first thread of every core, and then the second.
    #[test]
    fn any_machines_sockets_and_cores_are_counted(sockets in 1..5usize, each in 1..9usize, threads in 1..3usize) {
        let (cores, cpus) = (sockets * each, sockets * each * threads);
        let read = |path: String| {
            let Some((cpu, file)) = path.split_once("/topology/") else {
                return format!("0-{}", cpus - 1);
            };
            let cpu: usize = cpu.rsplit("cpu").next().unwrap().parse().unwrap();
            let width = if file == "core_siblings_list" { each } else { 1 };
            let siblings = (0..cpus).filter(|other| other % cores / width == cpu % cores / width);
            Vec::from_iter(siblings.map(|cpu| cpu.to_string())).join(",")
        };
        prop_assert_eq!(Topology::read(read), Some(Topology { sockets, cores, cpus }));
    }
}
