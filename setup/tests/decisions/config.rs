use gpuwarden_checks::bandwidth;
use gpuwarden_policy::config::Budget;
use gpuwarden_policy::finding::Check;
use gpuwarden_policy::lease::Role;
use gpuwarden_policy::units::Span;
use proptest::prelude::*;

use crate::{config, resolve};

#[test]
fn the_defaults_drain_nothing_and_run_every_check() {
    let config = resolve(&[], "gpu001").unwrap();
    assert!(config.settings.drain.dry_run && config.runs(Check::Bandwidth));
    assert_eq!(
        config.get::<bandwidth::Settings>().validity,
        Span::secs(24 * 3600)
    );
}

#[test]
fn later_files_override_key_by_key_and_host_sections_override_all() {
    let files = [
        "[drain]\ndry_run = false\nmax_nodes = 20\n[nodes.'gpu[001-004],big1'.drain]\nmax_nodes = 1",
        "[drain]\nmax_nodes = '5%'",
    ];
    for (node, budget) in [
        ("gpu004", Budget::Nodes(1)),
        ("big1", Budget::Nodes(1)),
        ("gpu4", Budget::Percent(5.0)),
    ] {
        let drain = resolve(&files, node).unwrap().settings.drain;
        assert_eq!((drain.dry_run, drain.max_nodes), (false, budget), "{node}");
    }
}

#[test]
fn a_mistake_is_named_with_its_file_and_line_even_in_another_nodes_section() {
    for (text, complaint) in [
        (
            "[nvperf]\ntimeout = '0s'",
            "1.toml:2: a timeout must be at least",
        ),
        (
            "[nvperf]\nunits = ['--force']",
            "1.toml:2: \"--force\" is not the name of one systemd unit",
        ),
        (
            "[constraints.x]\nstop_units = ['nvidia-*']",
            "1.toml:2: \"nvidia-*\" is not the name of one",
        ),
        (
            "[constraints.x]\nsysfs = { '/sys/../etc/shadow' = 1 }",
            "1.toml:2: \"/sys/../etc/shadow\" does not name a file under /sys/",
        ),
        (
            "[constraints.x]\nsysctl = { 'vm..x' = 1 }",
            "does not name a file under /proc/sys/",
        ),
        (
            "[constraints.x]\nmodule_options = { nvidia = 1 }",
            "1.toml:2: \"nvidia\" is not like nvidia.NVreg",
        ),
        (
            "[constraints.x]\nmodule_options.nvidia.a = \"1\\ninstall x y\"",
            "1.toml:2: \"nvidia.a\" is not like",
        ),
        (
            "[constraints.x]\nlock_clocks = '1.4GHz'",
            "like \"1410MHz\"",
        ),
        (
            "[constraints.x]\ncommands = [{ apply = 'turbo on', undo = ['x'] }]",
            "1.toml:2: a command is a list of words",
        ),
        (
            "[constraints.x]\ncommands = [{ apply = ['x'] }]",
            "missing key `undo`",
        ),
        (
            "\n[bandwith]",
            "1.toml:2: unknown key `bandwith`; did you mean `bandwidth`?",
        ),
        (
            "checks = ['bandwith']",
            "1.toml:1: unknown value `bandwith`; did you mean `bandwidth`?",
        ),
        (
            "[bandwidth]\nvalidity = 24",
            "1.toml:2: \"24\" is not a duration",
        ),
        (
            "[bandwidth]\nnccl_tests_dir = 'build'",
            "1.toml:2: \"build\" must start with /",
        ),
        (
            "[drain]\nmax_nodes = '120%'",
            "1.toml:2: \"120%\" is neither",
        ),
        (
            "[nodes.other]\n\nmachine = 'hgx-h100'",
            "1.toml:3: unknown machine \"hgx-h100\"; did you mean \"hgx-h100-8\"",
        ),
        (
            "[nodes.other.drain]\ndry = true",
            "1.toml:2: unknown key `dry`",
        ),
        (
            "[nodes.'gpu[9-1]']",
            "1.toml:1: \"gpu[9-1]\" is not a hostlist",
        ),
        ("[nodes.'gpu*']", "1.toml:1: \"gpu*\" is not a hostlist"),
    ] {
        let error = resolve(&["", text], "gpu001").unwrap_err().to_string();
        assert!(error.contains(complaint), "{error}");
    }
}

#[test]
fn hostlists_match_as_in_slurm() {
    let text = "[nodes.'r[1-2]n[8-10,012], login1 big[0-99999999999]']\nchecks = []";
    let listed = |node: &&str| !resolve(&[text], node).unwrap().runs(Check::Bandwidth);
    assert!(
        ["r1n8", "r2n10", "r2n012", "login1", "big12345678901"]
            .iter()
            .all(listed)
    );
    assert!(
        !["r1n08", "r3n8", "r1n12", "r1n", "login", "login12", "big+1"]
            .iter()
            .any(listed)
    );
}

#[test]
fn a_unit_in_both_lists_is_a_collector() {
    let config = config("[nvperf]\nunits = ['a', 'b.service', 'c.socket']\ncollectors = ['b']");
    let units: Vec<_> = config
        .settings
        .nvperf
        .holders()
        .map(|(unit, role)| (&**unit, role))
        .collect();
    assert_eq!(
        units,
        [
            ("a.service", Role::Service),
            ("c.socket", Role::Service),
            ("b.service", Role::Collector)
        ]
    );
}

proptest! {
    #![proptest_config(crate::repeatable())]

    #[test]
    fn a_host_section_applies_exactly_within_its_range(first in 0..300u32, length in 0..50u32, node in 0..400u32) {
        let text = format!("[nodes.'gpu[{first:03}-{:03}]']\nchecks = []", first + length);
        let config = resolve(&[&text], &format!("gpu{node:03}")).unwrap();
        prop_assert_eq!(config.runs(Check::Bandwidth), !(first..=first + length).contains(&node));
    }

    #[test]
    fn any_text_gives_a_config_or_one_line_that_names_the_place(
        text in r"(\[(drain|bandwidth|nodes\.'[a-b\[\]0-9,-]{0,8}'|machines\.x)\]\n|(machine|dry_run|gpus|validity|env) = (true|8|'1h'|\{\}|\PC{0,4})\n){0,5}"
    ) {
        if let Err(error) = resolve(&[&text], "a1") {
            let message = error.to_string();
            prop_assert!(message.starts_with("0.toml:") && !message.contains('\n'), "{}", message);
        }
    }
}
