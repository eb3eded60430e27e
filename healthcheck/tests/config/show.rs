use std::fs;

use gpuwarden_fleet::SECTIONS;
use gpuwarden_setup::config::listing::Listing;
use gpuwarden_setup::config::origins::Origin;

use crate::*;

#[track_caller]
fn has(text: &str, setting: &str, origin: &str) {
    let is_it = |line: &str| line.starts_with(setting) && line.ends_with(&format!("  # {origin}"));
    assert!(
        text.lines().any(is_it),
        "no {setting} from {origin} in:\n{text}"
    );
}

#[test]
fn each_value_has_its_default_profile_or_line() {
    let (exit, text) = Site::new(&sample("site.toml")).text("config show gpu77");
    assert_eq!(exit, 0);
    for (setting, origin) in [
        ("machine = \"lab\"", "site.toml:1"),
        ("drain.dry_run = false", "site.toml:4"),
        ("drain.confirm_after = \"1m\"", "default"),
        ("bandwidth.size = \"1GiB\"", "default"),
        ("host.mounts.\"/scratch\" = {}", "site.toml:12"),
        ("commands.raid.timeout = \"20s\"", "default"),
        ("training.steps = 30", "default"),
        ("machines.lab.gpus = 8", "built-in profile hgx-h100-8"),
        (
            "machines.lab.env.NCCL_SOCKET_IFNAME = \"eno1\"",
            "site.toml:35",
        ),
        (
            "machines.lab.per_gpu.min_host_copy = \"40GB/s\"",
            "site.toml:37",
        ),
        (
            "machines.lab.limits[0] = { collective = \"all_gather\"",
            "site.toml:39",
        ),
        (
            "machines.lab.limits[1] = { collective = \"all_reduce\"",
            "built-in profile hgx-h100-8",
        ),
    ] {
        has(&text, setting, origin);
    }
}

#[test]
fn the_last_section_that_matches_the_node_wins() {
    let site = Site::new(&sample("site.toml"));
    let (_, text) = site.text("config show --node gpu03");
    has(
        &text,
        "bandwidth.validity = \"12h\"",
        "site.toml:47, for gpu[01-04],big1",
    );
    has(
        &text,
        "machines.aws-p5.env.FI_EFA_USE_DEVICE_RDMA",
        "built-in profile aws-p5",
    );
    assert!(
        !text.contains("aws-p5.env.FI_PROVIDER"),
        "bandwidth.env removes it"
    );

    let answer = site.json("config show gpu04");
    assert_eq!(answer.list("sections"), ["gpu[01-04],big1", "gpu04"]);
    let validity = answer
        .list("settings")
        .iter()
        .find(|entry| entry["key"] == "bandwidth.validity");
    let expected = serde_json::json!({
        "key": "bandwidth.validity", "value": "6h", "origin": "file", "file": "site.toml", "line": 50, "section": "gpu04"
    });
    assert_eq!(validity, Some(&expected));
}

#[test]
fn a_later_file_wins_but_not_in_a_profile_that_was_copied_before() {
    let site = Site::new("");
    let private = |name: &str| {
        fs::set_permissions(
            site.path(name),
            fs::metadata(site.path("")).unwrap().permissions(),
        )
        .unwrap()
    };
    site.write(
        "gpuwarden.toml",
        "machine = 'b'\ngpu.nvlinks = 18\nmachines.a.gpus = 4\nmachines.b.base = 'A'",
    );
    fs::create_dir(site.path("conf.d")).unwrap();
    site.write("conf.d/z.toml", "machines.a.gpus = 2\ngpu.nvlinks = 12");
    ["gpuwarden.toml", "conf.d", "conf.d/z.toml"]
        .into_iter()
        .for_each(private);
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_gpuwarden"));
    command
        .current_dir(site.path(""))
        .args(["--config", "gpuwarden.toml", "config", "show", "n1"]);
    let text = String::from_utf8(command.output().unwrap().stdout).unwrap();
    has(&text, "gpu.nvlinks = 12", "conf.d/z.toml:2");
    has(&text, "machines.b.gpus = 4", "gpuwarden.toml:3");
}

#[test]
fn the_defaults_that_are_shown_are_the_real_ones_as_a_config_writes_them() {
    let source = |text: String| {
        [Source {
            name: "a".into(),
            text,
        }]
    };
    let bare = source("[training]".into());
    let listing = Listing::new(&bare, "n1", &Default::default()).unwrap();
    // These have no spelling: their defaults depend on the other keys and on the cluster.
    let entries = listing.entries.iter().filter(|entry| {
        ![
            "checks",
            "drain.max_nodes",
            "repair.common_cause",
            "jobs.check",
            "jobs.tell",
        ]
        .contains(&&*entry.key)
    });
    let lines = entries.map(|entry| {
        assert_eq!(entry.origin, Origin::Default);
        format!("{} = {}\n", entry.key, entry.value)
    });
    let spelled = source(lines.collect());
    assert!(spelled[0].text.contains("stragglers.") && spelled[0].text.contains("nvperf.units"));
    let settings = |sources| {
        format!(
            "{:?}",
            Config::resolve(sources, "n1", &SECTIONS).unwrap().settings
        )
    };
    assert_eq!(settings(&spelled), settings(&bare));
}

#[test]
fn a_hostlist_is_not_a_node() {
    Site::new("")
        .json("config show gpu[1-2]")
        .finds(&["error cannot-run"])
        .says("one node");
}
